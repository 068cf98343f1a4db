"""`inspect` for pictures: it decodes them shard by shard, and counts what it finds."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from spotfit.errors import BadSample, SpotfitError
from spotfit.inputs.remarks import Remark, Remarks
from spotfit.runfolder.findings import Findings
from spotfit.specs.source_accounts import check_some_are_held_out, no_mask_error
from train.data.batch_loader import Loader, Pick
from train.data.batch_plan import mixed
from train.data.dataset import Dataset
from train.data.pictures.buckets import cropped_share
from train.data.pictures.caption_cuts import CutCounter
from train.data.pictures.picture_index import has_pictures
from train.data.pictures.picture_samples import PictureReader, PictureSample
from train.data.pictures.shard_index import NO_ROW
from train.data.pictures.shard_tables import MatchedRows
from train.data.skips import Tally
from train.data.staged_shard import StagedShard
from train.threads import ThreadPool

_BLACK_MASK = Remark("Masks that are black within the crop leave nothing to train on", "picture", "White is trained.")
_WHITE_MASK = Remark("Masks that are white within the crop change nothing", "picture")


class SeenPicture(NamedTuple):
    """A sample, and what its pixels and caption do not show."""

    sample: PictureSample
    own_size: tuple[int, int]
    """The upright picture's width and height, before it is scaled."""
    repeats: int
    """How often an epoch holds it: its folder's repeats times its source's."""
    is_regularisation: bool = False
    is_held_out: bool = False

    @property
    def is_scaled_up(self) -> bool:
        return self.own_size[0] < self.sample.size[0] or self.own_size[1] < self.sample.size[1]


