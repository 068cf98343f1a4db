"""What every family's exported files share."""

from pathlib import Path

import torch
from safetensors.torch import save_file

from spotfit.recipe.schema import Recipe
from train.models.caches import Tensors


def comfyui_file(recipe: Recipe) -> str:
    return f"{recipe.name}-comfyui.safetensors"


def save_weights(weights: Tensors, path: Path) -> None:
    save_file(weights, path, {"format": "pt"})


def halved(weights: Tensors) -> Tensors:
    """The weights in fp16, as models are published. bf16's 8 bits of precision would round much of a fine-tune away."""
    return {name: tensor.to(torch.float16).contiguous() for name, tensor in weights.items()}
