"""The processes of a run, and what they exchange."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from accelerate import PartialState

from spotfit.errors import SpotfitError

# A rank may wait this long for another that is downloading. A dead one is noticed at once, by the launcher.
COLLECTIVE_TIMEOUT = timedelta(hours=3)
ELEMENTS_AT_ONCE = 1 << 28


class Ranks:
    def __init__(self, expected: int, on_gpu: bool) -> None:
        state = PartialState(cpu=not on_gpu, timeout=COLLECTIVE_TIMEOUT)
        self.rank: int = state.process_index
        self.count: int = state.num_processes
        self.is_first = self.rank == 0
        self.device = torch.device("cuda", state.local_process_index) if on_gpu else torch.device("cpu")
        if self.count != expected:
            raise SpotfitError(
                f"{expected} processes were started, but this one sees {self.count}.\nUnset any ACCELERATE_ variables."
            )

    def total(self, values: Sequence[float]) -> list[float]:
        return self._reduced(values, dist.ReduceOp.SUM)

    def most(self, value: float) -> float:
        return self._reduced([value], dist.ReduceOp.MAX)[0]

    def all_agree(self, is_so: bool) -> bool:
        return not self.most(not is_so)

    def _reduced(self, values: Sequence[float], how: Any) -> list[float]:
        if self.count == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64, device=self.device)
        dist.all_reduce(tensor, how)
        return tensor.tolist()

    def add_up(self, gradients: torch.Tensor) -> None:
        for part in gradients.split(ELEMENTS_AT_ONCE) if self.count > 1 else ():
            dist.all_reduce(part)

    def side_channel(self) -> Callable[[Any], list[Any]]:
        """Lets a background thread of each process hear from all, while training uses the main group."""
        group = dist.new_group(backend="gloo", timeout=COLLECTIVE_TIMEOUT)

        def exchange(own: Any) -> list[Any]:
            dist.all_gather_object(heard := [None] * self.count, own, group)
            return heard

        return exchange
