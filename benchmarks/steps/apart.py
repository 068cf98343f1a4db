"""Takes a measurement in a process of its own, so that no crash, hang or full GPU hides another."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks.steps.sides import Side, side_named
from spotfit.paths import BUNDLE
from spotfit.recipe import Recipe

SHOWN_LINES = 25
OUT_OF_MEMORY = "out of memory"


class Fault(NamedTuple):
    """Why there is no result, in a few words, and all that the process printed."""

    reason: str
    log: str = ""

    def __str__(self) -> str:
        return "\n    ".join([self.reason, *self.log.splitlines()[-SHOWN_LINES:]])


def run_apart(arguments: Sequence[str | Path], seconds: float | None, variables: Mapping[str, str] = {}) -> str | Fault:
    """Runs this Python with the arguments, in the checkout and offline, and returns what it printed."""
    command = [sys.executable, *map(str, arguments)]
    environment = {**os.environ, "HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1", **variables}
    # Tests start processes in folders of their own, and Spotfit may not be installed.
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    environment["PYTHONPATH"] = os.pathsep.join([str(BUNDLE), *map(os.path.abspath, inherited)])
    # A file, since a pipe would stay open for as long as any grandchild lives.
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(command, cwd=BUNDLE, env=environment, stdout=log, stderr=log)
        try:
            status = process.wait(seconds)
            reason = _reason(status)
        except subprocess.TimeoutExpired:
            reason = "out of time; --minutes gives a part more"
        finally:
            _kill_family(process)
        log.seek(0)
        return Fault(reason, log.read()) if reason else log.read()


def _reason(status: int) -> str | None:
    if status < 0:
        return f"killed by signal {-status}"
    return f"failed with status {status}" if status else None


def _kill_family(process: subprocess.Popen[bytes]) -> None:
    """Ends a process that still runs, and its descendants, which could hold the GPU."""
    if process.poll() is not None:
        return
    for each in (*psutil.Process(process.pid).children(recursive=True), psutil.Process(process.pid)):
        with contextlib.suppress(psutil.NoSuchProcess):
            each.kill()
    process.wait()


def measure_apart(
    module: str, side: str, recipe: Recipe, parameters: int | None, seconds: float | None = None
) -> dict[str, Any] | Fault:
    """The figures of one side, from a module whose `main` calls `answer`.

    `parameters` is how many the other side has trained, if it has. With another number the steps would not compare.
    """
    scratch = Path(str(recipe.compute.scratch))
    scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        Path(folder, "recipe.json").write_text(recipe.model_dump_json())
        # No side may find code that another has compiled.
        caches = {"TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor", "TRITON_CACHE_DIR": f"{folder}/triton"}
        if isinstance(printed := run_apart(["-m", module, side, folder], seconds, caches), Fault):
            return printed
        figures = json.loads(Path(folder, "figures.json").read_text())
    if figures == OUT_OF_MEMORY:
        return Fault(OUT_OF_MEMORY)
    if parameters and figures["trained_parameters"] != parameters:
        return Fault(f"it trains {figures['trained_parameters']:,} parameters, and the other side {parameters:,}")
    return figures


def answer(measure: Callable[[type[Side], Recipe, Path], dict[str, Any]]) -> None:
    """The other end of `measure_apart`."""
    from spotfit.console import start_logging
    from train.libraries import forbid_hub_kernels

    forbid_hub_kernels()
    start_logging()
    from train.gpu.gpu_errors import is_out_of_memory

    side, folder = side_named(sys.argv[1]), Path(sys.argv[2])
    figures: object
    try:
        figures = measure(side, Recipe.model_validate_json((folder / "recipe.json").read_text()), folder)
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        figures = OUT_OF_MEMORY
    (folder / "figures.json").write_text(json.dumps(figures))
