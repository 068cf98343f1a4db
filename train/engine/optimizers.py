"""The optimizer and its learning rate."""

import math

import torch

from spotfit.recipe.schema import Train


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
    return torch.optim.AdamW(parameters, lr=train.lr, weight_decay=train.weight_decay, fused=True)


def learning_rate(train: Train, step: int, schedule_steps: int) -> float:
    """The rate of a step, counted from 1. It has no state, so neither a resume nor more processes can shift it."""
    if step <= train.warmup_steps:
        return train.lr * step / train.warmup_steps
    span = max(1, schedule_steps - train.warmup_steps)
    done = min(step - train.warmup_steps - 1, span - 1) / span
    return train.lr * {"constant": 1, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}[train.schedule]
