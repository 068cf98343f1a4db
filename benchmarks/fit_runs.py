"""One recipe on one machine of data-less GPUs, beside its plan."""

import json
import logging
import multiprocessing
import tempfile
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

import torch

from benchmarks.real_size import real_size_recipe
from spotfit.console import start_logging
from spotfit.errors import SpotfitError
from spotfit.planning.cards import card_named
from spotfit.planning.fit_estimate import fitted, needed_bytes
from spotfit.planning.speed import Layout
from spotfit.planning.workloads import recipe_workload
from spotfit.recipe import load_recipe
from spotfit.recipe.loader import SHIPPED
from spotfit.runfolder.records import METRICS
from spotfit.specs.fit_policy import Fit
from spotfit.specs.model_lookup import find_model
from spotfit.specs.task_spec import spec_of
from tests.support.dataless_gpu.machine import plug_in
from tests.support.dataless_gpu.runs_on_it import train, watch_passes
from train.libraries import forbid_hub_kernels, importing

TOLERANCE = 0.10
SHORT = ("train.steps=3", "preview.steps=1", "preview.prompts=[a]", "compute.gpu=any")


class Case(NamedTuple):
    recipe: str
    machine: str
    """Such as `L4` or `8xH100`."""
    settings: tuple[str, ...]
    is_verbose: bool


class Row(NamedTuple):
    """A run beside its plan. Sizes are of one GPU."""

    recipe: str
    gpu: str
    planned_fits: bool
    planned_gb: float
    ran: bool
    peak_gb: float | None
    fit: str | None
    """What the trainer gave up."""
    fault: str | None

    @staticmethod
    def heading() -> list[str]:
        return ["Recipe", "GPU", "Plan, GB", "Peak, GB", "Error", "Ran with"]

    def cells(self) -> list[str]:
        planned = f"{self.planned_gb:.3g}" if self.planned_fits else "no fit"
        if not self.peak_gb:
            return [self.recipe, self.gpu, planned, "no fit", "", ""]
        error = f"{self.peak_gb / self.planned_gb - 1:+.0%}" if self.planned_fits else ""
        return [self.recipe, self.gpu, planned, f"{self.peak_gb:.3g}", error, self.fit or ""]


def run_all(cases: Sequence[Case], jobs: int) -> list[Row]:
    """Each case gets a forked process, which has the libraries already."""
    forbid_hub_kernels()
    with tempfile.TemporaryDirectory() as folder:
        for name in dict.fromkeys(case.recipe for case in cases):
            recipe = real_size_recipe(name, Path(folder), Path(folder, name), True, cases[0].settings)
            with importing():
                resolve_name(str(spec_of(recipe).trainer))
            # A tiny model is built here, where tensors still have values.
            resolve_name(str(spec_of(recipe).fetcher))(find_model(recipe), recipe, Path(folder))
        with multiprocessing.get_context("fork").Pool(jobs, maxtasksperchild=1) as pool:
            return pool.starmap(_run, [(case, Path(folder)) for case in cases], chunksize=1)


def _run(case: Case, models: Path) -> Row:
    count, _, name = case.machine.rpartition("x")
    layout = Layout(card_named(name, "--gpu"), int(count or 1))
    start_logging(logging.INFO if case.is_verbose else logging.ERROR)
    settings = [*SHORT, f"compute.processes={layout.gpus}", *case.settings]
    shipped = load_recipe(SHIPPED / f"{case.recipe}.yaml", settings)
    if shipped.data.holdout:
        settings.append("data.holdout=0.2")  # enough rows for the first process to have some
    with tempfile.TemporaryDirectory() as work:
        recipe = real_size_recipe(case.recipe, models, Path(work), True, settings)
        workload = recipe_workload(recipe, spec_of(shipped).shape(shipped))  # by its Hub id, as in a user's plan
        setup, fits = fitted(workload, layout)
        planned, meter = needed_bytes(workload, setup), plug_in(layout.card, layout.gpus)
        waits = watch_passes(meter)
        peak = fit = fault = None
        try:
            train(recipe, layout.card, layout.gpus)
            peak = torch.cuda.max_memory_allocated()
            last = json.loads(Path(recipe.run_location, METRICS).read_text().splitlines()[-1])
            fit = str(Fit(last["micro_batch"], last.get("checkpointing", 0), tokens=last.get("micro_batch_tokens")))
        except SpotfitError as error:
            if fits or not str(error).startswith("Out of memory"):
                fault = str(error).splitlines()[0]
    if fits and peak and abs(peak / planned - 1) > TOLERANCE:
        fault = f"the peak is {peak / planned - 1:+.0%} from the plan"
    if waits:
        fault = f"the host waits for the GPU within a pass, at {', '.join(waits)}"
    return Row(
        recipe=case.recipe,
        gpu=case.machine,
        planned_fits=fits,
        planned_gb=round(planned / 1e9, 4),
        ran=bool(peak),
        peak_gb=round(peak / 1e9, 4) if peak else None,
        fit=fit,
        fault=fault,
    )
