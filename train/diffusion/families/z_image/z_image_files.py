"""Between diffusers' names for Z-Image's weights and those of ComfyUI's single files."""

from pathlib import Path

from train.diffusion.weight_names import read_denoiser, renamed, write_part
from train.models.caches import Tensors

_NAMES = {
    r"all_(x_embedder|final_layer).2-1": r"\1",
    **{rf"(.+attention).to_{of}": r"\1.qkv" for of in "qkv"},
    r"(.+attention).norm_([qk])": r"\1.\2_norm",
    r"(.+attention).to_out.0": r"\1.out",
}


def to_single_file(weights: Tensors) -> Tensors:
    return renamed(weights, _NAMES)


def convert_part(single_file: Path, part: str, config_file: Path, destination: Path) -> None:
    from diffusers.loaders.single_file_utils import convert_z_image_transformer_checkpoint_to_diffusers

    weights = read_denoiser(single_file)
    has_diffusers_names = "all_x_embedder.2-1.weight" in weights
    write_part(
        weights if has_diffusers_names else convert_z_image_transformer_checkpoint_to_diffusers(weights), destination
    )
