"""The steps that are compared: shipped recipes, with all that the trainer would choose for itself pinned."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.real_size import real_size_recipe
from spotfit.errors import SpotfitError
from spotfit.recipe import Recipe
from spotfit.specs.families.sd3_spec import MEDIUM_3_5

SMALL_SETTINGS = (
    "data.resolution=64",
    "data.max_length=32",
    "sd3.t5_length=8",
    "train.batch_size=4",
    "train.micro_batch=2",
)


class StepCase(NamedTuple):
    """A shipped recipe, and how both sides pass its batch through the model."""

    recipe: str
    micro_batch: int
    checkpointing: bool = False
    settings: tuple[str, ...] = ()


CASES = {
    "sd3-lora": StepCase("sd3-lora", 4),
    "sd3.5-lora": StepCase("sd3-lora", 4, settings=(f"model={MEDIUM_3_5}",)),
    "sd3-full": StepCase("sd3-full", 4),
    "flux2-klein-lora": StepCase("flux2-klein-lora", 1),
    "sdxl-lora": StepCase("sdxl-lora", 2),
    "lm-7b-lora": StepCase("lm-7b-lora", 16, checkpointing=True, settings=("data.max_length=512",)),
    "lm-125m": StepCase("lm-125m", 32, settings=("data.max_length=300",)),
}


def case_recipe(
    name: str, folder: Path, changes: Sequence[str] = (), *, is_hollow: bool = False, is_small: bool = False
) -> Recipe:
    """The case's recipe, with its model and data written into `folder`. `changes` are settings, which win."""
    case = CASES[name]
    settings = [
        *case.settings,
        f"train.micro_batch={case.micro_batch}",
        f"train.activation_checkpointing={case.checkpointing}",
        *(SMALL_SETTINGS if is_small else ()),
        *changes,
    ]
    return real_size_recipe(case.recipe, folder / "models", folder, is_hollow, settings, is_small=is_small)


def check_comparable(recipe: Recipe) -> None:
    """Refuses settings that a peer could not follow."""
    train = recipe.train
    if train.micro_batch == "auto" or train.batch_size % train.micro_batch:
        raise SpotfitError(
            f"train.micro_batch is {train.micro_batch}, but both sides must take equal passes.\n"
            f"Set it to a number that divides the batch of {train.batch_size}."
        )
    if train.activation_checkpointing == "auto":
        raise SpotfitError("train.activation_checkpointing is auto, which a peer lacks.\nSet it to true or false.")
    if train.optimizer != "adamw" or train.lora.quantize:
        raise SpotfitError("The peers use AdamW, and no 4 bits.\nLeave out train.optimizer and train.lora.quantize.")
    if train.ema:
        raise SpotfitError("The peers keep no average of the weights.\nLeave out train.ema.")


def batch_text(recipe: Recipe) -> str:
    """A recipe's batch, as in `16 × 512 tokens, 4 at once`."""
    data, train = recipe.data, recipe.train
    sample = f"{data.max_length} tokens" if recipe.reads_text else f"{data.resolution}² pixels"
    parts = [f"{train.batch_size} × {sample}"]
    if train.micro_batch != train.batch_size:
        parts.append(f"{train.micro_batch} at once")
    if train.activation_checkpointing:
        parts.append("checkpointing")
    return ", ".join(parts)
