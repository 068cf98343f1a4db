"""LoRA on the transformer: adding it, continuing an earlier one, and the file that diffusers and ComfyUI read."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from spotfit.recipe.schema import Lora
from train.tasks.lora import continue_lora, inject_lora

ATTENTION = ("to_q", "to_k", "to_v", "to_out.0", "add_q_proj", "add_k_proj", "add_v_proj", "to_add_out")
Weights = dict[str, torch.Tensor]


def add_adapter(transformer: Any, lora: Lora, earlier: Path | None) -> None:
    layers = [name for name, module in transformer.named_modules() if isinstance(module, torch.nn.Linear)]
    inject_lora(transformer, lora, layers, ATTENTION)
    trained = {name: parameter for name, parameter in transformer.named_parameters() if parameter.requires_grad}
    for name, parameter in trained.items():
        # Made afresh in fp32, so that the start does not depend on the frozen weights' precision.
        parameter.data = torch.randn(parameter.shape) / lora.rank if "lora_A" in name else torch.zeros(parameter.shape)
    if earlier:
        unfolded = {name: each.float() / _folded_scale(name, lora) for name, each in load_file(earlier).items()}
        continue_lora({_exported_name(name): each for name, each in trained.items()}, unfolded)


def _exported_name(name: str) -> str:
    return "transformer." + name.replace(".default.", ".")


def _folded_scale(name: str, lora: Lora) -> float:
    return lora.alpha / lora.rank if "lora_B" in name else 1.0


def exported_adapter(weights: Weights, lora: Lora) -> Weights:
    """ComfyUI ignores an alpha in the header, so alpha / rank is folded into the weights."""
    return {_exported_name(name): tensor * _folded_scale(name, lora) for name, tensor in weights.items()}


@torch.no_grad()
def merge_adapter(transformer: Any, file: Path) -> None:
    weights = load_file(file)
    for name in [name for name in weights if "lora_A" in name]:
        layer = transformer.get_submodule(name.removeprefix("transformer.").partition(".lora_A")[0])
        layer.weight += weights[name.replace("lora_A", "lora_B")].float() @ weights[name].float()
