"""Precision and kernels, chosen from a description of the device."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from spotfit.errors import SpotfitError
from spotfit.gpus import Gpu
from spotfit.recipe.schema import Precision, Train

AMPERE = (8, 0)
VOLTA = (7, 0)


@dataclass(frozen=True)
class Choices:
    """The precision and the kernels of a run, and why it has that precision."""

    precision: Precision
    attention: Literal["flash", "memory-efficient", "cpu"]
    tf32: bool
    why: str
    cudnn_attention: bool = False
    """Whether torch may take cuDNN's attention in place of flash attention."""

    def __str__(self) -> str:
        text = f"{self.precision} ({self.why}), {self.attention} attention"
        return f"{text}, TF32" if self.tf32 else text


def choose(train: Train, gpus: Sequence[Gpu], reads_text: bool = False) -> Choices:
    """The best choices that every one of the GPUs supports, unless the recipe names a precision."""
    asked = None if train.precision == "auto" else train.precision
    if not gpus:
        return Choices(asked or "fp32", "cpu", False, "as train.precision asks" if asked else "this is a CPU")
    # By capability: torch.cuda.is_bf16_supported() is also true on a T4, which emulates it slowly.
    oldest = min(gpus, key=lambda gpu: gpu.capability)
    is_modern = oldest.capability >= AMPERE
    if asked == "bf16" and not is_modern:
        raise SpotfitError(f"train.precision is bf16, but the {oldest.name} has no bf16.\nSet it to auto or fp16.")
    best, has = _best_precision(oldest)
    why = "as train.precision asks" if asked else f"capability {oldest.capability[0]}.{oldest.capability[1]} {has}"
    precision = asked or best
    if not is_modern or precision == "fp32":
        return Choices(precision, "memory-efficient", is_modern, why)
    # cuDNN plans anew for each shape. Pictures have a few; text has another in each batch and at each new token.
    return Choices(precision, "flash", True, why, cudnn_attention=not reads_text)


def _best_precision(gpu: Gpu) -> tuple[Precision, str]:
    """The fastest precision that the GPU has, and the end of a sentence that says so."""
    if gpu.capability >= AMPERE:
        return "bf16", "has bf16"
    if gpu.capability >= VOLTA:
        return "fp16", "has no bf16, so the loss is scaled"
    return "fp32", "has no tensor cores"