class PictureSurvey:
    """One inspection of pictures. Iterate `samples` to its end, then ask for `findings`."""

    def __init__(self, dataset: Dataset, matched_rows: MatchedRows, cuts: CutCounter) -> None:
        self.dataset = dataset
        self.matched_rows = matched_rows
        self.cuts = cuts
        self.read = PictureReader(dataset.data)
        self.read_held_out = PictureReader(dataset.data.as_scored())
        self.remarks = Remarks()
        self.decoded = 0
        self.has_masks, self.held_out = False, 0
        """By the indexes, since a glance decodes only some pictures."""
        self.threads = Loader(dataset, self.read).workers
        self.tally = Tally()
        self.found = Findings(shards=len(dataset.shards))
        self.counts: dict[int, Counter[tuple[str, object]]] = {}
        """Counts such as `("bucket", 3)` or `("skipped", reason)`, by source, since each is sampled at its own rate."""
        self.has_checked_fields = False
        self.most_decoded: int | None = None
        """About how many pictures of each shard to decode. None means all."""

    def samples(self, chosen: list[int]) -> Iterator[SeenPicture]:
        """Every usable sample of the chosen shards, decoded at each of its resolutions."""
        with ThreadPool(self.threads) as decoders:
            for start in range(0, len(chosen), self.dataset.window_size):
                staged = self.dataset.stage(chosen[start : start + self.dataset.window_size])
                readable = [(shard.rows, shard.notes) for shard in staged.values() if has_pictures(shard.rows)]
                if readable and not self.has_checked_fields:
                    self.dataset.indexer.check_together(readable)
                    self.has_checked_fields = True
                for number, shard in staged.items():
                    yield from self._shard_samples(number, shard, decoders)

    def _shard_samples(self, number: int, shard: StagedShard, decoders: ThreadPool) -> Iterator[SeenPicture]:
        """Decodes one shard's usable samples, and counts each by its bucket or by its fault."""
        counts = self.counts.setdefault(shard.shard.source, Counter())
        counts["samples", None] += shard.rows.num_rows
        self.found.warnings += shard.notes.warnings
        self.matched_rows.add(shard)
        for skip in self.tally.add_shard(shard):
            self._skipped(skip, counts)
        self.has_masks |= shard.rows["mask"].null_count < shard.rows.num_rows
        self.held_out += len(shard.held_out)
        rows, at_once = np.union1d(shard.usable, shard.held_out)[: self.most_decoded], 8 * self.threads
        for start in range(0, len(rows), at_once):
            group = rows[start : start + at_once].tolist()
            jobs = [decoders.submit(self._views_of, number, shard, row) for row in group]
            for row, job in zip(group, jobs, strict=True):
                try:
                    views = job.result()
                except BadSample as reason:
                    self._skipped(self.tally.add(shard.shard.name, shard.row(row)["key"], str(reason)), counts)
                    continue
                self._count(views, counts)
                yield from views

    def _views_of(self, number: int, shard: StagedShard, row: int) -> list[SeenPicture]:
        """A picture as the first epoch first gives it at each of its resolutions, or as it is scored."""
        cells, is_held_out = shard.row(row), row in shard.held_out
        read = self.read_held_out if is_held_out else self.read
        own_size = (cells["width"], cells["height"])
        resolutions, own_sizes = read.resolutions, np.array([own_size])
        buckets = resolutions.buckets(own_sizes)[0, : resolutions.counts(own_sizes)[0]]
        seeds = mixed(self.dataset.seed, 0, number, 0, row, np.arange(len(buckets)) * cells["repeats"])
        repeats = 0 if is_held_out else cells["repeats"] * self.dataset.sources[shard.shard.source].repeats
        samples = (read(Pick(shard, row, bucket, int(seed))) for bucket, seed in zip(buckets, seeds, strict=True))
        return [SeenPicture(sample, own_size, repeats, cells["is_regularisation"], is_held_out) for sample in samples]

    def _count(self, views: list[SeenPicture], counts: Counter[tuple[str, object]]) -> None:
        """Counts one picture, and each of its sizes."""
        for seen in views:
            widths, heights = np.array([seen.own_size]).T
            loss = float(cropped_share(widths, heights, np.array([seen.sample.size]))[0])
            counts["bucket", seen.sample.size] += 1
            self.decoded += 1
            self.found.crop_loss += loss
            self.found.worst_crop_loss = max(self.found.worst_crop_loss, round(loss, 4))
        largest, sample = views[-1], views[0].sample
        facts = {
            "usable": True,
            "scaled_up": largest.is_scaled_up,
            "held_out": largest.is_held_out,
            "regularisation": largest.is_regularisation,
            "masked": sample.mask is not None,
        }
        counts.update((name, None) for name, holds in facts.items() if holds)
        counts.update(("cut", encoder) for encoder in self.cuts.encoders_that_cut(sample))
        if sample.mask and not sample.mask().any():
            self.remarks.add(_BLACK_MASK, sample.id.key)
        elif sample.mask and sample.mask().min() == 255:
            self.remarks.add(_WHITE_MASK, sample.id.key)

    def _skipped(self, skip: dict[str, str], counts: Counter[tuple[str, object]]) -> None:
        self.found.skipped.append(skip)
        counts["skipped", skip["reason"].partition(": ")[0]] += 1

    def _scaled_counts(self, chosen: list[int]) -> dict[tuple[str, object], int]:
        """The counts, scaled up from the bytes that were read to all of each source's."""
        shards = self.dataset.shards
        totals: dict[tuple[str, object], float] = {}
        for source, counts in self.counts.items():
            whole = sum(shard.file.size for shard in shards if shard.source == source)
            read = sum(shards[number].file.size for number in chosen if shards[number].source == source)
            for name, count in counts.items():
                totals[name] = totals.get(name, 0) + count * (whole / read if read else 1)
        return {name: round(total) for name, total in totals.items()}

    def findings(self, chosen: list[int]) -> Findings:
        """The report on all shards. Where only some were read, its counts are scaled up."""
        found, data = self.found, self.dataset.data
        counts = self._scaled_counts(chosen)
        found.shards_read = len(chosen)
        found.estimated = len(chosen) < found.shards
        found.crop_loss = round(found.crop_loss / max(1, self.decoded), 4)
        sizes = map(tuple, self.read.resolutions.sizes.tolist())
        found.buckets = {
            "x".join(map(str, size)): counts["bucket", size] for size in sizes if ("bucket", size) in counts
        }
        for name in ("samples", "usable", "scaled_up", "held_out", "regularisation", "masked"):
            setattr(found, name, counts.get((name, None), 0))
        found.warnings += self.remarks.sentences()
        found.skipped_by_reason = {reason: counts["skipped", reason] for reason in self.tally.by_reason}
        found.captions_cut = self.cuts.cuts
        for encoder, cut in (found.captions_cut or {}).items():
            cut.captions = counts.get(("cut", encoder), 0)
        found.table = self.matched_rows.summary(found.skipped_by_reason.get(NO_ROW, 0), not found.estimated)
        try:
            self.tally.check(data, self.dataset.indexer, is_complete=not found.estimated)
            if data.masks and not self.has_masks:
                raise no_mask_error(data)
            if self.dataset.counts_lots or not self.dataset.shards_with_lots:
                check_some_are_held_out(data, self.held_out)
        except SpotfitError as error:
            found.refusal = str(error)
            found.warnings.append(f"Training would stop. {error}")
        return found
