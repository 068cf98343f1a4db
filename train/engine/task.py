"""What the training loop needs from a task. The task's spec names its subclass."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from spotfit.recipe.schema import Data, Sharding
from spotfit.specs.fit_policy import Fit
from train.data.batch_loader import Batch, SampleReader
from train.engine.ranks import Ranks
from train.gpu.device import Device
from train.session import Session


class Loss(NamedTuple):
    """One micro-batch's loss. A step divides the sum of its totals by the sum of its counts."""

    total: torch.Tensor
    count: float  # type: ignore[assignment]  # it hides the tuple's method
    """What the total is a sum over, such as pictures or target tokens."""
    metrics: Mapping[str, float | torch.Tensor] = {}
    """Figures for metrics.jsonl, each summed over the step. `Task.metric_names` lists them. A detached tensor is read
    only when the step ends, so the GPU need not wait."""


class Task(ABC):
    """A model, its loss, and the files that it is exported as."""

    model: Any
    """Its parameters that require a gradient are trained and checkpointed. They are fp32."""
    nominal_count: float
    """About what the counts of a global batch add up to. It keeps fp16 gradients in range."""
    blocks: Sequence[torch.nn.Module] = ()
    """The model's repeated layers, which are compiled one by one."""
    sharding: Sharding = "none"
    metric_names: tuple[str, ...] = ()
    mean_metrics: tuple[str, ...] = ()
    """Those of `metric_names` that are divided by the step's count, as the loss is."""
    previews_untrained = False
    """Whether a new run also has previews at step 0, to compare the later ones with."""

    @abstractmethod
    def __init__(self, session: Session, device: Device, ranks: Ranks) -> None:
        """Loads the model, and calls `put_on_device` with it."""

    @abstractmethod
    def sample_reader(self, data: Data) -> SampleReader:
        """What the loader's threads call for each sample."""

    @abstractmethod
    def micro_batches(self, samples: Sequence[Any], fit: Fit) -> list[list[Any]]:
        """The samples, split into the groups that pass through the model at once."""

    @abstractmethod
    def losses(self, samples: Sequence[Any], fit: Fit) -> Iterator[Loss]:
        """One for each of `micro_batches`. Its backward pass runs before the next is asked for."""

    def tokens_in(self, samples: Sequence[Any]) -> int | None:
        """The tokens of one micro-batch, if `micro_batches` keeps to `Fit.tokens`. None if only samples count."""
        return None

    def look_ahead(self, batch: Batch) -> None:
        """Called before each step, for work that is cheaper when it is done for the coming batches too."""
        return

    def idle_loss(self) -> torch.Tensor:
        """Zero, for a process with no work left. A task that can be sharded must reach it through the whole model."""
        return next(each for each in self.model.parameters() if each.requires_grad).sum() * 0

    def measures(self, total: Callable[[Sequence[float]], list[float]]) -> dict[str, float]:
        """Scores beside the loss, of the validation pass that has just ended. `total` sums over the processes."""
        return {}

    def end_epoch(self) -> None:
        return None

    def previews(self, trial: bool = False) -> dict[str, bytes]:
        """Files that show what the model has learnt, by name. A trial takes as much memory, but less time."""
        return {}

    @abstractmethod
    def export(self, weights: dict[str, torch.Tensor], folder: Path) -> None:
        """Writes the trained part in the form that users load. It runs beside training, on a copy of the weights."""

    def label_export(self, folder: Path, step: int) -> None:
        """Has the files that `export` has just written say what they are."""
        return

    def finish_export(self, folder: Path) -> None:
        """Makes the last export into the run's model, once training has stopped."""
        return

    def frozen_files(self) -> dict[str, Path]:
        """What an export needs beside the trained part."""
        return {}
