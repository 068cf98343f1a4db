"""Other trainers' LoRA files, read as stock diffusers reads them."""

import json
from pathlib import Path

import pytest
import torch
from diffusers import SD3Transformer2DModel
from safetensors.torch import save_file

from spotfit.errors import SpotfitError
from spotfit.specs.diffusers_pipelines import DiffusersPipelines
from spotfit.specs.families.initial_lora import checked_init
from spotfit.specs.lora_lookup import fetch_lora
from spotfit.specs.model_lookup import find_named
from tests.support.stock_pipelines import NAMES, spec_named
from tests.train.diffusion.test_families import Family
from train.diffusion.families.sd3.single_file import transformer_to_single_file
from train.diffusion.families.sd3.tiny_sd3 import tiny_model
from train.diffusion.lora_reading import read_lora

RANK = 2
PEFT, KOHYA = ("lora_A", "lora_B"), ("lora_down", "lora_up")
BLOCK = "transformer_blocks.0"
QKV = [f"{BLOCK}.attn.to_{each}" for each in "qkv"]
BFL = {"double_blocks.0.img_attn.qkv": QKV, "double_blocks.0.txt_attn.proj": [f"{BLOCK}.attn.to_add_out"]}
# For each family: layers as its original code names them, and diffusers' layers that each consists of.
ORIGINALS = {
    "flux1": BFL | {"single_blocks.0.linear2": ["single_transformer_blocks.0.proj_out"]},
    "flux2": BFL | {"single_blocks.0.linear1": ["single_transformer_blocks.0.attn.to_qkv_mlp_proj"]},
    "qwen_image": {name: [name] for name in (f"{BLOCK}.attn.add_q_proj", f"{BLOCK}.img_mlp.net.0.proj")},
    "sdxl": {
        f"middle_block.1.{BLOCK}.attn2.{each}": [f"mid_block.attentions.0.{BLOCK}.attn2.{each}"]
        for each in ("to_k", "to_out.0")
    },
    "z_image": {
        "layers.0.attention.qkv": [f"layers.0.attention.to_{each}" for each in "qkv"],
        "layers.0.attention.out": ["layers.0.attention.to_out.0"],
    },
}


def matrices(denoiser, layers, name, sides, alpha=None):
    """One layer's tensors in a file. It has the outputs of all these layers."""
    found = [denoiser.get_submodule(layer) for layer in layers]
    down, up = torch.randn(RANK, found[0].in_features), torch.randn(sum(each.out_features for each in found), RANK)
    alphas = {f"{name}.alpha": torch.tensor(alpha)} if alpha else {}
    return {f"{name}.{sides[0]}.weight": down, f"{name}.{sides[1]}.weight": up, **alphas}


def changes_read(denoiser, family, weights, metadata=None, name="lora.safetensors"):
    save_file(weights, name, metadata)
    changes = read_lora(fetch_lora(str(Path(name).absolute())), denoiser, spec_named(family))
    return {layer: change.up @ change.down for layer, change in changes.items()}


@pytest.mark.parametrize("name", NAMES)
def test_a_file_changes_each_layer_as_in_the_stock_pipeline(name):
    family = Family(name)
    stock = family.stock(family.folder)
    denoiser, part = stock.denoiser, family.spec.denoiser
    first, second, *_ = [layer for layer, _ in denoiser.named_modules() if layer.endswith(("to_q", "to_k"))]
    config = {"r": RANK, "lora_alpha": 3, "alpha_pattern": {second: 7}, "target_modules": [first, second]}
    header = {"lora_adapter_metadata": json.dumps({f"{part}.{key}": value for key, value in config.items()})}
    forms = [({f"{part}.{layer}": [layer] for layer in (first, second)}, PEFT, None, header)]
    if originals := ORIGINALS.get(name):
        forms += [({"lora_unet_" + key.replace(".", "_"): each for key, each in originals.items()}, KOHYA, 5.0, None)]
    if name in ("flux2", "qwen_image"):
        forms += [({f"diffusion_model.{key}": each for key, each in originals.items()}, PEFT, None, None)]
    for layers, sides, alpha, metadata in forms:
        weights = {}
        for key, parts in layers.items():
            weights |= matrices(denoiser, parts, key, sides, alpha)
        found = changes_read(denoiser, name, weights, metadata)
        tiny = find_named(family.spec.tiny_name, DiffusersPipelines())
        assert checked_init(str(Path("lora.safetensors").absolute()), tiny)[1] == []
        stock.pipe.load_lora_weights(".", weight_name="lora.safetensors", adapter_name="theirs")
        adapted = {layer: each for layer, each in denoiser.named_modules() if hasattr(each, "lora_A")}
        assert set(found) == {layer for parts in layers.values() for layer in parts}
        torch.testing.assert_close(found, {layer: each.get_delta_weight("theirs") for layer, each in adapted.items()})
        stock.pipe.unload_lora_weights()


