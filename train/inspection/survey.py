"""Reads and decodes the data, shard by shard, and counts what it finds."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from spotfit.console import live_line, log
from spotfit.errors import BadSample, SpotfitError
from spotfit.inputs.shards import Shard, find_table, list_shards
from spotfit.paths import scratch_folder
from spotfit.recipe.schema import Recipe
from spotfit.runfolder.findings import Findings, TableMatch
from spotfit.runfolder.job import Inspection
from train.data.buckets import cropped_share, nearest_buckets
from train.data.dataset import Dataset
from train.data.index import NO_ROW
from train.data.loader import Loader, Sample
from train.data.plan import Position, mixed
from train.data.records import raw_mode
from train.data.skips import UNDECODABLE, Tally
from train.data.staging import StagedShard
from train.data.texts.loader import TextLoader
from train.inspection.cuts import CutCounter
from train.inspection.pictures import ContactSheet, Export, write_sheet
from train.threads import Workers

MOST_REMOTE_BYTES = 2 * 10**9
GLANCE_PICTURES = 200


def inspect(recipe: Recipe, inspection: Inspection) -> None:
    revisions: dict[str, str] = {}
    shards = list_shards(recipe.data.source, revisions, task=recipe.task)
    table, scratch = find_table(recipe.data.metadata, revisions), scratch_folder(recipe.compute.scratch)

    def open_dataset(**changes: object) -> Dataset:
        data = recipe.data.model_copy(update=changes)
        return Dataset.of(recipe, shards, table.file if table else None, scratch, data=data)

    chosen = list(range(len(shards))) if inspection.everything or inspection.speed else _sample_of(shards)
    if inspection.glance:
        chosen = sorted({shard.source: number for number, shard in enumerate(shards)}.values())
    shown: dict[str, Any]
    if recipe.reads_text:
        from train.inspection.texts import TextSurvey

        texts = TextSurvey(recipe, open_dataset(), scratch, chosen)
        speed = loader_speed(TextLoader(open_dataset(), 0, 1, texts.encoder)) if inspection.speed else None
        findings, shown = texts.findings(inspection), {"texts": texts.shown}
    else:
        speed = loader_speed(Loader(open_dataset())) if inspection.speed else None
        survey, sheet = Survey(open_dataset(crop="center"), CutCounter(recipe, scratch)), ContactSheet()
        survey.most_decoded = GLANCE_PICTURES if inspection.glance else None
        export = Export(Path(inspection.export)) if inspection.export else None
        with live_line() as show:
            for number, sample in enumerate(survey.samples(chosen), 1):
                sheet.offer(sample)
                if export:
                    export.add(sample)
                show(f"Inspecting picture {number:,}")
        findings, shown = survey.findings(chosen), {"pictures": sheet.pictures()}
    findings.samples_per_second, findings.sheet = speed, inspection.sheet
    for warning in findings.warnings:
        log.warning("%s", warning)
    write_sheet(Path(inspection.sheet), name=recipe.name, found=findings, **shown)
    Path(inspection.result).write_text(findings.model_dump_json(), "utf-8")


def loader_speed(loader: Loader) -> float:
    """Staging, indexing and decoding count. Importing `datasets`, once for a whole run, does not."""
    raw_mode()
    started, samples = time.perf_counter(), 0
    with closing(loader.batches(Position(), epochs=1)) as batches:
        samples = sum(len(batch.samples) for batch in batches)
    return round(samples / (time.perf_counter() - started), 2)


def _sample_of(shards: list[Shard]) -> list[int]:
    """All that are local, and remote ones spread evenly over each source."""
    remote_bytes = sum(shard.file.size for shard in shards if not shard.file.is_local)
    share, chosen = min(1, MOST_REMOTE_BYTES / max(1, remote_bytes)), []
    for source in sorted({shard.source for shard in shards}):
        numbers = [number for number, shard in enumerate(shards) if shard.source == source]
        count = len(numbers) if shards[numbers[0]].file.is_local else max(1, int(share * len(numbers)))
        chosen += [numbers[(2 * at + 1) * len(numbers) // (2 * count)] for at in range(count)]
    return chosen


class Survey:
    def __init__(self, dataset: Dataset, cuts: CutCounter) -> None:
        self.dataset, self.cuts, self.loader = dataset, cuts, Loader(dataset)
        self.tally, self.found = Tally(), Findings(shards=len(dataset.shards))
        self.counts: dict[int, Counter[tuple[str, object]]] = {}
        """By source, since each is sampled at its own rate."""
        self.matched_rows: list[np.ndarray] = []
        self.has_checked_fields = False
        self.most_decoded: int | None = None

    def samples(self, chosen: list[int]) -> Iterator[Sample]:
        with Workers(self.loader.workers) as decoders:
            for start in range(0, len(chosen), self.dataset.window_size):
                staged = self.dataset.stage(chosen[start : start + self.dataset.window_size])
                readable = [shard for shard in staged.values() if shard.rows["width"].to_numpy().any()]
                if readable and not self.has_checked_fields:
                    self.dataset.check_fields(readable)
                    self.has_checked_fields = True
                for number, shard in staged.items():
                    yield from self._shard_samples(number, shard, decoders)

    def _shard_samples(self, number: int, shard: StagedShard, decoders: Workers) -> Iterator[Sample]:
        counts = self.counts.setdefault(shard.shard.source, Counter())
        counts["samples", None] += shard.rows.num_rows
        self.found.warnings += shard.notes.warnings
        self.matched_rows.append(shard.rows["table_row"].drop_null().to_numpy())
        for skip in self.tally.add_shard(shard):
            self._skipped(skip, counts)
        widths, heights = (shard.rows[side].to_numpy()[shard.usable] for side in ("width", "height"))
        buckets = nearest_buckets(widths, heights, self.dataset.sizes)
        losses = cropped_share(widths, heights, self.dataset.sizes[buckets])
        seeds = mixed(self.dataset.seed, 0, number, 0, shard.usable, 0)  # those of the first epoch
        for start in range(0, len(shard.usable[: self.most_decoded]), at_once := 8 * self.loader.workers):
            group = range(start, min(start + at_once, len(shard.usable)))
            jobs = [
                decoders.submit(self.loader.sample, shard, shard.usable[at], buckets[at], int(seeds[at]))
                for at in group
            ]
            for at, job in zip(group, jobs, strict=True):
                try:
                    sample = job.result()
                except BadSample:
                    key = shard.row(shard.usable[at])["key"]
                    self._skipped(self.tally.add(shard.shard.name, key, UNDECODABLE), counts)
                    continue
                counts["bucket", int(buckets[at])] += 1
                counts["scaled up", None] += bool(widths[at] < sample.size[0] or heights[at] < sample.size[1])
                self.found.usable += 1
                self.found.crop_loss += float(losses[at])
                self.found.worst_crop_loss = max(self.found.worst_crop_loss, round(float(losses[at]), 4))
                counts.update(("cut", encoder) for encoder in self.cuts.encoders_that_cut(sample))
                yield sample

    def _skipped(self, skip: dict[str, str], counts: Counter[tuple[str, object]]) -> None:
        self.found.skipped.append(skip)
        counts["skipped", skip["reason"].partition(": ")[0]] += 1

    def _scaled_counts(self, chosen: list[int]) -> dict[tuple[str, object], int]:
        shards, totals = self.dataset.shards, dict[tuple[str, object], float]()
        for source, counts in self.counts.items():
            whole = sum(shard.file.size for shard in shards if shard.source == source)
            read = sum(shards[number].file.size for number in chosen if shards[number].source == source)
            for name, count in counts.items():
                totals[name] = totals.get(name, 0) + count * (whole / read if read else 1)
        return {name: round(total) for name, total in totals.items()}

    def findings(self, chosen: list[int]) -> Findings:
        found, counts, table = self.found, self._scaled_counts(chosen), self.dataset.stager.table
        found.shards_read, found.estimated = len(chosen), len(chosen) < found.shards
        found.crop_loss = round(found.crop_loss / max(1, found.usable), 4)
        found.buckets = {
            f"{width}x{height}": counts["bucket", bucket]
            for bucket, (width, height) in enumerate(self.dataset.sizes)
            if ("bucket", bucket) in counts
        }
        found.samples, found.usable = counts["samples", None], sum(found.buckets.values())
        found.scaled_up = counts.get(("scaled up", None), 0)
        found.skipped_by_reason = {reason: counts["skipped", reason] for reason in self.tally.by_reason}
        found.captions_cut = self.cuts.cuts
        for encoder, cut in (found.captions_cut or {}).items():
            cut.captions = counts.get(("cut", encoder), 0)
        if table:
            found.table = TableMatch(rows=table.rows, samples_without_row=found.skipped_by_reason.get(NO_ROW, 0))
            if not found.estimated:
                matched = np.unique(np.concatenate(self.matched_rows))
                found.table.rows_without_sample = table.rows - len(matched)
                found.table.first_rows_without_sample = table.unmatched(pa.array(matched))
        try:
            self.tally.check(self.dataset.data, table, is_complete=not found.estimated)
        except SpotfitError as error:
            found.refusal = str(error)
            found.warnings.append(f"Training would stop. {error}")
        return found
