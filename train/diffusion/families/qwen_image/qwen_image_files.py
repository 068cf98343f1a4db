"""Qwen-Image's single files, whose weights have the names that diffusers gives them."""

import json
from pathlib import Path

import torch
from diffusers import QwenImageTransformer2DModel

from train.diffusion.weight_names import named_back, read_denoiser, write_part


def convert_part(single_file: Path, part: str, config_file: Path, destination: Path) -> None:
    with torch.device("meta"):
        like = QwenImageTransformer2DModel.from_config(json.loads(config_file.read_bytes())).state_dict()
    write_part(named_back(read_denoiser(single_file), like, names={}), destination)
