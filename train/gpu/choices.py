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
    precision: Precision
    attention: Literal["flash", "memory-efficient", "cpu"]
    tf32: bool
    why: str

    def __str__(self) -> str:
        text = f"{self.precision} ({self.why}), {self.attention} attention"
        return f"{text}, TF32" if self.tf32 else text


def choose(train: Train, gpus: Sequence[Gpu]) -> Choices:
    asked = None if train.precision == "auto" else train.precision
    if not gpus:
        return Choices(asked or "fp32", "cpu", False, "as train.precision asks" if asked else "this is a CPU")
    # By capability: torch.cuda.is_bf16_supported() is also true on a T4, which emulates it slowly.
    oldest = min(gpus, key=lambda gpu: gpu.capability)
    is_modern = oldest.capability >= AMPERE
    if asked == "bf16" and not is_modern:
        raise SpotfitError(f"train.precision is bf16, but the {oldest.name} has no bf16.\nSet it to auto or fp16.")
    best: Precision = "bf16" if is_modern else "fp16" if oldest.capability >= VOLTA else "fp32"
    has = {"bf16": "has bf16", "fp16": "has no bf16, so the loss is scaled", "fp32": "has no tensor cores"}[best]
    why = "as train.precision asks" if asked else f"capability {oldest.capability[0]}.{oldest.capability[1]} {has}"
    precision = asked or best
    return Choices(precision, "flash" if is_modern and precision != "fp32" else "memory-efficient", is_modern, why)
