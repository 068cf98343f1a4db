"""Counts what one side's step asks of an H100 that holds no data. `measure_apart` starts it."""

import contextlib
from collections import defaultdict
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.steps.apart import answer
from benchmarks.steps.sides import Side
from spotfit.planning.cards import CARDS
from spotfit.recipe import Recipe
from tests.support.dataless_gpu.backend import restart_with_backend

CARD = CARDS["H100"]


class Estimate(NamedTuple):
    """A second step's figures, when the encodings are cached and the optimizer has its state."""

    peak_bytes: int
    moved_bytes: int
    kernels: int
    seconds: float
    """The roofline: each kernel's arithmetic or its bytes, whichever takes longer."""
    light_seconds: float
    """Of casts and elementwise kernels."""
    seconds_by_kernel: dict[str, float]
    trained_parameters: int


def meter_step(kind: type[Side], recipe: Recipe, folder: Path) -> dict[str, Any]:
    import torch  # only once the backend is loaded

    from tests.support.dataless_gpu.machine import described, plug_in

    # peft and diffusers import it, and if it then saw a GPU, it would need torch's CUDA build.
    with contextlib.suppress(ModuleNotFoundError):
        import_module("bitsandbytes")
    meter = plug_in(CARD)
    side = kind(recipe, described(CARD), folder)
    side.step()
    meter.reset()
    torch.cuda.reset_peak_memory_stats()
    side.step()
    by_kernel: dict[str, float] = defaultdict(float)
    for kernel, count in meter.launched.items():
        by_kernel[f"{kernel.name.removeprefix('aten.')} ({kernel.dtype})"] += count * kernel.seconds
    return Estimate(
        peak_bytes=torch.cuda.max_memory_allocated(),
        moved_bytes=meter.total("moved"),
        kernels=meter.kernels,
        seconds=meter.total("seconds"),
        light_seconds=meter.total("seconds", "cast", "elementwise"),
        seconds_by_kernel=by_kernel,
        trained_parameters=side.trained_parameters,
    )._asdict()


if __name__ == "__main__":
    restart_with_backend()
    answer(meter_step)
