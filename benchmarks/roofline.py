"""Estimates of a real-size step, beside stock diffusers' or transformers', from a GPU that holds no data.

python -m benchmarks.roofline. Nothing is timed: the kernels are counted, and their time is an H100's roofline.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.steps.apart import OUT_OF_MEMORY, Fault, measure_apart
from benchmarks.steps.sides import OWN, peer_of
from benchmarks.steps.step_cases import CASES, batch_text, case_recipe, check_comparable
from benchmarks.steps.step_meter import Estimate
from spotfit.console import plain_errors, start_logging
from spotfit.errors import SpotfitError
from spotfit.recipe import Recipe
from tests.support.dataless_gpu.backend import why_not
from train.libraries import forbid_hub_kernels

COLUMNS = ("Step", "Side", "Peak, GB", "Moved, GB", "Kernels", "H100 roofline, ms", "Casts and elementwise")


def compare(name: str, recipe: Recipe, named_kernels: int) -> list[str]:
    """Prints both sides' rows, the peer's with its ratios to Spotfit's, and returns what went wrong."""
    own: Estimate | None = None
    faults = []
    for side in (OWN, peer_of(recipe)):
        step = f"`{name}`: {batch_text(recipe)}" if side == OWN else ""
        figures = measure_apart("benchmarks.steps.step_meter", side, recipe, own.trained_parameters if own else None)
        if isinstance(figures, Fault):
            print(f"| {step} | {side} | {figures.reason} | | | | |", flush=True)
            if side == OWN or figures.reason != OUT_OF_MEMORY:
                faults.append(f"{name}, {side}: {figures}")
            continue
        estimate = Estimate(**figures)
        print(f"| {step} | {side} | {' | '.join(_cells(estimate, own))} |", flush=True)
        costliest = sorted(estimate.seconds_by_kernel.items(), key=lambda item: -item[1])
        for kernel, seconds in costliest[:named_kernels]:
            print(f"| | {kernel} | | | | {1000 * seconds:,.1f} | |")
        own = estimate
    return faults


def _cells(estimate: Estimate, own: Estimate | None) -> list[str]:
    def cell(field: str, unit: float, digits: int) -> str:
        figure = getattr(estimate, field)
        return f"{figure / unit:,.{digits}f}" + (f" ({figure / getattr(own, field):.2f}×)" if own else "")

    return [
        cell("peak_bytes", 1e9, 1),
        cell("moved_bytes", 1e9, 0),
        cell("kernels", 1, 0),
        cell("seconds", 1e-3, 0),
        f"{estimate.light_seconds / estimate.seconds:.0%}",
    ]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--step", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--kernels", type=int, default=0, metavar="N", help="also shows each side's costliest N")
    options = parser.parse_args(arguments)
    if problem := why_not():
        sys.exit(problem)
    forbid_hub_kernels()
    faults = []
    with tempfile.TemporaryDirectory() as folder:
        recipes = {name: case_recipe(name, Path(folder, name), options.set, is_hollow=True) for name in options.step}
        for recipe in recipes.values():
            check_comparable(recipe)
            if recipe.train.compile:
                raise SpotfitError("Compiled code cannot run on a GPU that holds no data.\nLeave out train.compile.")
        print("Every figure is an estimate, and nothing ran on a GPU. In brackets: the peer's over Spotfit's.\n")
        print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
        for name, recipe in recipes.items():
            faults += compare(name, recipe, options.kernels)
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    start_logging()
    with plain_errors():
        main()
