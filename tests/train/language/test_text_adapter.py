import json
from pathlib import Path

import pytest
import torch
import transformers
from peft import AutoPeftModelForCausalLM, PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

from spotfit.errors import SpotfitError
from spotfit.recipe.schema import Data, Lora
from tests.support import runs
from tests.support.architectures import ARCHITECTURES, random_model
from tests.support.forked_workers import train_forked
from tests.support.multimodal import MULTIMODAL, multimodal_model
from tests.support.texts import CLASSIFIER, LANGUAGE, chat, column, jsonl, labelled, small_model
from train.gpu.device import Device
from train.language.encoders import ReplyEncoder
from train.language.lora_targets import chosen_targets
from train.language.supervised import CausalTask
from train.language.text_adapter import ADAPTER, Adapter, StoredAdapter
from train.language.weights import blocks_of
from train.models.kernels import speed_up

CPU = Device(torch.device("cpu"), torch.float32, True)
IDS = torch.arange(2, 250, 19)[None]
LORA = ("train.method=lora", "train.lr=0.02", "train.lora.rank=4")
TOKENS = 'data.new_tokens=["<cat>", "<dog>"]'
WHOLE = "train.lora.embeddings=true"


@pytest.fixture(autouse=True)
def rows():
    jsonl([chat(f"<cat> {number}?", "<dog>" * (1 + number % 2)) for number in range(4)])


@pytest.fixture
def tasks(monkeypatch):
    """The task of each run, with its model as it was trained."""
    made, real = [], CausalTask.__init__
    monkeypatch.setattr(CausalTask, "__init__", lambda self, *given: (real(self, *given), made.append(self))[0])
    return made


def train(*settings, trainer=runs.train):
    return trainer(*LANGUAGE, "train.steps=2", "train.warmup_steps=0", "preview.steps=0", *settings)


def saved(family, **settings):
    return small_model(family, **ARCHITECTURES.get(family, {}) | settings)


@torch.no_grad()
def logits(model, ids=IDS):
    return model.eval()(input_ids=ids, use_cache=False).logits


def trained_logits(task, ids=IDS):
    task.net.set_attn_implementation(task.model.own_attention)
    return logits(task.net, ids)


def assert_alike(found, wanted):
    assert (found - wanted).norm() < 1e-4 * wanted.norm()


def randomly_adapted(model, **settings):
    adapter = Adapter(model.requires_grad_(False), Lora(rank=3, alpha=6, **settings))
    speed_up(model, CPU)
    for name, parameter in model.named_parameters():
        if ".lora_B" in name:
            parameter.data.normal_(std=0.05)
    return adapter


QUICK = ("qwen2_moe", "gpt_oss", "nemotron_h", "falcon_h1", "jamba")
OTHERS = ("gpt2", "mixtral", "deepseek_v3", "granitemoehybrid", "qwen3_next", "lfm2_moe", "mamba")


@pytest.mark.parametrize("family", [*QUICK, *(pytest.param(each, marks=pytest.mark.slow) for each in OTHERS)])
def test_an_adapter_is_the_same_here_in_stock_libraries_and_merged(family):
    (model := random_model(family)).save_pretrained("base")
    before, adapter = logits(model), randomly_adapted(model)
    wanted = logits(model)
    assert (wanted - before).norm() > 0.01 * before.norm()
    model(input_ids=IDS, use_cache=False).logits.square().sum().backward()
    assert not [name for name, each in model.named_parameters() if each.requires_grad and each.grad is None]
    assert len(adapter.targets.matrices) == sum(
        each.ndim == 3 and ".experts." in name for name, each in model.named_parameters()
    )

    (folder := Path("adapter")).mkdir()
    adapter.save(dict(model.named_parameters()), folder, task_type="CAUSAL_LM", base_model_name_or_path="base")
    assert_alike(logits(AutoModelForCausalLM.from_pretrained(folder)), wanted)
    assert_alike(logits(PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained("base"), folder)), wanted)
    StoredAdapter(merged := AutoModelForCausalLM.from_pretrained("base"), folder).merge()
    assert_alike(logits(merged), wanted)


