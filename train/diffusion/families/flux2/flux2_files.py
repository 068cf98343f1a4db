"""Between diffusers' names for FLUX.2's weights and those of Black Forest Labs' single files."""

from pathlib import Path

from train.diffusion.families.flux_names import SWAPPED, flux_names
from train.diffusion.weight_names import read_denoiser, renamed, write_part
from train.models.caches import Tensors

_NAMES = flux_names(
    outside={r"(\w+_stream_modulation\w*).linear": r"\1.lin"},
    double={
        "ff.linear_in": "img_mlp.0",
        "ff.linear_out": "img_mlp.2",
        "ff_context.linear_in": "txt_mlp.0",
        "ff_context.linear_out": "txt_mlp.2",
    },
    single={"attn.to_qkv_mlp_proj": "linear1", "attn.to_out": "linear2"},
)


def to_single_file(weights: Tensors) -> Tensors:
    return renamed(weights, _NAMES, SWAPPED)


def convert_part(single_file: Path, part: str, config_file: Path, destination: Path) -> None:
    from diffusers.loaders.single_file_utils import convert_flux2_transformer_checkpoint_to_diffusers

    write_part(convert_flux2_transformer_checkpoint_to_diffusers(read_denoiser(single_file)), destination)
