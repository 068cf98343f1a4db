"""The processes of a run, joined by an `Accelerator`, and what they exchange."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from accelerate import Accelerator
from accelerate.utils import (
    AutocastKwargs,
    DistributedDataParallelKwargs,
    GradScalerKwargs,
    InitProcessGroupKwargs,
    gather_object,
)

from spotfit.errors import SpotfitError
from spotfit.recipe.schema import Precision
from train.engine.connections import connect_replicas

# A rank may wait this long for another that is downloading. A dead one is noticed at once, by the launcher.
COLLECTIVE_TIMEOUT = timedelta(hours=3)


def make_accelerator(precision: Precision, on_gpu: bool, trackers: Sequence[Any] = ()) -> Accelerator:
    """Joins the run's other processes. There can be only one precision in a process."""
    return Accelerator(
        cpu=not on_gpu,
        mixed_precision="no" if precision == "fp32" else precision,
        log_with=list(trackers) or None,
        kwargs_handlers=[
            InitProcessGroupKwargs(timeout=COLLECTIVE_TIMEOUT),
            # Tasks ask for autocast around their model alone: frozen encoders choose their own precision.
            AutocastKwargs(enabled=False),
            # Its scaler drops a batch that overflows. `LossScale` repeats it.
            GradScalerKwargs(enabled=False),
            # Some weights, such as experts, are not reached in every step. Searching for them also keeps DDP from
            # regrouping its buckets after a start's first step, which would change the sums of a resumed run.
            DistributedDataParallelKwargs(find_unused_parameters=True, gradient_as_bucket_view=True),
        ],
    )


class Ranks:
    """This process's place among the others. Every process must make each exchange, in the same order."""

    def __init__(self, accelerator: Accelerator, expected: int = 1) -> None:
        self.accelerator, self.device = accelerator, accelerator.device
        self.rank: int = accelerator.process_index
        self.count: int = accelerator.num_processes
        self.is_first: bool = accelerator.is_main_process
        if self.count != expected:
            raise SpotfitError(
                f"{expected} processes were started, but this one sees {self.count}.\nUnset any ACCELERATE_ variables."
            )
        if self.count > 1:
            connect_replicas(self.device)

    def total(self, values: Sequence[float]) -> list[float]:
        return self._reduced(values, "sum")

    def most(self, value: float) -> float:
        return self._reduced([value], "max")[0]

    def all_agree(self, is_so: bool) -> bool:
        return not self.most(not is_so)

    def _reduced(self, values: Sequence[float], how: str) -> list[float]:
        if self.count == 1:  # a GPU would have to finish its queue first
            return list(values)
        return self.accelerator.reduce(torch.tensor(values, dtype=torch.float64, device=self.device), how).tolist()

    def joined(self, own: list[Any]) -> list[Any]:
        """Every process's list, end to end."""
        return gather_object(own)

    def side_channel(self) -> Callable[[Any], list[Any]]:
        """An exchange for background threads, which training's own cannot cross. accelerate has only one group."""
        group = dist.new_group(backend="gloo", timeout=COLLECTIVE_TIMEOUT)

        def exchange(own: Any) -> list[Any]:
            heard = [None] * self.count
            dist.all_gather_object(heard, own, group)
            return heard

        return exchange
