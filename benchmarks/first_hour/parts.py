"""The parts of the first hour, and running some of them."""

import tempfile
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.first_hour.bench import Bench
from benchmarks.first_hour.marked_tests import run_gpu_tests
from benchmarks.first_hour.resume_check import check_resume
from benchmarks.first_hour.timed_steps import compare_steps
from benchmarks.steps.step_cases import CASES
from spotfit.console import duration_text
from spotfit.errors import SpotfitError


class Part(NamedTuple):
    """Work that needs nothing of another part's."""

    about: str
    run: Callable[[Bench], bool]
    """Prints its results, and returns whether it passed."""


PARTS = {
    "tests": Part("The tests that are marked `gpu`", run_gpu_tests),
    "resume-sd3": Part("sd3-lora, stopped and resumed, against an unbroken run", partial(check_resume, "sd3-lora")),
    "resume-lm": Part("lm-7b-lora, stopped and resumed, against an unbroken run", partial(check_resume, "lm-7b-lora")),
    **{name: Part(f"The step of {name} beside its peer's", partial(compare_steps, name)) for name in CASES},
}


def run_part(name: str, make_bench: Callable[[Path], Bench], disk: Path | None) -> bool:
    """Runs a part in a new folder on `disk`. Whatever goes wrong is printed, so that the next part still runs."""
    print(f"\n## {name}\n")
    started, has_passed = time.monotonic(), False
    try:
        with tempfile.TemporaryDirectory(prefix="first-hour-", dir=disk) as folder:
            has_passed = PARTS[name].run(make_bench(Path(folder).absolute()))
    except SpotfitError as error:
        print(error)
    except Exception:
        print(traceback.format_exc())
    print(f"\n{name} {'ended' if has_passed else 'FAILED'} after {duration_text(time.monotonic() - started)}.")
    return has_passed
