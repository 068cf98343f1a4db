"""Between diffusers' names for the weights and those of Stability's single files, which ComfyUI reads."""

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from diffusers.loaders.single_file_utils import (
    convert_ldm_vae_checkpoint,
    convert_sd3_transformer_checkpoint_to_diffusers,
)

from spotfit.inputs.lora_headers import flat
from spotfit.inputs.pipeline_files import DENOISER_PREFIX
from spotfit.specs.families.sd3_spec import SINGLE_FILE_PREFIXES
from train.diffusion.lora_reading import Change, Changes
from train.diffusion.weight_names import read_weights, write_part

Weights = dict[str, torch.Tensor]
_OUTSIDE_BLOCKS = {
    "pos_embed.pos_embed": "pos_embed",
    "pos_embed.proj": "x_embedder.proj",
    "time_text_embed.timestep_embedder.linear_1": "t_embedder.mlp.0",
    "time_text_embed.timestep_embedder.linear_2": "t_embedder.mlp.2",
    "time_text_embed.text_embedder.linear_1": "y_embedder.mlp.0",
    "time_text_embed.text_embedder.linear_2": "y_embedder.mlp.2",
    "norm_out.linear": "final_layer.adaLN_modulation.1",
    "proj_out": "final_layer.linear",
}
_IN_BLOCKS = {
    "norm1.linear": "x_block.adaLN_modulation.1",
    "norm1_context.linear": "context_block.adaLN_modulation.1",
    "attn.to_add_out": "context_block.attn.proj",
    **{f"{attention}.to_out.0": f"x_block.{attention}.proj" for attention in ("attn", "attn2")},
    **{f"{attention}.to_{of}": f"x_block.{attention}.qkv" for attention in ("attn", "attn2") for of in "qkv"},
    **{f"{attention}.norm_{of}": f"x_block.{attention}.ln_{of}" for attention in ("attn", "attn2") for of in "qk"},
    **{f"attn.add_{of}_proj": "context_block.attn.qkv" for of in "qkv"},
    **{f"attn.norm_added_{of}": f"context_block.attn.ln_{of}" for of in "qk"},
    **{f"{ff}.net.0.proj": f"{block}.mlp.fc1" for ff, block in (("ff", "x_block"), ("ff_context", "context_block"))},
    **{f"{ff}.net.2": f"{block}.mlp.fc2" for ff, block in (("ff", "x_block"), ("ff_context", "context_block"))},
}


def transformer_to_single_file(weights: Weights) -> Weights:
    last_block = max(int(name.split(".")[1]) for name in weights if name.startswith("transformer_blocks."))
    pieces: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
    for name, tensor in weights.items():
        module, _, leaf = name.rpartition(".")
        if module in _swapped_modules(last_block):
            tensor = torch.cat(tensor.chunk(2)[::-1])
        if block := re.fullmatch(r"transformer_blocks\.(\d+)\.(.+)", module):
            target = f"joint_blocks.{block[1]}.{_IN_BLOCKS[block[2]]}.{leaf}"
        else:
            target = _OUTSIDE_BLOCKS.get(name) or f"{_OUTSIDE_BLOCKS.get(module, module)}.{leaf}"
        pieces[DENOISER_PREFIX + target][module.removesuffix("_proj")[-1]] = tensor
    return {
        name: torch.cat([parts[of] for of in "qkv"]) if len(parts) > 1 else next(iter(parts.values()))
        for name, parts in pieces.items()
    }


def lora_to_diffusers(transformer: Any, layer: str, change: Change) -> Changes:
    """A LoRA's change to a single file's layer, as changes to diffusers' layers. Empty if there is no such layer."""
    names, prefix, layer = _OUTSIDE_BLOCKS, "", flat(layer)
    if block := re.fullmatch(r"joint_blocks_(\d+)_(.+)", layer):
        names, prefix, layer = _IN_BLOCKS, f"transformer_blocks.{block[1]}.", block[2]
    modules, up = [prefix + ours for ours, theirs in names.items() if flat(theirs) == layer], change.up
    if set(modules) & _swapped_modules(transformer.config.num_layers - 1):
        up = torch.cat(up.chunk(2)[::-1])
    parts = up.chunk(max(1, len(modules)))  # q, k and v
    return {module: Change(change.down, part) for module, part in zip(modules, parts, strict=False)}


def _swapped_modules(last_block: int) -> set[str]:
    """Those that give a scale and a shift in diffusers, and a shift and a scale in a single file."""
    return {"norm_out.linear", f"transformer_blocks.{last_block}.norm1_context.linear"}


def convert_part(single_file: Path, part: str, config_file: Path, destination: Path) -> None:
    config = json.loads(config_file.read_bytes())
    if part == "transformer":
        weights = read_weights(single_file, lambda name: not name.startswith(tuple(SINGLE_FILE_PREFIXES.values())))
    else:
        weights = read_weights(single_file, lambda name: name.startswith(SINGLE_FILE_PREFIXES[part]))
    if part == "transformer":
        weights = convert_sd3_transformer_checkpoint_to_diffusers(weights)
    elif part == "vae":
        weights = convert_ldm_vae_checkpoint(weights, config)
    else:
        prefix = SINGLE_FILE_PREFIXES[part] + "transformer."
        weights = {name.removeprefix(prefix): tensor for name, tensor in weights.items() if name.startswith(prefix)}
        if part != "text_encoder_3":  # the files leave out a projection that is the identity
            weights.setdefault("text_projection.weight", torch.eye(config["projection_dim"], config["hidden_size"]))
    write_part(weights, destination)
