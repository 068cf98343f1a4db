"""What the training loop needs from a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from spotfit.recipe.schema import Sharding
from train.data.dataset import Dataset
from train.data.loader import Loader
from train.gpu.fitting import Fit


class Task(ABC):
    model: Any
    """Its parameters that require a gradient are trained and checkpointed. They are fp32."""
    nominal_count: float
    """About what the counts of a global batch add up to. It keeps fp16 gradients in range."""
    sharding: Sharding = "none"

    @abstractmethod
    def loader(self, dataset: Dataset, rank: int, processes: int) -> Loader: ...

    @abstractmethod
    def micro_batches(self, samples: Sequence[Any], fit: Fit) -> list[list[Any]]: ...

    @abstractmethod
    def losses(self, samples: Sequence[Any], fit: Fit) -> Iterator[tuple[torch.Tensor, float]]:
        """For each micro-batch, its summed loss and the count that the sum is over."""

    def idle_loss(self) -> torch.Tensor:
        """Zero, by way of the whole model: a sharded process with no work left still has parts that others need."""
        raise NotImplementedError

    def measures(self, total: Callable[[Sequence[float]], list[float]]) -> dict[str, float]:
        """Scores beside the loss, of the validation pass that has just ended. `total` sums over the processes."""
        return {}

    def end_epoch(self) -> None:
        return None

    @abstractmethod
    def previews(self, trial: bool = False) -> dict[str, bytes]:
        """Files by name. A trial takes as much memory as a real one, but less time."""

    @abstractmethod
    def export(self, weights: dict[str, torch.Tensor], folder: Path) -> None:
        """Writes the trained part in the form that users load. It runs beside training, on a copy of the weights."""

    def finish_export(self, folder: Path) -> None:
        """Makes the last export into the run's model, once training has stopped."""
        return

    def frozen_files(self) -> dict[str, Path]:
        """What an export needs beside the trained part."""
        return {}
