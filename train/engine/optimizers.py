"""The optimizer and its learning rate."""

import math
from typing import Any

import torch

from spotfit.recipe.schema import Train

# Prodigy's estimate of the rate, and what it is worked out from. It keeps these beside its settings, not in its state.
_ESTIMATES = ("d", "d_max", "d_numerator", "k")


def make_optimizer(train: Train, parameters: list[torch.nn.Parameter]) -> torch.optim.Optimizer:
    if train.optimizer == "adamw8bit":
        from bitsandbytes.optim import AdamW8bit

        return AdamW8bit(parameters, lr=train.lr, weight_decay=train.weight_decay)
    if train.optimizer == "adafactor":
        # torch's own scales each step by the parameter's size, which leaves an adapter that starts at zero there.
        from transformers.optimization import Adafactor

        return Adafactor(
            parameters, train.lr, weight_decay=train.weight_decay, scale_parameter=False, relative_step=False
        )
    if train.optimizer == "prodigy":
        from prodigyopt import Prodigy

        group = {"params": parameters, "weight_decay": train.weight_decay}  # given as an argument, it is printed
        # As in diffusers' examples. Without the safeguard, the small steps of a warm-up inflate its estimate.
        return Prodigy([group], train.lr, decouple=True, use_bias_correction=True, safeguard_warmup=True)
    return torch.optim.AdamW(parameters, lr=train.lr, weight_decay=train.weight_decay, fused=True)


def rate_estimates(optimizer: torch.optim.Optimizer) -> dict[str, Any]:
    """What an optimizer that finds its own rate has found so far. Empty for any other."""
    return {name: value for name, value in optimizer.param_groups[0].items() if name in _ESTIMATES}


def real_rate(optimizer: torch.optim.Optimizer, scheduled: float) -> float:
    """The rate that the optimizer's next step uses, if it is given the scheduled one."""
    return scheduled * rate_estimates(optimizer).get("d", 1)


def learning_rate(train: Train, step: int, schedule_steps: int, frozen_warmup: int | None = None) -> float:
    """The rate of a step, counted from 1. It has no state, so neither a resume nor more processes can shift it."""
    warmup = frozen_warmup or train.warmup_in(schedule_steps)
    if step <= warmup:
        return train.lr * step / warmup
    span = max(1, schedule_steps - warmup)
    done = min(step - warmup - 1, span - 1) / span
    return train.lr * {"constant": 1, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}[train.schedule]
