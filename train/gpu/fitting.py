"""How much of a batch goes on the device at once, and what to give up when it does not fit."""

from typing import NamedTuple

from spotfit.errors import SpotfitError
from spotfit.recipe.schema import Recipe


class Fit(NamedTuple):
    micro_batch: int
    checkpointing: bool = False
    parks_frozen: bool = False
    """The frozen parts and their cached outputs stay off the device during the backward pass."""


def first_fit(recipe: Recipe, processes: int) -> Fit:
    train = recipe.train
    share = -(-train.batch_size // processes)
    micro_batch = min(train.micro_batch, share) if isinstance(train.micro_batch, int) else share
    return Fit(micro_batch, train.activation_checkpointing is True)


def smaller_fit(fit: Fit, recipe: Recipe, processes: int) -> Fit | None:
    """None when there is nothing left to give up. Each saving frees room, so the micro-batch starts over."""
    first = first_fit(recipe, processes).micro_batch
    if recipe.train.micro_batch == "auto" and fit.micro_batch > 1:
        return fit._replace(micro_batch=(fit.micro_batch + 1) // 2)
    if recipe.train.activation_checkpointing == "auto" and not fit.checkpointing:
        return fit._replace(micro_batch=first, checkpointing=True)
    return None if fit.parks_frozen else fit._replace(micro_batch=first, parks_frozen=True)


def describe(fit: Fit) -> str:
    checkpointing = ", activation checkpointing" * fit.checkpointing
    return f"micro-batch {fit.micro_batch}{checkpointing}" + ", encoders parked between uses" * fit.parks_frozen


def nothing_fits(recipe: Recipe, what: str, trained_parameters: int | None = None) -> SpotfitError:
    train, data = recipe.train, recipe.data

    def saves(bytes_each: int) -> str:
        return f" (saves {trained_parameters * bytes_each / 1e9:.1f} GB)" if trained_parameters else ""

    options = [
        ("train.micro_batch: auto", train.micro_batch not in ("auto", 1)),
        ("train.activation_checkpointing: auto", train.activation_checkpointing is False),
        ("train.precision: auto", train.precision == "fp32"),
        (f"train.optimizer: adamw8bit{saves(6)}", train.optimizer == "adamw" and train.method == "full"),
        (f"train.optimizer: adafactor{saves(8)}", train.optimizer == "adamw" and train.method == "full"),
        ("train.method: lora", train.method == "full"),
        ("sd3.t5: false", recipe.task == "sd3" and recipe.sd3.t5),
        (f"data.resolution: {data.resolution * 3 // 64 * 16}", recipe.task == "sd3" and data.resolution > 256),
        ("a GPU with more memory", True),
    ]
    listed = "".join(f"\n  {option}" for option, applies in options if applies)
    return SpotfitError(f"Out of memory {what}. These would need less:{listed}")
