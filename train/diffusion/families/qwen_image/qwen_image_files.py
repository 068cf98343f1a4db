"""Qwen-Image's single files, whose weights have the names that diffusers gives them."""

import json
from pathlib import Path

from diffusers import QwenImageTransformer2DModel

from train.diffusion.weight_names import named_back, read_denoiser, weights_like, write_part


def convert_part(single_file: Path, part: str, config_file: Path, destination: Path) -> None:
    like = weights_like(QwenImageTransformer2DModel, json.loads(config_file.read_bytes()))
    write_part(named_back(read_denoiser(single_file), like, names={}), destination)
