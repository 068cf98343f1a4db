"""Times one side's steps on this machine's first GPU, or on its CPU. `measure_apart` starts it."""

import math
import re
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import torch

from benchmarks.steps.apart import answer
from benchmarks.steps.sides import Side
from spotfit.gpus import find_gpus
from spotfit.recipe import Recipe

WARM_UP_STEPS = 2  # after the first, which also encodes and compiles
FEWEST_STEPS, MOST_STEPS, ENOUGH_SECONDS = 3, 20, 8


class Timing(NamedTuple):
    """What a side's steps took. On a CPU, both peaks are those of the whole process's resident memory."""

    first_seconds: float
    seconds: list[float]
    peak_bytes: int
    """In the timed steps."""
    run_peak_bytes: int
    """From the start, with loading and encoding."""
    trained_parameters: int


def time_steps(kind: type[Side], recipe: Recipe, folder: Path) -> dict[str, Any]:
    gpus = find_gpus()[:1]
    side = kind(recipe, gpus, folder)

    def timed_step() -> float:
        started = time.perf_counter()
        loss = side.step()
        if gpus:
            torch.cuda.synchronize()
        if loss is None or not math.isfinite(loss):
            sys.exit("A loss is not finite, so this is no step worth timing.\nTry --set train.precision=fp32.")
        return time.perf_counter() - started

    first = timed_step()
    for _ in range(WARM_UP_STEPS):
        timed_step()
    early_peak = _peak_bytes(on_gpu=bool(gpus))
    if gpus:
        torch.cuda.reset_peak_memory_stats()
    seconds = [timed_step() for _ in range(FEWEST_STEPS)]
    while len(seconds) < MOST_STEPS and sum(seconds) < ENOUGH_SECONDS:
        seconds.append(timed_step())
    peak = _peak_bytes(on_gpu=bool(gpus))
    return Timing(first, seconds, peak, max(peak, early_peak), side.trained_parameters)._asdict()


def _peak_bytes(on_gpu: bool) -> int:
    if on_gpu:
        return torch.cuda.max_memory_allocated()
    # getrusage would count the peak of the process that started this one.
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kilobytes)


if __name__ == "__main__":
    answer(time_steps)
