"""Activation checkpointing for a model's first blocks only.

The backward pass reaches those last, when the others have freed their activations. It changes no result.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

from spotfit.specs.fit_policy import Fit, recomputed_blocks


def recompute_in_diffusers(model: Any, blocks: Sequence[torch.nn.Module], fit: Fit) -> None:
    chosen = set(blocks[: recomputed_blocks(fit.checkpointing, len(blocks))])

    def through(block: torch.nn.Module, *inputs: Any) -> Any:
        return checkpoint(block, *inputs, use_reentrant=False) if block in chosen else block(*inputs)

    if chosen:
        model.enable_gradient_checkpointing(through)
    elif model.gradient_checkpointing:
        model.disable_gradient_checkpointing()


def recompute_in_transformers(model: Any, blocks: Sequence[Any], fit: Fit) -> None:
    """A model whose blocks have no switch of their own recomputes all of them, from the first request on."""
    if fit.checkpointing and model.supports_gradient_checkpointing and not hasattr(model, "_has_recomputed"):
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # transformers 5.17 lacks the new name
            model.gradient_checkpointing_enable({"use_reentrant": False})
        model._has_recomputed = True
    if hasattr(model, "_has_recomputed"):
        for number, block in enumerate(blocks):
            block.gradient_checkpointing = number < recomputed_blocks(fit.checkpointing, len(blocks))
