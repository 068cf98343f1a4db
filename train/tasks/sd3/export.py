"""The trained weights, in the files that diffusers and ComfyUI load."""

import shutil
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from spotfit.inputs.models import ADAPTER_FILE
from spotfit.recipe.schema import Recipe
from train.tasks.sd3.adapter import Weights, exported_adapter

_TORCH = {"format": "pt"}


def export_adapter(weights: Weights, recipe: Recipe, folder: Path) -> None:
    adapter = exported_adapter(weights, recipe.train.lora)
    save_file(adapter, folder / ADAPTER_FILE, _TORCH)
    save_file(_halved(adapter), folder / f"{recipe.name}-comfyui.safetensors", _TORCH)


def export_transformer(weights: Weights, recipe: Recipe, pipeline: Path, keeps_fp32: bool, folder: Path) -> None:
    from train.tasks.sd3.single_file import transformer_to_single_file, vae_to_single_file

    halved = _halved(weights)
    (folder / "transformer").mkdir()
    shutil.copyfile(pipeline / "transformer/config.json", folder / "transformer/config.json")
    save_file(weights if keeps_fp32 else halved, folder / "transformer/diffusion_pytorch_model.safetensors", _TORCH)
    vae = {
        name: tensor for file in (pipeline / "vae").glob("*.safetensors") for name, tensor in load_file(file).items()
    }
    single = transformer_to_single_file(halved) | vae_to_single_file(_halved(vae))
    save_file(single, folder / f"{recipe.name}-comfyui.safetensors", _TORCH)


def _halved(weights: Weights) -> Weights:
    """fp16, as the models are published. bf16's 8 bits of precision would round much of a fine-tune away."""
    return {name: tensor.to(torch.float16).contiguous() for name, tensor in weights.items()}
