"""Between diffusers' names for FLUX.1's weights and those of Black Forest Labs' and ComfyUI's single files."""

import json
from pathlib import Path
from typing import Any

from diffusers import FluxTransformer2DModel

from spotfit.specs.families.flux1_spec import SINGLE_FILE_PREFIXES
from train.diffusion.families.flux_names import SWAPPED, flux_names
from train.diffusion.weight_names import named_back, read_denoiser, read_under, renamed, weights_like, write_part
from train.models.caches import Tensors

_NAMES = flux_names(
    outside={
        "time_text_embed.text_embedder.linear_1": "vector_in.in_layer",
        "time_text_embed.text_embedder.linear_2": "vector_in.out_layer",
        "time_text_embed.guidance_embedder.linear_1": "guidance_in.in_layer",
        "time_text_embed.guidance_embedder.linear_2": "guidance_in.out_layer",
    },
    double={
        "norm1.linear": "img_mod.lin",
        "norm1_context.linear": "txt_mod.lin",
        "ff.net.0.proj": "img_mlp.0",
        "ff.net.2": "img_mlp.2",
        "ff_context.net.0.proj": "txt_mlp.0",
        "ff_context.net.2": "txt_mlp.2",
    },
    single={
        **dict.fromkeys(["attn.to_q", "attn.to_k", "attn.to_v", "proj_mlp"], "linear1"),
        "proj_out": "linear2",
        "norm.linear": "modulation.lin",
    },
)


def to_single_file(weights: Tensors) -> Tensors:
    return renamed(weights, _NAMES, SWAPPED)


def convert_part(single_file: Path, part: str, config_file: Path, destination: Path) -> None:
    from diffusers.loaders.single_file_utils import convert_ldm_vae_checkpoint

    config = json.loads(config_file.read_bytes())
    if part == "transformer":
        weights = _transformer(read_denoiser(single_file), config)
    elif part == "vae":
        weights = convert_ldm_vae_checkpoint(read_under(single_file, SINGLE_FILE_PREFIXES[part]), config)
    else:
        weights = read_under(single_file, SINGLE_FILE_PREFIXES[part] + "transformer.")
        weights.pop("text_projection.weight", None)  # the pipeline's CLIP has none
    write_part(weights, destination)


def _transformer(weights: Tensors, config: dict[str, Any]) -> Tensors:
    """diffusers' own converter takes only the official models' width."""
    like = weights_like(FluxTransformer2DModel, config)
    # ComfyUI saves the heads' norms under torch's usual name.
    weights = {name.replace("_norm.weight", "_norm.scale"): tensor for name, tensor in weights.items()}
    return named_back(weights, like, _NAMES, SWAPPED)
