"""`inspect` on the trainer's side: chooses the shards to read, and writes the findings and the contact sheet."""

import json
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from spotfit.console import counted
from spotfit.errors import first_few
from spotfit.inputs.shards import Shard, find_table, shards_in
from spotfit.masking import masked
from spotfit.paths import scratch_folder
from spotfit.recipe.schema import Recipe
from spotfit.runfolder.findings import Findings
from spotfit.runfolder.job import Inspection
from spotfit.specs.source_accounts import told_of_validation
from spotfit.specs.task_spec import spec_of
from spotfit.storage.store import replacing
from train.data.data_account import DataAccount
from train.data.data_kind import kind_of

MOST_REMOTE_BYTES = 2 * 10**9


def inspect(recipe: Recipe, inspection: Inspection) -> None:
    """Inspects the recipe's data, and writes the files that `inspection` names."""
    revisions: dict[str, str] = {}
    spec = spec_of(recipe)
    listings = spec.data.listings(
        recipe.data.source,
        revisions,
        as_first_read=inspection.as_first_read,
        skips_regularisation=inspection.skips_regularisation,
        data=recipe.data,
    )
    validation = spec.data.listings(recipe.data.validation, revisions, "data.validation", data=recipe.data)
    shards = shards_in(listings)
    table = find_table(recipe.data.metadata, revisions)
    kind = kind_of(recipe, scratch_folder(recipe.compute.scratch), table.file if table else None)
    kind.account = account = DataAccount(recipe, listings)
    findings, shown = kind.inspect(shards, _chosen(shards, inspection), inspection)
    if (scored := shards_in(validation)) and not inspection.as_first_read:
        kind.check_validation(scored)
    told = account.close()
    if inspection.as_first_read:
        told.warnings.extend(account.changes())
    told.warnings.extend(told_of_validation(recipe, validation, listings))
    told.warnings.extend([*findings.warnings, *_left_out(findings)])
    told.show(with_sources=inspection.glance)  # `inspect` prints those itself, with its results
    # They quote the recipe and the data, and are stored in files.
    findings.sources, findings.warnings = list(map(masked, told.sources)), list(map(masked, told.warnings))
    findings.sheet = inspection.sheet
    _write_sheet(Path(inspection.sheet), name=recipe.name, found=findings, **shown)
    Path(inspection.result).write_text(json.dumps(findings.model_dump()), "utf-8")


def _left_out(findings: Findings) -> list[str]:
    """A warning on the samples that are skipped, unless training would stop and has said so."""
    if not findings.skipped_by_reason or findings.refusal:
        return []
    reasons = first_few(f"{count:,} × {reason}" for reason, count in findings.skipped_by_reason.items())
    about = "About " if findings.estimated else ""
    skipped = sum(findings.skipped_by_reason.values())
    return [f"{about}{skipped:,} of {counted(findings.samples, 'sample')} will be skipped: {reasons}."]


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


@cache
def _sheet_template() -> jinja2.Template:
    source = Path(__file__).with_name("sheet.html").read_text("utf-8")
    return jinja2.Template(
        source, autoescape=True, finalize=lambda value: masked(value) if type(value) is str else value
    )


def _write_sheet(path: Path, **shown: Any) -> None:
    with replacing(path) as partial:
        partial.write_text(_sheet_template().render(shown), "utf-8", errors="replace")