@pytest.mark.parametrize("family", QUICK[:3])
def test_a_new_adapter_changes_no_logit(family):
    before = logits(model := random_model(family))
    Adapter(model, Lora())
    assert_alike(logits(model), before)


def test_an_adapter_that_is_continued_at_another_alpha_starts_as_it_was():
    adapter = randomly_adapted(model := random_model("mixtral"))
    adapter.save(dict(model.named_parameters()), Path.cwd())
    earlier = StoredAdapter(further := random_model("mixtral"), Path.cwd())
    Adapter(further, Lora(rank=3, alpha=1), earlier)
    assert_alike(logits(further), logits(model))


def test_the_head_is_not_said_to_be_left_out_if_it_is_a_target(caplog):
    caplog.set_level("INFO")
    Adapter(random_model("llama"), Lora(targets=["all-linear", "lm_head"])).tell()
    assert "It leaves out: the embeddings." in caplog.text


def test_the_experts_gradients_are_pefts():
    adapter = randomly_adapted(model := random_model("gpt_oss"), targets=["experts"])
    adapter.save(dict(model.named_parameters()), Path.cwd())
    stock = PeftModel.from_pretrained(random_model("gpt_oss"), Path.cwd(), is_trainable=True)
    norms = []
    for each in (model, stock):
        each(input_ids=IDS).logits.square().sum().backward()
        norms.append(sorted(one.grad.norm().item() for one in each.parameters() if one.requires_grad))
    assert len(norms[0]) == 8
    assert norms[0] == pytest.approx(norms[1], rel=1e-4)


@pytest.mark.parametrize(
    ("targets", "layers", "matrices"),
    [
        (["all-linear"], 8, 4),
        (["all-linear", "lm_head"], 9, 4),
        (["q_proj", "v_proj"], 4, 0),
        (["gate_proj", "up_proj"], 0, 2),
        (["w2", "o_proj"], 2, 2),
        (["layers.1.mlp.experts"], 0, 2),
    ],
)
def test_targets_name_experts_as_their_makers_do(targets, layers, matrices):
    assert tuple(map(len, chosen_targets(random_model("mixtral"), Lora(targets=targets)))) == (layers, matrices)


@pytest.mark.parametrize(
    ("family", "target", "said"),
    [("llama", "mlp.q_proj", "no layer mlp.q_proj.*Did you mean"), ("falcon_h1", "out_proj", "peft loads no")],
)
def test_the_trainer_refuses_a_wrong_target_too(family, target, said):
    with pytest.raises(SpotfitError, match=said):
        chosen_targets(random_model(family), Lora(targets=[target]))


def test_experts_and_new_tokens_resume_to_the_same_weights_and_the_log_says_what_is_left_out(caplog):
    caplog.set_level("INFO")
    settings = (f"model={saved('mixtral')}", *LORA, TOKENS, "train.lora.dropout=0.1")
    train(*settings, "train.steps=1")
    runs.assert_same_run(train(*settings), train(*settings, "name=unbroken"))
    assert "4 matrices of fused experts. It leaves out: the embeddings, the head, mlp.gate." in caplog.text
    assert "the run trains 2 rows of the embeddings and head" in caplog.text


def test_a_run_of_the_first_release_keeps_its_tensors_and_can_be_continued(monkeypatch, tasks):
    model = f"model={multimodal_model('qwen3_5_moe')}"
    with monkeypatch.context() as patch:
        patch.setattr("train.launch.frozen_data.READING", 1)
        train(model, *LORA, "train.steps=1")
    names = load_file(train(model, *LORA) / "model" / ADAPTER)
    assert all(name.startswith("base_model.model.model.layers.") and ".experts." not in name for name in names)
    wanted = trained_logits(tasks[-1])
    train("model=runs/run", "name=further", *LORA, "train.lr=1e-12", "train.steps=1")
    assert_alike(trained_logits(tasks[-1]), wanted)


