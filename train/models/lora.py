"""Adds LoRA to a model's layers, through peft."""

from collections.abc import Sequence
from typing import Any

import torch

from spotfit.errors import SpotfitError, did_you_mean
from spotfit.recipe.schema import Lora
from spotfit.specs.text_targets import is_named, is_named_any


def targeted_layers(lora: Lora, layers: Sequence[str], usual: Sequence[str]) -> list[str]:
    """`layers` names all linear layers, and `usual` the endings that `targets: auto` means."""
    targets = usual
    if lora.targets != "auto":
        targets = lora.targets
        _check_targets(targets, layers, usual)
    return [name for name in layers if is_named(name, targets)]


def wrap_layers(model: Any, lora: Lora, chosen: list[str] | str, **settings: Any) -> Any:
    """Adds LoRA to the layers, chosen by names or a pattern, and returns peft's config. The caller fills it."""
    from peft import LoraConfig, inject_adapter_in_model

    config = LoraConfig(
        r=lora.rank, lora_alpha=lora.alpha, lora_dropout=lora.dropout, target_modules=chosen, **settings
    )
    inject_adapter_in_model(config, model)
    return config


def _check_targets(targets: Sequence[str], layers: Sequence[str], usual: Sequence[str]) -> None:
    for target in targets:
        if not is_named_any(layers, [target]):
            hint = did_you_mean(target, [*usual, *(name.split(".", 2)[-1] for name in layers)])
            raise SpotfitError(
                f"train.lora.targets: the model has no layer {target}.{hint}\nSet it to auto, or name linear layers."
            )


def continue_lora(trained: dict[str, torch.nn.Parameter], earlier: dict[str, torch.Tensor]) -> None:
    """Starts the trained weights from an earlier adapter's."""
    if {name: each.shape for name, each in trained.items()} != {name: each.shape for name, each in earlier.items()}:
        raise SpotfitError(
            "model: the earlier run's adapter has another rank or other targets than train.lora.\n"
            "Copy train.lora from that run's recipe.yaml, or set train.method to full."
        )
    for name, parameter in trained.items():
        parameter.data = earlier[name].float()
