import json
from datetime import date
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from spotfit.errors import SpotfitError
from spotfit.recipe.schema import Data
from spotfit.runfolder.export import export_snapshot
from spotfit.runfolder.folder import RunFolder
from tests.support import runs
from tests.support.architectures import stock_loss
from tests.support.texts import LANGUAGE, chat, chats, column, jsonl, small_model
from train.gpu.device import Device
from train.language.decoder import Decoder, Route
from train.language.encoders import ReplyEncoder
from train.language.tiny_text import CHAT_TEMPLATE, tiny_classifier, tiny_decoder

CPU = Device(torch.device("cpu"), torch.float32, True)
ROWS = [np.random.default_rng(length).integers(2, 250, length) for length in (3, 30, 12)]
TARGETS = [np.arange(len(row)) > len(row) // 3 for row in ROWS]
LORA = ("train.method=lora", "train.lr=0.02")
GROUPED = {"num_key_value_heads": 2, "head_dim": 8}


@pytest.fixture(autouse=True)
def rows():
    jsonl(chats())


def train(*settings):
    return runs.train(*LANGUAGE, *settings)


def decoder_of(folder):
    (decoder := Decoder(AutoModelForCausalLM.from_pretrained(folder), CPU)).find_route(2048, bool)
    return decoder.eval()


@pytest.mark.parametrize(
    ("family", "settings", "packs"),
    [
        ("llama", GROUPED, True),
        ("gpt2", {}, True),
        ("mistral", GROUPED | {"sliding_window": 8}, True),
        (
            "gemma2",
            GROUPED | {"sliding_window": 8, "attn_logit_softcapping": 1.0, "final_logit_softcapping": 2.0},
            True,
        ),
        ("granite", GROUPED | {"logits_scaling": 4.0}, True),
        ("mixtral", GROUPED | {"num_local_experts": 4}, True),
        ("bloom", {}, False),
        ("mamba", {}, False),
        ("lfm2", {"num_key_value_heads": 2, "layer_types": ["conv", "full_attention"]}, False),
    ],
)
def test_loss_and_gradients_are_the_models_own_in_every_family(family, settings, packs, monkeypatch):
    monkeypatch.setattr("train.language.logits.LOGITS_AT_ONCE", {"cpu": 258 * 7})
    folder = small_model(family, **settings)
    decoder, stock = decoder_of(folder), AutoModelForCausalLM.from_pretrained(folder)
    assert decoder.route == Route(packs=packs, chunks_logits=True)
    (loss := decoder.loss(ROWS, TARGETS, [1, 1, 1])).backward()
    (wanted := stock_loss(stock, ROWS, TARGETS)).backward()
    assert loss.item() == pytest.approx(wanted.item(), rel=1e-5)
    for own, theirs in zip(decoder.parameters(), stock.parameters(), strict=True):
        assert (own.grad - theirs.grad).norm() <= 1e-4 * theirs.grad.norm() + 1e-5


def test_changing_one_packed_sample_leaves_the_others_logits_alone():
    decoder = decoder_of(tiny_decoder())
    one, other = (decoder.logits([first, ROWS[2]], decoder.route) for first in (ROWS[1], ROWS[1][::-1].copy()))
    assert len(one) == 42
    assert torch.equal(one[30:], other[30:])
    assert not torch.equal(one[:30], other[:30])


def test_a_short_and_a_long_row_give_one_gradient_together_or_apart():
    jsonl([{"text": "ab"}, {"text": "c" * 29}])
    together, apart = (train(f"name={size}", f"train.micro_batch={size}", "train.steps=2") for size in (2, 1))
    for name in ("loss", "grad_norm"):
        assert column(apart, name) == pytest.approx(column(together, name), rel=1e-5)


TURNS = "{%% for m in messages %%}%s{%% endfor %%}"


@pytest.mark.parametrize(
    ("template", "trained"),
    [
        (None, "Four.<|end|>Yes.<|end|>"),
        (
            TURNS % "{{ m.role }}:{% if m.role == 'assistant' %}{% generation %}{{ m.content }}{% endgeneration %}"
            "{% else %}{{ m.content }}{% endif %}<|end|>",
            "Four.<|end|>Yes.<|end|>",
        ),
        (
            TURNS % "{{ '[INST] ' + m.content + ' [/INST] ' if m.role == 'user' else m.content | trim + ' <|end|>' }}",
            "Four. <|end|>Yes. <|end|>",
        ),
        (TURNS % "{{ m.role }}: {{ m.content }}\n\n", "Four.Yes.<|end|>"),
        (
            TURNS % "<|start|>{{ m.role }} {{ '<think></think>' if loop.last }}{{ m.content }}<|end|>",
            "Four.<|end|>Yes.<|end|>",
        ),
    ],
)
@pytest.mark.parametrize("is_fast", [True, False])
def test_loss_falls_on_replies_and_their_end_token_in_any_template(template, trained, is_fast, monkeypatch):
    encoder = ReplyEncoder(tiny_decoder(), Data(source=[], chat_template=template))
    monkeypatch.setattr(type(encoder.tokenizer), "is_fast", is_fast)
    assert encoder.tokenizer.pad_token == encoder.tokenizer.eos_token
    tokens = encoder(chat("Say Four.", "Four.", "Yes.", "Yes."))
    assert encoder.tokenizer.decode(tokens.ids[tokens.targets]) == trained


def test_a_base_model_gets_a_template_which_its_export_keeps():
    Path(folder := small_model("gpt2"), "chat_template.jinja").unlink()
    tokenizer = AutoTokenizer.from_pretrained(train(f"model={folder}", "train.steps=1") / "model")
    assert tokenizer.apply_chat_template(chat("a", "b")["messages"], tokenize=False).endswith("b<|end|>\n\n")


def held_out_loss(folder):
    runs.inspected(*LANGUAGE)
    rows = runs.lines("seen/samples.jsonl")
    masks = [np.array(row["mask"], bool) for row in rows]
    total = stock_loss(AutoModelForCausalLM.from_pretrained(folder), [row["input_ids"] for row in rows], masks)
    return total.item() / sum(map(np.sum, masks))


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.parametrize("settings", [(), LORA, (*LORA, "train.lora.merge=true", "train.lora.alpha=8")])
def test_stock_transformers_gives_the_export_the_reported_validation_loss(family, settings):
    run = train(f"model={small_model(family)}", "data.validation=rows.jsonl", "checkpoint.snapshot_every=1", *settings)
    scores = column(run, "eval_loss")
    assert scores[-1] < scores[0]
    assert held_out_loss(run / "model") == pytest.approx(scores[-1], rel=1e-4)
    assert held_out_loss(export_snapshot(RunFolder(str(run)), "1", None)) == pytest.approx(scores[0], rel=1e-4)
    assert (run / "model/adapter_config.json").exists() == (settings == LORA)
    assert json.loads(max(run.glob("samples/*")).read_text())["prompt"].endswith("<|start|>assistant\n")


def test_a_finished_lora_can_be_merged_afterwards_and_trained_further():
    loss = column(run := train(*LORA, "data.validation=rows.jsonl"), "eval_loss")[-1]
    for method in ("lora", "full"):
        after = train("model=runs/run", f"name={method}", f"train.method={method}", "train.batch_size=13")
        assert column(after, "loss")[0] == pytest.approx(loss, rel=1e-4)
    train(*LORA, "train.lora.merge=true")
    assert not (run / "model/adapter_config.json").exists()
    assert held_out_loss(run / "model") == pytest.approx(loss, rel=1e-4)


def test_a_validation_pass_leaves_later_4_bit_gradients_unchanged(monkeypatch):
    monkeypatch.setattr("bitsandbytes.nn.modules.has_avx512bf16", lambda: True)  # where the fault shows
    settings = (*LORA, "train.lora.quantize=4bit", "train.lora.merge=true")
    plain = train(*settings, "preview.steps=0")
    scored = train(*settings, "name=scored", "data.validation=rows.jsonl", "checkpoint.snapshot_every=1")
    runs.assert_same_run(scored, plain)
    assert column(plain, "loss") != column(train(*LORA, "name=unquantized"), "loss")
    adapter, name = load_file(plain / "snapshots/step-00000004/adapter_model.safetensors"), "model.layers.0.mlp.up_proj"
    change = adapter[f"base_model.model.{name}.lora_B.weight"] @ adapter[f"base_model.model.{name}.lora_A.weight"]
    base, merged = (load_file(each / "model.safetensors") for each in (tiny_decoder(), plain / "model"))
    assert torch.allclose(merged[f"{name}.weight"], base[f"{name}.weight"] + change, atol=1e-6)


@pytest.mark.parametrize("method", ["full", "lora"])
@pytest.mark.parametrize("setting", ["precision=bf16", "precision=fp16", "activation_checkpointing=true"])
def test_savings_change_only_rounding(method, setting):
    plain = train(f"train.method={method}")
    saving = train(f"train.method={method}", "name=saving", f"train.{setting}")
    for name in ("loss", "grad_norm"):
        assert column(saving, name) == pytest.approx(column(plain, name), rel=0.02)


@pytest.mark.parametrize("method", ["full", "lora"])
def test_a_resume_gives_the_same_weights(method):
    settings = (f"train.method={method}", "train.lora.dropout=0.1")
    train(*settings, "train.steps=5")
    runs.assert_same_run(train(*settings, "train.steps=9"), train(*settings, "name=unbroken", "train.steps=9"))


def test_cut_rows_and_rows_with_no_target_are_counted_in_training(caplog):
    jsonl([*chats(3), chat("q", "a" * 99), chat("q" * 99, "a")])
    status = runs.status(train("data.max_length=60", "train.epochs=2"))
    assert (status["cut"], status["skipped"]) == (1, {"no target within data.max_length": 1})
    assert "Skipping line 5 in" in caplog.text


@pytest.mark.parametrize(
    ("model", "said"),
    [
        (tiny_classifier, "cannot be loaded as a decoder"),
        (lambda: small_model("llama", is_causal=False), "not causal"),
        (lambda: Path.cwd(), "no config.json"),
    ],
)
def test_a_model_of_another_kind_is_refused(model, said):
    with pytest.raises(SpotfitError, match=said):
        train(f"model={model()}")


def test_the_log_warns_of_a_model_that_cannot_be_packed(caplog):
    train(f"model={small_model('bloom')}", "train.steps=1", "preview.steps=0")
    assert any("cannot be packed" in each.message for each in caplog.records if each.levelname == "WARNING")


def test_a_template_that_prints_the_date_resumes_bit_equal_on_another_day(monkeypatch):
    Path("dated.jinja").write_text("{{ strftime_now('%d %B %Y') }}" + CHAT_TEMPLATE)
    settings = (*LANGUAGE, "data.chat_template=dated.jinja", "checkpoint.every_steps=2")
    unbroken = runs.train(*settings, "name=unbroken")
    runs.train_until_evicted(2, *settings)
    for module in ("language.chat_template", "language.supervised", "data.texts.text_kinds"):
        monkeypatch.setattr(f"train.{module}.date", SimpleNamespace(today=lambda: date(2031, 5, 6)))
    runs.assert_same_run(runs.train(*settings), unbroken)
    assert column(runs.train(*settings, "name=later"), "loss") != column(unbroken, "loss")
