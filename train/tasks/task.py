"""What the training loop needs from a task."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import torch

from train.gpu.fitting import Fit


class Task(Protocol):
    model: torch.nn.Module
    """Its parameters that require a gradient are trained and checkpointed. They are fp32."""
    nominal_count: float
    """About what the counts of a global batch add up to. It keeps fp16 gradients in range."""

    def losses(self, samples: Sequence[Any], fit: Fit) -> Iterator[tuple[torch.Tensor, float]]:
        """For each micro-batch, its summed loss and the count that the sum is over."""

    def skips_pixels(self, picture_id: str) -> bool:
        """Called from the loader's threads."""

    def end_epoch(self) -> None: ...

    def previews(self, trial: bool = False) -> dict[str, bytes]:
        """Files by name. A trial takes as much memory as a real one, but less time."""

    def export(self, weights: dict[str, torch.Tensor], folder: Path) -> None:
        """Writes the trained part in the form that users load. It runs beside training, on a copy of the weights."""

    def frozen_files(self) -> dict[str, Path]:
        """What an export needs beside the trained part."""