def test_a_classifiers_export_holds_its_experts_adapters():
    jsonl(labelled(4))
    base = saved("mixtral")
    run = runs.train(*CLASSIFIER, f"model={base}", *LORA, "train.steps=2", "train.lora.targets=[w2]")
    before, after = (AutoModelForSequenceClassification.from_pretrained(each).model for each in (base, run / "model"))
    changed = [name for name, each in after.named_parameters() if not torch.equal(each, before.get_parameter(name))]
    assert changed == [f"layers.{layer}.mlp.experts.down_proj" for layer in (0, 1)]


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("qwen3_5", LORA),
        ("gemma3", (*LORA, "train.lora.targets=[q_proj]", WHOLE)),
        ("mistral3", (*LORA, "train.lora.merge=true", TOKENS)),
        ("qwen3_vl", ("preview.steps=20",)),
        *(
            pytest.param(family, (LORA, (), (*LORA, "train.lora.merge=true"))[number % 3], marks=pytest.mark.slow)
            for number, family in enumerate(MULTIMODAL)
            if family not in ("qwen3_5", "gemma3", "mistral3", "qwen3_vl", "llama4")
        ),
    ],
)
def test_a_model_with_a_vision_tower_trains_its_text_part_and_loads_in_its_own_class(family, settings, tasks):
    base = Path(multimodal_model(family))
    export = train(f"model={base}", *settings) / "model"
    own_class = getattr(transformers, json.loads((base / "config.json").read_text())["architectures"][0])
    wanted, loaded, original = trained_logits(tasks[0]), *map(own_class.from_pretrained, (export, base))
    assert not torch.allclose(wanted[..., :258], logits(original), atol=1e-3)
    assert_alike(logits(loaded), wanted)
    if (export / ADAPTER).exists():
        assert_alike(logits(PeftModel.from_pretrained(own_class.from_pretrained(base), export)), wanted)
    if family.startswith(("gemma3", "qwen3_5")):
        assert_alike(logits(AutoModelForCausalLM.from_pretrained(export)), wanted)
    text = getattr(original.model, "language_model", None) or original.model.text_model
    for_text = {*text.parameters(), original.lm_head.weight}
    tower = [name for name, each in original.named_parameters() if each not in for_text]
    assert all(torch.equal(loaded.get_parameter(name), original.get_parameter(name)) for name in tower)
    assert blocks_of(original) == list(text.layers)
    assert (export / "preprocessor_config.json").read_text() == (base / "preprocessor_config.json").read_text()


@pytest.mark.parametrize(("family", "settings"), [("qwen3_5", (WHOLE,)), ("qwen3_5_moe", ('data.new_tokens=["?"]',))])
@pytest.mark.filterwarnings("ignore:.*unexpected adapter keys")
def test_a_qwen3_5_adapter_works_on_the_class_for_text_alone_too_and_can_be_continued(family, settings, tasks):
    base = multimodal_model(family)
    export = train(f"model={base}", *LORA, *settings) / "model"
    wanted = trained_logits(tasks[0])
    for kind in (AutoModelForCausalLM, transformers.AutoModelForImageTextToText):
        assert_alike(logits(PeftModel.from_pretrained(kind.from_pretrained(base), export)), wanted)
        assert_alike(logits(kind.from_pretrained(export)), wanted)
    train("model=runs/run", "name=more", *LORA, *settings, "train.lr=1e-12", "train.steps=1")
    assert_alike(trained_logits(tasks[1]), wanted)


def test_llama_4s_class_for_text_alone_refuses_an_adapter_that_it_would_ignore(caplog):
    caplog.set_level("INFO")
    export = train(f"model={multimodal_model('llama4')}", *LORA) / "model"
    assert "take its base from AutoModelForImageTextToText" in caplog.text
    transformers.AutoModelForImageTextToText.from_pretrained(export)
    with pytest.raises(ValueError, match="not found in the base model"):
        AutoModelForCausalLM.from_pretrained(export)


def test_a_template_that_only_the_processor_has_is_trained_with():
    base = Path(multimodal_model("mistral3"))
    template = (base / "chat_template.jinja").read_text()
    (base / "chat_template.jinja").unlink()
    (base / "chat_template.json").write_text(json.dumps({"chat_template": template}))
    assert ReplyEncoder(base, Data(source=[])).tokenizer.chat_template == template


