"""Speeds that `tune` and earlier runs have measured."""

import contextlib
import json
from pathlib import Path
from statistics import median

import xxhash
from pydantic import BaseModel

from spotfit.errors import SpotfitError
from spotfit.paths import cache_folder
from spotfit.recipe.schema import Recipe
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.records import METRICS
from spotfit.specs.task_spec import spec_of
from spotfit.storage.locations import scheme_of
from spotfit.storage.store import replacing

FEWEST_STEPS = 3


class Measured(BaseModel):
    source: str
    gpu: str | None
    """As the driver names it. None is a CPU."""
    processes: int
    samples_per_second: float


def _work_of(recipe: Recipe) -> str:
    """Equal for recipes whose samples take equally long."""
    train, own = recipe.train, spec_of(recipe).sample_settings(recipe)
    work = (recipe.task, recipe.model, train.method, train.lora.quantize, train.batch_size, train.precision, own)
    return xxhash.xxh3_64_hexdigest(repr(work).encode())


def remember(recipe: Recipe, measured: Measured) -> None:
    machine = xxhash.xxh3_64_hexdigest(repr((measured.gpu, measured.processes)).encode())
    with replacing(cache_folder() / "speeds" / _work_of(recipe) / f"{machine}.json") as partial:
        partial.write_text(measured.model_dump_json())


def measured_in(run: RunFolder) -> Measured | None:
    stored, status = run.read_recipe(), run.read_status()
    steps = [json.loads(line) for line in (run.store.read(METRICS) or b"").split(b"\n")[1:-1][-500:]]
    speeds = [step["samples_per_second"] for step in steps if step.get("samples_per_second")]
    if not (stored and status and len(speeds) >= FEWEST_STEPS):
        return None
    return Measured(
        source=f"the run {stored[0].name}",
        gpu=stored[1].gpu,
        processes=status.processes or 1,
        samples_per_second=median(speeds),
    )


def measured_for(recipe: Recipe) -> list[Measured]:
    """One for each kind of machine: the newest."""
    files = (cache_folder() / "speeds" / _work_of(recipe)).glob("*.json")
    found = [(file.stat().st_mtime, Measured.model_validate_json(file.read_bytes())) for file in files]
    for metrics in () if scheme_of(recipe.output) else Path(recipe.output).glob(f"*/{METRICS}"):
        with contextlib.suppress(SpotfitError, ValueError):
            stored = (run := RunFolder(str(metrics.parent))).read_recipe()
            if stored and _work_of(stored[0]) == _work_of(recipe) and (measured := measured_in(run)):
                found.append((metrics.stat().st_mtime, measured))
    return list({(each.gpu, each.processes): each for _, each in sorted(found, key=lambda pair: pair[0])}.values())
