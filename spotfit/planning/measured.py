"""Speeds that `tune` and earlier runs have measured."""

import contextlib
from pathlib import Path
from statistics import median

import xxhash
from pydantic import BaseModel

from spotfit.errors import SpotfitError
from spotfit.paths import cache_folder
from spotfit.recipe.schema import Recipe
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.metrics_log import read_metrics
from spotfit.runfolder.records import METRICS
from spotfit.specs.task_spec import spec_of
from spotfit.storage.locations import scheme_of
from spotfit.storage.store import replacing

FEWEST_STEPS = 3
RECENT_STEPS = 500


class Measured(BaseModel):
    """The speed at which a recipe has trained on one kind of machine."""

    source: str
    """`tune`, or the run that measured it."""
    gpu: str | None
    """As the driver names it. None is a CPU."""
    processes: int
    samples_per_second: float


def _work_of(recipe: Recipe) -> str:
    """A digest that is equal for recipes whose samples take equally long."""
    train, own = recipe.train, spec_of(recipe).sample_settings(recipe)
    if train.optimizer == "prodigy":  # unlike the others, it waits for the GPU at every tensor
        own = (*own, train.optimizer)
    work = (
        spec_of(recipe).trainer,
        recipe.model,
        train.method,
        train.lora.quantize,
        train.batch_size,
        train.precision,
        own,
    )
    return xxhash.xxh3_64_hexdigest(repr(work).encode())


def remember(recipe: Recipe, measured: Measured) -> None:
    """Keeps a speed in the cache, for later plans of the same work."""
    machine = xxhash.xxh3_64_hexdigest(repr((measured.gpu, measured.processes)).encode())
    with replacing(cache_folder() / "speeds" / _work_of(recipe) / f"{machine}.json") as partial:
        partial.write_text(measured.model_dump_json())


def measured_in(run: RunFolder) -> Measured | None:
    """The median speed of a run's recent steps. None if it has too few."""
    stored, status = run.read_recipe(), run.read_status()
    steps = read_metrics(run.store.read(METRICS) or b"").steps[1:][-RECENT_STEPS:]  # the first step warms up
    speeds = [step["samples_per_second"] for step in steps if step.get("samples_per_second")]
    if not (stored and status and len(speeds) >= FEWEST_STEPS):
        return None
    recipe, frozen = stored
    return Measured(
        source=f"the run {recipe.name}",
        gpu=frozen.gpu,
        processes=status.processes or 1,
        samples_per_second=median(speeds),
    )


def measured_for(recipe: Recipe) -> list[Measured]:
    """The newest speed of this work on each kind of machine, from the cache and from the runs beside this one."""
    work = _work_of(recipe)
    files = (cache_folder() / "speeds" / work).glob("*.json")
    dated = [(file.stat().st_mtime, Measured.model_validate_json(file.read_bytes())) for file in files]
    if not scheme_of(recipe.output):
        dated += _speeds_of_runs(Path(recipe.output), work)
    dated.sort(key=lambda pair: pair[0])
    newest = {(speed.gpu, speed.processes): speed for _, speed in dated}
    return list(newest.values())


def _speeds_of_runs(output: Path, work: str) -> list[tuple[float, Measured]]:
    """The speed of each run in this folder that does the same work, with the time at which it last trained."""
    dated = []
    for metrics in output.glob(f"*/{METRICS}"):
        with contextlib.suppress(SpotfitError, ValueError):
            run = RunFolder(str(metrics.parent))
            stored = run.read_recipe()
            if stored and _work_of(stored[0]) == work and (speed := measured_in(run)):
                dated.append((metrics.stat().st_mtime, speed))
    return dated
