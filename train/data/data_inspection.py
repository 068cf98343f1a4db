"""`inspect` on the trainer's side: chooses the shards to read, and writes the findings and the contact sheet."""

import json
from pathlib import Path
from typing import Any

import jinja2

from spotfit.console import log
from spotfit.inputs.shards import Shard, find_table
from spotfit.masking import masked
from spotfit.paths import scratch_folder
from spotfit.recipe.schema import Recipe
from spotfit.runfolder.job import Inspection
from spotfit.specs.task_spec import spec_of
from spotfit.storage.store import replacing
from train.data.data_kind import kind_of

MOST_REMOTE_BYTES = 2 * 10**9


def inspect(recipe: Recipe, inspection: Inspection) -> None:
    """Inspects the recipe's data, and writes the files that `inspection` names."""
    revisions: dict[str, str] = {}
    shards = spec_of(recipe).data.shards(recipe.data.source, revisions)
    table = find_table(recipe.data.metadata, revisions)
    kind = kind_of(recipe, scratch_folder(recipe.compute.scratch), table.file if table else None)
    findings, shown = kind.inspect(shards, _chosen(shards, inspection), inspection)
    findings.sheet = inspection.sheet
    for warning in findings.warnings:
        log.warning("%s", warning)
    _write_sheet(Path(inspection.sheet), name=recipe.name, found=findings, **shown)
    Path(inspection.result).write_text(json.dumps(findings.model_dump()), "utf-8")


def _chosen(shards: list[Shard], inspection: Inspection) -> list[int]:
    """The numbers of the shards to read."""
    if inspection.glance:
        last_of_each_source = {shard.source: number for number, shard in enumerate(shards)}
        return sorted(last_of_each_source.values())
    if inspection.everything or inspection.speed:
        return list(range(len(shards)))
    return _sample_of(shards)


def _sample_of(shards: list[Shard]) -> list[int]:
    """The numbers of all local shards, and of about 2 GB of remote ones, spread evenly over each source."""
    remote_bytes = sum(shard.file.size for shard in shards if not shard.file.is_local)
    share = min(1, MOST_REMOTE_BYTES / max(1, remote_bytes))
    chosen = []
    for source in sorted({shard.source for shard in shards}):
        numbers = [number for number, shard in enumerate(shards) if shard.source == source]
        count = len(numbers) if shards[numbers[0]].file.is_local else max(1, int(share * len(numbers)))
        # The middle shard of each of `count` equal stretches.
        chosen += [numbers[(2 * at + 1) * len(numbers) // (2 * count)] for at in range(count)]
    return chosen


def _write_sheet(path: Path, **shown: Any) -> None:
    source = Path(__file__).with_name("sheet.html").read_text("utf-8")
    template = jinja2.Template(
        source, autoescape=True, finalize=lambda value: masked(value) if type(value) is str else value
    )
    with replacing(path) as partial:
        partial.write_text(template.render(shown), "utf-8", errors="replace")
