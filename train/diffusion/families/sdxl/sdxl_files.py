"""Between diffusers' names for SDXL's weights and those of Stability's checkpoints and kohya's LoRAs."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from diffusers.loaders.single_file_utils import (
    convert_ldm_unet_checkpoint,
    convert_ldm_vae_checkpoint,
    convert_open_clip_checkpoint,
)
from safetensors.torch import load_file

from spotfit.inputs.pipeline_files import DENOISER_PREFIX
from spotfit.specs.families.sdxl_spec import SINGLE_FILE_PREFIXES
from train.diffusion.weight_names import read_denoiser, read_weights, renamed, write_part
from train.models.caches import Tensors

_SMALL_CLIP = SINGLE_FILE_PREFIXES["text_encoder"] + "transformer.text_model."
_LARGE_CLIP = SINGLE_FILE_PREFIXES["text_encoder_2"] + "model."
_IN_RESNETS = {
    "norm1": "in_layers.0",
    "conv1": "in_layers.2",
    "time_emb_proj": "emb_layers.1",
    "norm2": "out_layers.0",
    "conv2": "out_layers.3",
    "conv_shortcut": "skip_connection",
}
_OUTSIDE_LEVELS = {
    "time_embedding.linear_1": "time_embed.0",
    "time_embedding.linear_2": "time_embed.2",
    "add_embedding.linear_1": "label_emb.0.0",
    "add_embedding.linear_2": "label_emb.0.2",
    "conv_in": "input_blocks.0.0",
    "mid_block.resnets.0": "middle_block.0",
    "mid_block.attentions.0": "middle_block.1",
    "mid_block.resnets.1": "middle_block.2",
    "conv_norm_out": "out.0",
    "conv_out": "out.2",
}
_IN_OPEN_CLIP_LAYERS = {
    **{f"self_attn.{of}_proj.{kind}": f"attn.in_proj_{kind}" for of in "qkv" for kind in ("weight", "bias")},
    "self_attn.out_proj": "attn.out_proj",
    "layer_norm1": "ln_1",
    "layer_norm2": "ln_2",
    "mlp.fc1": "mlp.c_fc",
    "mlp.fc2": "mlp.c_proj",
}
_OPEN_CLIP = {
    "embeddings.position_embedding.weight": "positional_embedding",
    "embeddings.token_embedding": "token_embedding",
    "final_layer_norm": "ln_final",
    **{rf"encoder.layers.(\d+).{old}": rf"transformer.resblocks.\1.{new}" for old, new in _IN_OPEN_CLIP_LAYERS.items()},
}


def unet_to_single_file(weights: Tensors, config: Mapping[str, Any]) -> Tensors:
    weights = renamed(weights, {rf"(.+resnets.\d+).{old}": rf"\1.{new}" for old, new in _IN_RESNETS.items()})
    return _prefixed(DENOISER_PREFIX, renamed(weights, _OUTSIDE_LEVELS | _level_names(config)))


def _level_names(config: Mapping[str, Any]) -> dict[str, str]:
    """diffusers numbers the layers within each level, and a checkpoint numbers them through all levels."""
    names, layers = {}, config["layers_per_block"] + 1  # on the way down, the last one halves the size
    for level, kind in enumerate(config["up_block_types"]):
        first, last = level * layers, (level + 1) * layers - 1
        for layer in range(layers):
            for place, part in enumerate(("resnets", "attentions")):
                names[f"down_blocks.{level}.{part}.{layer}"] = f"input_blocks.{first + layer + 1}.{place}"
                names[f"up_blocks.{level}.{part}.{layer}"] = f"output_blocks.{first + layer}.{place}"
        names[f"down_blocks.{level}.downsamplers.0.conv"] = f"input_blocks.{last + 1}.0.op"
        names[f"up_blocks.{level}.upsamplers.0"] = f"output_blocks.{last}.{2 if 'Attn' in kind else 1}"
    return names


def clips_to_single_file(pipeline: Path) -> Tensors:
    """The small CLIP keeps transformers' names, and the large one takes OpenCLIP's."""
    small, large = _clip_weights(pipeline / "text_encoder"), _clip_weights(pipeline / "text_encoder_2")
    large["text_projection"] = large.pop("text_projection.weight").T
    large["logit_scale"] = torch.tensor(100.0).log()  # unused, but some loaders ask for it
    return _prefixed(_SMALL_CLIP, small) | _prefixed(_LARGE_CLIP, renamed(large, _OPEN_CLIP))


def _clip_weights(folder: Path) -> Tensors:
    stored = {name: tensor for file in folder.glob("*.safetensors") for name, tensor in load_file(file).items()}
    return {name.removeprefix("text_model."): each for name, each in stored.items() if "position_ids" not in name}


def _prefixed(prefix: str, weights: Tensors) -> Tensors:
    return {prefix + name: tensor for name, tensor in weights.items()}


def to_kohya(adapter: Tensors) -> Tensors:
    """Each alpha is the rank, since the adapter's own scale is in its weights."""
    converted = {}
    for name, tensor in adapter.items():
        path, matrix, _ = name.rsplit(".", 2)
        layer = "lora_" + path.replace(".", "_")
        if matrix == "lora_A":
            converted[f"{layer}.lora_down.weight"] = tensor
            converted[f"{layer}.alpha"] = torch.tensor(len(tensor), dtype=tensor.dtype)
        else:
            converted[f"{layer}.lora_up.weight"] = tensor
    return converted


def convert_part(single_file: Path, part: str, config_file: Path, destination: Path) -> None:
    config = json.loads(config_file.read_bytes())
    if part == "unet":
        weights = convert_ldm_unet_checkpoint(_prefixed(DENOISER_PREFIX, read_denoiser(single_file)), config)
    else:
        weights = read_weights(single_file, lambda name: name.startswith(SINGLE_FILE_PREFIXES[part]))
    if part == "vae":
        weights = convert_ldm_vae_checkpoint(weights, config)
    elif part == "text_encoder":
        wanted = [name for name in weights if name.startswith(_SMALL_CLIP) and "position_ids" not in name]
        weights = {name.replace(_SMALL_CLIP, "text_model."): weights[name] for name in wanted}
    elif part == "text_encoder_2":
        if (projection := weights.get(f"{_LARGE_CLIP}text_projection.weight")) is not None:  # as some merges have it
            weights[f"{_LARGE_CLIP}text_projection"] = projection.T
        weights = convert_open_clip_checkpoint(None, weights, _LARGE_CLIP)
    write_part(weights, destination)
