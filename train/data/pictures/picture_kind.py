"""Captioned pictures as a kind of data."""

from itertools import islice
from pathlib import Path

import numpy as np

from spotfit.console import counted, live_line, log
from spotfit.inputs.shards import Shard
from spotfit.recipe.schema import Data
from spotfit.runfolder.job import Inspection
from spotfit.runfolder.records import Frozen
from spotfit.specs.source_accounts import check_some_are_held_out
from train.data.batch_loader import Loader, Pick
from train.data.data_kind import DataKind, Inspected, samples_per_second
from train.data.dataset import Dataset, Window
from train.data.pictures.caption_cuts import CutCounter
from train.data.pictures.caption_marks import caption_for_epoch, mean_alternatives
from train.data.pictures.contact_sheet import ContactSheet, Export
from train.data.pictures.picture_index import PictureIndexer
from train.data.pictures.picture_samples import PictureReader
from train.data.pictures.picture_survey import PictureSurvey
from train.data.pictures.resolutions import Resolutions, own_sizes_in
from train.data.pictures.sample_masks import check_some_are_masked
from train.data.pictures.shard_tables import MatchedRows
from train.data.staged_shard import StagedShard

GLANCE_PICTURES = 200
PREVIEW_PROMPTS = 2


class Pictures(DataKind):
    """Captioned pictures, which are batched by aspect-ratio bucket."""

    def indexer(self) -> PictureIndexer:
        return PictureIndexer(self.recipe.data, self.table, self.scratch)

    def buckets(self, shard: StagedShard, rows: np.ndarray) -> np.ndarray:
        return self.buckets_of_views(shard, rows, np.zeros(len(rows), int), self.recipe.data)

    def views(self, shard: StagedShard, rows: np.ndarray, data: Data) -> np.ndarray:
        return Resolutions(data).counts(own_sizes_in(shard.rows, rows))

    def buckets_of_views(self, shard: StagedShard, rows: np.ndarray, views: np.ndarray, data: Data) -> np.ndarray:
        return Resolutions(data).buckets(own_sizes_in(shard.rows, rows))[np.arange(len(rows)), views]

    def freeze(self, frozen: Frozen, dataset: Dataset, window: Window, first: list[Pick]) -> Frozen:
        """Fixes the prompts of the previews, and counts what the caches will hold. It refuses idle masks or holdout."""
        data, shards = self.recipe.data, window.shards.values()
        # A small source may come only later in the epoch, and be the one with masks or with pictures to hold out.
        has_every_source = len({shard.shard.source for shard in shards}) == len(data.source)
        if has_every_source:
            check_some_are_masked(data, (shard.rows for shard in shards))
        if data.holdout and dataset.counts_lots:
            held_out = sum(len(dataset.stage([number])[number].held_out) for number in dataset.shards_with_lots)
            check_some_are_held_out(data, held_out)
            log.info("Holding out %s for validation.", counted(held_out, "picture"))
        elif data.holdout and has_every_source:
            check_some_are_held_out(data, held_out := sum(len(shard.held_out) for shard in shards))
            log.info("Holding out %s of the first window for validation.", counted(held_out, "picture"))
        views = np.concatenate([self.views(shard, shard.usable, data) for shard in shards])
        fixed = {
            "preview_prompts": self._preview_prompts(window, first),
            "alternatives": mean_alternatives(shard.rows["caption"] for shard in shards),
            "sizes": float(views.mean()) if len(views) else 1.0,
        }
        return frozen.model_copy(update=fixed)

    def _preview_prompts(self, window: Window, first: list[Pick]) -> list[str]:
        """The first captions that the run trains on, but for those of regularisation pictures."""
        data = self.recipe.data
        entries = (entry for batch in window.batches for entry in batch)
        rows = (window.shards[window.shard_of[entry]].row(window.row_of[entry]) for entry in entries)
        chosen = list(islice((row for row in rows if not row["is_regularisation"]), len(first)))
        if not chosen and data.trigger:
            return [data.trigger]
        chosen = chosen or [pick.shard.row(pick.row) for pick in first]
        return list(dict.fromkeys(caption_for_epoch(row["caption"], data.tags, 0) for row in chosen))[:PREVIEW_PROMPTS]

    def inspect(self, shards: list[Shard], chosen: list[int], inspection: Inspection) -> Inspected:
        data = self.recipe.data
        speed = None
        if inspection.speed:
            speed = samples_per_second(Loader(self.dataset(shards), PictureReader(data)))
        dataset = self.dataset(shards, data.model_copy(update={"crop": "center"}))
        dataset.counts_lots &= set(chosen).issuperset(dataset.shards_with_lots)
        assert isinstance(dataset.indexer, PictureIndexer)
        survey = PictureSurvey(dataset, MatchedRows(dataset.indexer.tables), CutCounter(self.recipe, self.scratch))
        survey.most_decoded = GLANCE_PICTURES if inspection.glance else None
        sheet = ContactSheet()
        export = Export(Path(inspection.export)) if inspection.export else None
        with live_line() as show:
            for number, seen in enumerate(survey.samples(chosen), 1):
                sheet.offer(seen)
                if export:
                    export.add(seen)
                show(f"Inspecting picture {number:,}")
        findings = survey.findings(chosen)
        findings.samples_per_second = speed
        return Inspected(findings, {"pictures": sheet.pictures()})
