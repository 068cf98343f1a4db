"""Between diffusers' names for FLUX.2's weights and those of Black Forest Labs' single files."""

from pathlib import Path

from train.diffusion.weight_names import read_denoiser, renamed, write_part
from train.models.caches import Tensors

_IN_DOUBLE_BLOCKS = {
    **{f"attn.to_{of}": "img_attn.qkv" for of in "qkv"},
    **{f"attn.add_{of}_proj": "txt_attn.qkv" for of in "qkv"},
    "attn.norm_q.weight": "img_attn.norm.query_norm.scale",
    "attn.norm_k.weight": "img_attn.norm.key_norm.scale",
    "attn.norm_added_q.weight": "txt_attn.norm.query_norm.scale",
    "attn.norm_added_k.weight": "txt_attn.norm.key_norm.scale",
    "attn.to_out.0": "img_attn.proj",
    "attn.to_add_out": "txt_attn.proj",
    "ff.linear_in": "img_mlp.0",
    "ff.linear_out": "img_mlp.2",
    "ff_context.linear_in": "txt_mlp.0",
    "ff_context.linear_out": "txt_mlp.2",
}
_IN_SINGLE_BLOCKS = {
    "attn.to_qkv_mlp_proj": "linear1",
    "attn.to_out": "linear2",
    "attn.norm_q.weight": "norm.query_norm.scale",
    "attn.norm_k.weight": "norm.key_norm.scale",
}
_NAMES = {
    "x_embedder": "img_in",
    "context_embedder": "txt_in",
    "time_guidance_embed.timestep_embedder.linear_1": "time_in.in_layer",
    "time_guidance_embed.timestep_embedder.linear_2": "time_in.out_layer",
    r"(\w+_stream_modulation\w*).linear": r"\1.lin",
    "norm_out.linear": "final_layer.adaLN_modulation.1",
    "proj_out": "final_layer.linear",
    **{rf"transformer_blocks.(\d+).{old}": rf"double_blocks.\1.{new}" for old, new in _IN_DOUBLE_BLOCKS.items()},
    **{rf"single_transformer_blocks.(\d+).{old}": rf"single_blocks.\1.{new}" for old, new in _IN_SINGLE_BLOCKS.items()},
}


def to_single_file(weights: Tensors) -> Tensors:
    return renamed(weights, _NAMES, swapped=["norm_out.linear"])


def convert_part(single_file: Path, part: str, config_file: Path, destination: Path) -> None:
    from diffusers.loaders.single_file_utils import convert_flux2_transformer_checkpoint_to_diffusers

    write_part(convert_flux2_transformer_checkpoint_to_diffusers(read_denoiser(single_file)), destination)
