"""`inspect` for pictures: it decodes them shard by shard, and counts what it finds."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from spotfit.errors import BadSample, SpotfitError
from spotfit.runfolder.findings import Findings
from train.data.batch_loader import Loader, Pick
from train.data.batch_plan import mixed
from train.data.dataset import Dataset
from train.data.pictures.buckets import cropped_share, nearest_buckets
from train.data.pictures.caption_cuts import CutCounter
from train.data.pictures.picture_index import has_pictures
from train.data.pictures.picture_samples import PictureReader, PictureSample
from train.data.pictures.shard_index import NO_ROW
from train.data.pictures.shard_tables import MatchedRows
from train.data.skips import Tally
from train.data.staged_shard import StagedShard
from train.threads import ThreadPool


class SeenPicture(NamedTuple):
    """A sample, and what its pixels and caption do not show."""

    sample: PictureSample
    own_size: tuple[int, int]
    """The upright picture's width and height, before it is scaled."""
    repeats: int
    """How often an epoch holds it: its folder's repeats times its source's."""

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
        self.threads = Loader(dataset, self.read).workers
        self.tally = Tally()
        self.found = Findings(shards=len(dataset.shards))
        self.counts: dict[int, Counter[tuple[str, object]]] = {}
        """Counts such as `("bucket", 3)` or `("skipped", reason)`, by source, since each is sampled at its own rate."""
        self.has_checked_fields = False
        self.most_decoded: int | None = None
        """About how many pictures of each shard to decode. None means all."""

    def samples(self, chosen: list[int]) -> Iterator[SeenPicture]:
        """Every usable sample of the chosen shards, decoded."""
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
        widths = shard.rows["width"].to_numpy()[shard.usable]
        heights = shard.rows["height"].to_numpy()[shard.usable]
        source_repeats = self.dataset.sources[shard.shard.source].repeats
        repeats = shard.rows["repeats"].to_numpy()[shard.usable]
        buckets = nearest_buckets(widths, heights, self.read.sizes)
        losses = cropped_share(widths, heights, self.read.sizes[buckets])
        seeds = mixed(self.dataset.seed, 0, number, 0, shard.usable, 0)  # those of the first epoch
        at_once = 8 * self.threads
        for start in range(0, len(shard.usable[: self.most_decoded]), at_once):
            group = range(start, min(start + at_once, len(shard.usable)))
            jobs = [
                decoders.submit(self.read, Pick(shard, shard.usable[at], buckets[at], int(seeds[at]))) for at in group
            ]
            for at, job in zip(group, jobs, strict=True):
                try:
                    sample = job.result()
                except BadSample as reason:
                    key = shard.row(shard.usable[at])["key"]
                    self._skipped(self.tally.add(shard.shard.name, key, str(reason)), counts)
                    continue
                counts["bucket", int(buckets[at])] += 1
                seen = SeenPicture(sample, (int(widths[at]), int(heights[at])), int(repeats[at]) * source_repeats)
                if seen.is_scaled_up:
                    counts["scaled up", None] += 1
                self.found.usable += 1
                self.found.crop_loss += float(losses[at])
                self.found.worst_crop_loss = max(self.found.worst_crop_loss, round(float(losses[at]), 4))
                counts.update(("cut", encoder) for encoder in self.cuts.encoders_that_cut(sample))
                yield seen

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
        found = self.found
        counts = self._scaled_counts(chosen)
        found.shards_read = len(chosen)
        found.estimated = len(chosen) < found.shards
        found.crop_loss = round(found.crop_loss / max(1, found.usable), 4)
        found.buckets = {
            f"{width}x{height}": counts["bucket", bucket]
            for bucket, (width, height) in enumerate(self.read.sizes)
            if ("bucket", bucket) in counts
        }
        found.samples = counts["samples", None]
        found.usable = sum(found.buckets.values())
        found.scaled_up = counts.get(("scaled up", None), 0)
        found.skipped_by_reason = {reason: counts["skipped", reason] for reason in self.tally.by_reason}
        found.captions_cut = self.cuts.cuts
        for encoder, cut in (found.captions_cut or {}).items():
            cut.captions = counts.get(("cut", encoder), 0)
        found.table = self.matched_rows.summary(found.skipped_by_reason.get(NO_ROW, 0), not found.estimated)
        try:
            self.tally.check(self.dataset.data, self.dataset.indexer, is_complete=not found.estimated)
        except SpotfitError as error:
            found.refusal = str(error)
            found.warnings.append(f"Training would stop. {error}")
        return found
