"""LoRA on the transformer: adding it, continuing an earlier one, and the file that diffusers and ComfyUI read."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from spotfit.errors import SpotfitError, did_you_mean
from spotfit.recipe.schema import Lora

ATTENTION = ("to_q", "to_k", "to_v", "to_out.0", "add_q_proj", "add_k_proj", "add_v_proj", "to_add_out")
Weights = dict[str, torch.Tensor]


def add_adapter(transformer: Any, lora: Lora, earlier: Path | None) -> None:
    from peft import LoraConfig, inject_adapter_in_model

    layers = [name for name, module in transformer.named_modules() if isinstance(module, torch.nn.Linear)]
    targets = ATTENTION if lora.targets == "auto" else lora.targets
    for target in targets if lora.targets != "auto" else ():
        if not any(f".{name}".endswith(f".{target}") for name in layers):
            hint = did_you_mean(target, [*ATTENTION, *(name.split(".", 2)[-1] for name in layers)])
            raise SpotfitError(
                f"train.lora.targets: the model has no layer {target}.{hint}\nSet it to auto, or name linear layers."
            )
    chosen = [name for name in layers if f".{name}".endswith(tuple(f".{target}" for target in targets))]
    config = LoraConfig(r=lora.rank, lora_alpha=lora.alpha, lora_dropout=lora.dropout, target_modules=chosen)
    inject_adapter_in_model(config, transformer)
    trained = {name: parameter for name, parameter in transformer.named_parameters() if parameter.requires_grad}
    for name, parameter in trained.items():
        # Made afresh in fp32, so that the start does not depend on the frozen weights' precision.
        parameter.data = torch.randn(parameter.shape) / lora.rank if "lora_A" in name else torch.zeros(parameter.shape)
    if earlier:
        _continue(trained, load_file(earlier), lora)


def _exported_name(name: str) -> str:
    return "transformer." + name.replace(".default.", ".")


def _folded_scale(name: str, lora: Lora) -> float:
    return lora.alpha / lora.rank if "lora_B" in name else 1.0


def exported_adapter(weights: Weights, lora: Lora) -> Weights:
    """ComfyUI ignores an alpha in the header, so alpha / rank is folded into the weights."""
    return {_exported_name(name): tensor * _folded_scale(name, lora) for name, tensor in weights.items()}


def _continue(trained: dict[str, torch.nn.Parameter], earlier: Weights, lora: Lora) -> None:
    if {_exported_name(name): each.shape for name, each in trained.items()} != {n: t.shape for n, t in earlier.items()}:
        raise SpotfitError(
            "model: the earlier run's adapter has another rank or other targets than train.lora.\n"
            "Copy train.lora from that run's recipe.yaml, or set train.method to full."
        )
    for name, parameter in trained.items():
        parameter.data = earlier[_exported_name(name)].float() / _folded_scale(name, lora)


@torch.no_grad()
def merge_adapter(transformer: Any, file: Path) -> None:
    weights = load_file(file)
    for name in [name for name in weights if "lora_A" in name]:
        layer = transformer.get_submodule(name.removeprefix("transformer.").partition(".lora_A")[0])
        layer.weight += weights[name.replace("lora_A", "lora_B")].float() @ weights[name].float()
