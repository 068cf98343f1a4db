"""LoRA on a denoiser: adding it, continuing an earlier one, and the files that diffusers and ComfyUI read."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from spotfit.inputs.pipeline_files import ADAPTER_FILE
from spotfit.recipe.schema import Lora, Recipe
from train.diffusion.exported_files import comfyui_file, halved, save_weights
from train.models.caches import Tensors
from train.models.lora import continue_lora, inject_lora


def add_adapter(denoiser: Any, part: str, lora: Lora, usual_targets: Sequence[str], earlier: Path | None) -> None:
    """Adds LoRA, new or from an earlier file. `part` is the denoiser's name in its pipeline, and in such files."""
    layers = [name for name, module in denoiser.named_modules() if isinstance(module, torch.nn.Linear)]
    inject_lora(denoiser, lora, layers, usual_targets)
    trained = {name: parameter for name, parameter in denoiser.named_parameters() if parameter.requires_grad}
    for name, parameter in trained.items():
        # Made afresh in fp32, so that the start does not depend on the frozen weights' precision.
        parameter.data = torch.randn(parameter.shape) / lora.rank if "lora_A" in name else torch.zeros(parameter.shape)
    if earlier:
        unfolded = {name: each.float() / _folded_scale(name, lora) for name, each in load_file(earlier).items()}
        continue_lora({_exported_name(part, name): each for name, each in trained.items()}, unfolded)


def _exported_name(part: str, name: str) -> str:
    return f"{part}." + name.replace(".default.", ".")


def _folded_scale(name: str, lora: Lora) -> float:
    return lora.alpha / lora.rank if "lora_B" in name else 1.0


def export_adapter(weights: Tensors, part: str, recipe: Recipe, folder: Path) -> None:
    """Writes both files. ComfyUI ignores an alpha in the header, so alpha / rank is folded into the weights."""
    lora = recipe.train.lora
    adapter = {_exported_name(part, name): tensor * _folded_scale(name, lora) for name, tensor in weights.items()}
    save_weights(adapter, folder / ADAPTER_FILE)
    save_weights(halved(adapter), folder / comfyui_file(recipe))


@torch.no_grad()
def merge_adapter(denoiser: Any, part: str, file: Path) -> None:
    weights = load_file(file)
    for name in [name for name in weights if "lora_A" in name]:
        layer = denoiser.get_submodule(name.removeprefix(f"{part}.").partition(".lora_A")[0])
        layer.weight += weights[name.replace("lora_A", "lora_B")].float() @ weights[name].float()