@pytest.fixture
def sd3():
    return SD3Transformer2DModel.from_pretrained(tiny_model() / "transformer")


@pytest.mark.parametrize(
    ("key", "sides", "alpha", "config", "scale"),
    [
        (f"base_model.model.{QKV[0]}", PEFT, None, {"r": RANK, "lora_alpha": 6}, 3),
        (f"base_model.model.{QKV[0]}", PEFT, None, {"lora_alpha": 6, "use_rslora": True}, 6 / RANK**0.5),
        (f"base_model.model.{QKV[0]}", PEFT, None, {"lora_alpha": 6, "alpha_pattern": {"to_q": 8}}, 4),
        (QKV[0], ("lora_A.default", "lora_B.default"), None, None, 1),
        ("lora_transformer_transformer_blocks_0_attn_to_q", KOHYA, 1.0, None, 0.5),
        (f"diffusion_model.{QKV[0]}", KOHYA, 8, None, 4),
        (f"transformer.{QKV[0]}", ("lora.down", "lora.up"), None, None, 1),
    ],
)
def test_each_way_to_store_the_alpha_is_read(sd3, key, sides, alpha, config, scale):
    if config:
        Path("adapter_config.json").write_text(json.dumps(config))
    down, up, *_ = (weights := matrices(sd3, QKV[:1], key, sides, alpha)).values()
    found = changes_read(sd3, "sd3", weights, name="adapter_model.safetensors")
    torch.testing.assert_close(found, {QKV[0]: scale * up @ down})


@pytest.mark.parametrize("config", ["{", "[]", '{"lora_alpha": null}'])
def test_a_damaged_config_is_refused(sd3, config):
    Path("adapter_config.json").write_text(config)
    with pytest.raises(SpotfitError, match="its alpha cannot be read"):
        changes_read(sd3, "sd3", matrices(sd3, QKV[:1], QKV[0], PEFT), name="adapter_model.safetensors")


def test_sd3s_original_layers_change_as_its_single_file_would(sd3):
    zeros = {name: torch.zeros_like(each) for name, each in sd3.state_dict().items()}
    weights, wanted = {}, {name: each for name, each in transformer_to_single_file(zeros).items() if each.ndim == 2}
    for name, tensor in wanted.items():
        down, up = torch.randn(RANK, tensor.shape[1]), torch.randn(len(tensor), RANK)
        key = "lora_unet_" + name.removeprefix("model.diffusion_model.").removesuffix(".weight").replace(".", "_")
        weights |= {f"{key}.lora_down.weight": down, f"{key}.lora_up.weight": up}
        tensor += up @ down
    changed = zeros | {f"{name}.weight": each for name, each in changes_read(sd3, "sd3", weights).items()}
    found = transformer_to_single_file(changed)
    torch.testing.assert_close({name: found[name] for name in wanted}, wanted)


@pytest.mark.parametrize(
    ("key", "layers", "factor", "said"),
    [
        ("transformer_blocks.99.attn.to_q", QKV[:1], 1, "layers that the model lacks: transformer_blocks.99"),
        (QKV[0], QKV, 1, "a model of another size: its transformer_blocks.0.attn.to_q is"),
        (QKV[0], QKV[:1], torch.nan, "not finite"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(sd3, key, layers, factor, said):
    weights = {name: each * factor for name, each in matrices(sd3, layers, key, PEFT).items()}
    with pytest.raises(SpotfitError, match=said):
        changes_read(sd3, "sd3", weights)
