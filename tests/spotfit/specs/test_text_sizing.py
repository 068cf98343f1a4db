"""Text models' sizes, held to the models that transformers builds."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoModelForImageTextToText
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from spotfit.backends.aws.aws_backend import AwsBackend
from spotfit.backends.machine_choice import MachineChoice
from spotfit.commands.plan import find_plan
from spotfit.errors import SpotfitError
from spotfit.planning.plan_flags import PlanFlags
from spotfit.recipe import load_recipe
from spotfit.recipe.schema import Lora
from spotfit.specs.cost_model import Setup
from spotfit.specs.fit_policy import nothing_fits
from spotfit.specs.model_lookup import find_model
from spotfit.specs.stored_weights import StoredWeights
from spotfit.specs.task_spec import spec_of
from spotfit.specs.text_architectures import ARCHITECTURES, MULTIMODAL
from spotfit.specs.text_sizing import sized_model
from train.language.text_adapter import Adapter
from train.language.weights import load_in_4_bits

INDEX = "model.safetensors.index.json"
GLM_AIR = {
    "model_type": "glm4_moe",
    "hidden_size": 4096,
    "num_hidden_layers": 46,
    "vocab_size": 151_552,
    "num_attention_heads": 96,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "intermediate_size": 10_944,
    "n_routed_experts": 128,
    "n_shared_experts": 1,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 1408,
    "first_k_dense_replace": 1,
    "num_nextn_predict_layers": 1,
}
QWEN3_30B = {
    "model_type": "qwen3_moe",
    "hidden_size": 2048,
    "num_hidden_layers": 48,
    "vocab_size": 151_936,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "intermediate_size": 6144,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
}
GEMMA3_4B = {  # its config leaves most sizes to transformers' defaults
    "model_type": "gemma3",
    "text_config": {"hidden_size": 2560, "intermediate_size": 10_240, "num_hidden_layers": 34},
    "vision_config": {"hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27},
}
SMALL = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
SMALL |= {"vocab_size": 300, "intermediate_size": 256, "head_dim": 32, "moe_intermediate_size": 64}
SMALL_GLM = GLM_AIR | SMALL | {"n_routed_experts": 8, "num_experts_per_tok": 2}
SMALL_JAMBA = SMALL | {"model_type": "jamba", "num_experts": 4, "use_mamba_kernels": False}
UNKNOWN = {"model_type": "novel", "hidden_size": 4096, "num_hidden_layers": 32, "vocab_size": 32_000}


def built(config, device="meta"):
    config = config if not isinstance(config, dict) else AutoConfig.for_model(**json.loads(json.dumps(config)))
    kind = AutoModelForCausalLM if config.model_type in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES else AutoModel
    if config.model_type in MULTIMODAL:
        kind = AutoModelForImageTextToText
    with torch.device(device):
        return kind.from_config(config)


def count(model, part=""):
    return sum(each.numel() for name, each in model.named_parameters() if part in name)


def from_config(config):
    return sized_model("m", config, StoredWeights())


def recipe_of(model="./model", *settings):
    return load_recipe("lm-7b-lora", [f"model={model}", *settings])


def shape_of(model="./model", offline=False):
    return spec_of(recipe := recipe_of(model)).shape(recipe, offline)


def write_model(config, index=None):
    Path("model").mkdir()
    Path("model/config.json").write_text(json.dumps(config))
    if index:
        Path("model", INDEX).write_text(json.dumps({"metadata": index, "weight_map": {"a": "absent.safetensors"}}))


def plan(*settings, **flags):
    return find_plan("lm-7b-lora", ["model=./model", *settings], None, PlanFlags(offline=True, **flags))


@pytest.mark.slow
@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_each_known_architecture_is_counted_as_transformers_builds_it(model_type):
    config = AutoConfig.for_model(model_type)
    model, keys = built(config), json.loads(config.to_json_string())
    for section in (keys, keys.get("text_config", {})):
        section.pop("tie_word_embeddings", None)  # most published configs leave the default unsaid
    shape = from_config(keys)
    assert shape.parameters == pytest.approx(count(model), rel=0.011)
    assert shape.expert_parameters == pytest.approx(count(model, ".experts."), rel=0.001)


@pytest.mark.slow
@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_each_known_architecture_follows_the_sizes_in_its_config(model_type):
    keys = json.loads(AutoConfig.for_model(model_type).to_json_string())
    sizes = keys.get("text_config", keys)
    for name, value in sizes.items():  # defaults are often equal by chance, which would hide a wrong key
        if type(value) is int and any(part in name for part in ("intermediate_size", "shared_experts", "lora_rank")):
            sizes[name] = value + (1 if "shared_experts" in name else 64 * len(name))
    assert from_config(keys).parameters == pytest.approx(count(built(keys)), rel=0.011)


@pytest.mark.parametrize(
    "config",
    [
        GLM_AIR,
        QWEN3_30B,
        GEMMA3_4B,
        QWEN3_30B | {"num_hidden_layers": 6, "decoder_sparse_step": 2, "mlp_only_layers": [1]},
        GLM_AIR  # as DeepSeek-V2-Lite, whose queries pass through no narrow layer
        | {"model_type": "deepseek_v2", "num_attention_heads": 16, "num_key_value_heads": 16, "q_lora_rank": None}
        | {"kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128}
        | {"num_hidden_layers": 3, "n_routed_experts": 8},
        {"model_type": "llama4_text", "hidden_size": 5120, "num_hidden_layers": 4, "vocab_size": 2000}  # as Maverick
        | {"num_attention_heads": 40, "num_key_value_heads": 8, "interleave_moe_layer_step": 2}
        | {"intermediate_size": 8192, "intermediate_size_mlp": 16_384, "num_local_experts": 16},
        {"model_type": "falcon", "hidden_size": 8192, "num_hidden_layers": 4, "vocab_size": 65_024}  # as Falcon-40B
        | {"num_attention_heads": 128, "num_kv_heads": 8, "new_decoder_architecture": True},
    ],
    ids=lambda config: config["model_type"],
)
def test_a_config_alone_gives_the_count(config):
    assert from_config(config).parameters == pytest.approx(count(built(config)), rel=0.005)


def test_the_totals_are_those_that_the_makers_state():
    air, qwen = from_config(GLM_AIR), from_config(QWEN3_30B)
    assert (round(air.parameters / 1e9), round(qwen.parameters / 1e9, 1)) == (107, 30.5)
    assert qwen.active_parameters() == pytest.approx(3.3e9, rel=0.02)


def test_a_lora_reaches_fused_experts_and_4_bits_do_not():
    built(SMALL_GLM, "cpu").save_pretrained("model")
    cpu = SimpleNamespace(dtype=torch.bfloat16, place=torch.device("cpu"))
    model, shape = load_in_4_bits(AutoModelForCausalLM, Path("model"), "nf4", cpu), shape_of()
    in_16_bits = sum(each.numel() for each in model.parameters() if each.is_floating_point())
    assert shape.unquantized_parameters() == pytest.approx(in_16_bits, rel=0.01)
    Adapter(model, Lora(rank=4))
    assert shape.added_parameters(Setup(method="lora", rank=4)) == count(model, ".lora_")


def test_4_bits_pass_over_falcons_own_layers():
    config = {"model_type": "falcon", "hidden_size": 128, "num_hidden_layers": 1, "num_attention_heads": 2}
    built(config, "cpu").save_pretrained("model")
    cpu = SimpleNamespace(dtype=torch.bfloat16, place=torch.device("cpu"))
    model, shape = load_in_4_bits(AutoModelForCausalLM, Path("model"), "nf4", cpu), shape_of()
    assert all(each.is_floating_point() for each in model.parameters())
    assert shape.unquantized_parameters() == shape.parameters


def test_an_expert_model_in_4_bits_is_not_planned_onto_a_small_gpu():
    write_model(QWEN3_30B)
    made = plan("train.lora.quantize=nf4", gpu="L4", gpus="1")
    assert 61 < made.memory_gb["weights"] < 64
    assert "Each expert has a LoRA of its own" in " ".join(made.notes)
    assert re.search(r"of these GPUs and \d{3} GB of RAM, with train.lora.quantize: null", made.machine.why_not)
    assert "29B of the parameters are fused experts" in " ".join(made.notes)


@pytest.mark.parametrize(("config", "helps"), [(QWEN3_30B, False), (QWEN3_30B | {"model_type": "qwen3"}, True)])
def test_4_bits_are_only_suggested_where_they_help(config, helps):
    write_model(config | {"num_experts": None, "hidden_size": 8192} if helps else config)
    recipe = recipe_of("./model", "train.lora.quantize=null")
    assert ("4 bits" in plan("train.lora.quantize=null", gpu="L4", gpus="1").machine.why_not) == helps
    assert ("quantize" in str(nothing_fits(recipe, find_model(recipe), "in a step"))) == helps


def test_stored_tensors_that_are_not_loaded_are_not_counted():
    (model := built(SMALL_GLM, "cpu")).save_pretrained("model")
    tensors = load_file("model/model.safetensors")
    spare = {name.replace("layers.1.", "layers.2."): each.clone() for name, each in tensors.items() if ".1." in name}
    save_file(tensors | {name: each for name, each in spare.items() if "layers.2." in name}, "model/model.safetensors")
    save_file(tensors, "model/consolidated.safetensors")  # Mistral's repositories hold such a second copy
    assert shape_of().parameters == pytest.approx(count(model), abs=10)


@pytest.mark.parametrize("where", ["./model", "someone/jamba"])
def test_an_unknown_architecture_is_counted_from_its_headers(where, web):
    (model := built(SMALL_JAMBA, "cpu")).save_pretrained("model", max_shard_size="1MB")
    web.publish("models/someone/jamba", "model")
    shape = shape_of(where)
    assert (shape.parameters, shape.expert_parameters) == (count(model), count(model, ".experts."))
    assert "headers" in shape.notes[0]
    assert "does not know the architecture jamba" in shape.notes[1]
    assert all(span for method, path, span in web.requests if method == "GET" and path.endswith(".safetensors"))


def test_offline_the_index_that_an_earlier_plan_fetched_serves(web):
    (model := built(SMALL_JAMBA, "cpu")).save_pretrained("model", max_shard_size="1MB")
    web.publish("models/someone/jamba", "model")
    shape_of("someone/jamba")
    web.requests.clear()
    assert shape_of("someone/jamba", offline=True).parameters == count(model)
    assert not web.requests


@pytest.mark.parametrize(
    ("config", "index", "said"),
    [
        (UNKNOWN, {"total_parameters": 50e9, "total_size": 1}, "the one in the weights' index"),
        (QWEN3_30B, {"total_parameters": 50e9}, "the one in the weights' index"),
        (UNKNOWN, {"total_size": 100e9}, "at 2 bytes each"),
        (UNKNOWN | {"torch_dtype": "float32"}, {"total_size": "200000000000"}, "at 4 bytes each"),
        ({"model_type": "novel"}, {"total_size": 100e9}, "of the usual proportions, since its config has no"),
    ],
)
def test_an_index_gives_the_count_and_the_plan_says_so(config, index, said):
    write_model(config, index)
    made = plan()
    assert made.parameters == 50e9
    assert said in " ".join(made.notes)


def test_unknown_experts_are_not_promised_4_bits():
    write_model(UNKNOWN | {"num_experts": 64}, {"total_size": 100e9})
    assert shape_of().unquantized_parameters() > 45e9


def test_pickled_weights_are_sized_by_their_bytes():
    write_model(UNKNOWN)
    Path("model/pytorch_model.bin").write_bytes(bytes(2000))
    assert shape_of().parameters == 1000


def test_a_damaged_index_is_named():
    write_model(UNKNOWN)
    Path("model", INDEX).write_text("<html>")
    with pytest.raises(SpotfitError, match=f"damaged {INDEX}"):
        shape_of()


@pytest.mark.parametrize(
    ("config", "cause"),
    [(UNKNOWN, "does not know the architecture novel"), (QWEN3_30B | {"hidden_size": "wide"}, "has no hidden_size")],
)
def test_plan_says_when_it_cannot_tell_and_train_goes_on(config, cause, caplog):
    write_model(config)
    with pytest.raises(SpotfitError, match=f"(?s)cannot tell.*{cause}.*--params"):
        plan()
    assert MachineChoice.of(recipe_of(), offline=True).machines(AwsBackend)
    assert "Whether it fits is not checked" in caplog.text
