"""What each part of the first hour is given."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.steps.step_cases import case_recipe
from spotfit.gpus import Gpu
from spotfit.recipe import Recipe


@dataclass(frozen=True)
class Bench:
    """One part's machine, options and time."""

    gpu: Gpu | None
    folder: Path
    """It starts empty, and is removed when the part ends."""
    is_small: bool
    compiles: bool
    settings: Sequence[str]
    """The user's changes to every recipe."""
    deadline: float
    """By `time.monotonic`."""

    @property
    def seconds_left(self) -> float:
        return max(0, self.deadline - time.monotonic())

    def recipe(self, case: str, *settings: str) -> Recipe:
        """A step case's recipe for one process here. Its model is built at the first call."""
        machine = ["compute.processes=1", f"compute.gpu={'any' if self.gpu else 'none'}"]
        return case_recipe(case, self.folder, [*machine, *self.settings, *settings], is_small=self.is_small)
