"""Captioned pictures as a kind of data."""

from pathlib import Path

import numpy as np

from spotfit.console import live_line
from spotfit.inputs.shards import Shard
from spotfit.runfolder.job import Inspection
from spotfit.runfolder.records import Frozen
from train.data.batch_loader import Loader, Pick
from train.data.data_kind import DataKind, Inspected, samples_per_second
from train.data.dataset import Dataset, Window
from train.data.pictures.buckets import bucket_sizes, nearest_buckets
from train.data.pictures.caption_cuts import CutCounter
from train.data.pictures.caption_marks import caption_for_epoch, mean_alternatives
from train.data.pictures.contact_sheet import ContactSheet, Export
from train.data.pictures.picture_index import PictureIndexer
from train.data.pictures.picture_samples import PictureReader
from train.data.pictures.picture_survey import PictureSurvey
from train.data.pictures.shard_tables import MatchedRows
from train.data.staged_shard import StagedShard

GLANCE_PICTURES = 200
PREVIEW_PROMPTS = 2


class Pictures(DataKind):
    """Captioned pictures, which are batched by aspect-ratio bucket."""

    def indexer(self) -> PictureIndexer:
        return PictureIndexer(self.recipe.data, self.table, self.scratch)

    def buckets(self, shard: StagedShard, rows: np.ndarray) -> np.ndarray:
        widths = shard.rows["width"].to_numpy()[rows]
        heights = shard.rows["height"].to_numpy()[rows]
        return nearest_buckets(widths, heights, bucket_sizes(self.recipe.data.resolution, self.recipe.data.buckets))

    def freeze(self, frozen: Frozen, dataset: Dataset, window: Window, first: list[Pick]) -> Frozen:
        """Fixes the prompts of the previews: the first captions that the run trains on. It also counts alternatives."""
        captions = (caption_for_epoch(pick.shard.row(pick.row)["caption"], self.recipe.data.tags, 0) for pick in first)
        prompts = list(dict.fromkeys(captions))[:PREVIEW_PROMPTS]
        alternatives = mean_alternatives(shard.rows["caption"] for shard in window.shards.values())
        return frozen.model_copy(update={"preview_prompts": prompts, "alternatives": alternatives})

    def inspect(self, shards: list[Shard], chosen: list[int], inspection: Inspection) -> Inspected:
        data = self.recipe.data
        speed = None
        if inspection.speed:
            speed = samples_per_second(Loader(self.dataset(shards), PictureReader(data)))
        dataset = self.dataset(shards, data.model_copy(update={"crop": "center"}))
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