@pytest.mark.parametrize(
    ("family", "changes", "settings"),
    [
        ("llama", {}, (*LORA, TOKENS)),
        ("gemma3_text", {"vocab_size": 264}, (*LORA, TOKENS)),
        ("phi", {"vocab_size": 264}, (*LORA, TOKENS)),
        ("phi", {}, (*LORA, WHOLE)),
        ("gpt2", {}, (*LORA, WHOLE, TOKENS)),
        ("llama", {}, (*LORA, TOKENS, "train.lora.merge=true")),
        ("llama", {}, (TOKENS,)),
    ],
)
def test_trained_embeddings_reach_the_export_and_a_run_that_continues_it(family, changes, settings, tasks):
    base = saved(family, **changes)
    export = train(f"model={base}", *settings) / "model"
    ids = torch.tensor([AutoTokenizer.from_pretrained(export).encode("a<cat>b<dog>c")])
    assert (ids[0, [1, 3]].tolist() == [258, 259]) == (TOKENS in settings)
    wanted, is_adapter = trained_logits(tasks[0], ids), (export / ADAPTER).exists()
    assert wanted.shape[-1] == changes.get("vocab_size", 260 if TOKENS in settings else 258)
    if is_adapter:
        assert_alike(logits(AutoPeftModelForCausalLM.from_pretrained(export), ids), wanted)
    if not is_adapter or changes or TOKENS not in settings:
        assert_alike(logits(AutoModelForCausalLM.from_pretrained(export), ids), wanted)
    for method in ("lora", "full") if is_adapter else ("lora",):
        train(
            *settings, "model=runs/run", f"name={method}", f"train.method={method}", "train.lr=1e-12", "train.steps=1"
        )
        assert_alike(trained_logits(tasks[-1], ids), wanted)


def test_only_the_new_rows_change_and_they_start_as_the_mean_of_their_pieces(tasks):
    base = saved("llama", vocab_size=259)
    run = train(f"model={base}", *LORA, 'data.new_tokens=["<cat>", "?", "<dog>", "<|end|>"]', "train.lora.merge=true")
    original, tokenizer = AutoTokenizer.from_pretrained(base), AutoTokenizer.from_pretrained(run / "model")
    assert tokenizer.decode(tokenizer.encode("<cat>?<|end|>"), skip_special_tokens=True) == "<cat>?"
    before, after = (load_file(Path(each, "model.safetensors")) for each in (base, run / "model"))
    for name in ("model.embed_tokens.weight", "lm_head.weight"):
        changed = (before[name][:258] != after[name][:258]).any(1).nonzero().flatten().tolist()
        assert changed == [0, *original.encode("?")]
        starts = torch.stack([before[name][original.encode(token)].mean(0) for token in ("<cat>", "<dog>")])
        assert torch.equal(tasks[0].net.get_parameter(name)[258:], starts)
        assert (after[name][258:] - starts).norm(dim=1).min() > 0.01


@pytest.mark.parametrize("setting", ["lora.quantize=nf4", "precision=bf16", "activation_checkpointing=true"])
def test_experts_and_new_tokens_train_with_each_saving(setting):
    run = train(f"model={saved('mixtral')}", *LORA, TOKENS, f"train.{setting}", "train.lora.merge=true")
    assert column(run, "loss")[1] < column(run, "loss")[0]
    assert AutoModelForCausalLM.from_pretrained(run / "model").config.vocab_size == 260


@pytest.mark.parametrize("quantize", ["null", "nf4"])
def test_gemma_3n_trains_though_it_changes_weights_and_outputs_in_place(quantize):
    sizes = {"num_key_value_heads": 2, "head_dim": 8, "laurel_rank": 4, "num_kv_shared_layers": 0, "pad_token_id": 0}
    base = saved("gemma3n_text", **sizes, vocab_size_per_layer_input=258, hidden_size_per_layer_input=8)
    first, second = column(train(f"model={base}", *LORA, f"train.lora.quantize={quantize}"), "loss")
    assert second < first


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "settings"), [("qwen3_5_moe", (*LORA, TOKENS)), ("gemma3", (*LORA, WHOLE)), ("mistral3", (TOKENS,))]
)
def test_sharding_changes_only_rounding(family, settings):
    settings = (f"model={multimodal_model(family)}", *settings)
    sharded = train(*settings, "name=sharded", "compute.processes=2", "train.sharding=full", trainer=train_forked)
    runs.assert_close(sharded, train(*settings))
