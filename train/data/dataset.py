"""A run's shards, and the windows of them that are on this machine."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from spotfit.console import size_text
from spotfit.errors import SpotfitError
from spotfit.inputs.shards import Shard, is_tar_name
from spotfit.recipe.schema import Data, Source
from train.data.batch_plan import Visit, balanced, mixed, plan_batches, plan_windows
from train.data.data_account import DataAccount
from train.data.formats.compression import COMPRESSED
from train.data.index import Indexer
from train.data.lots import LOT, limit_by_chance, limit_by_count
from train.data.staged_shard import StagedShard
from train.data.stager import Stager, footprint
from train.threads import ThreadPool

WINDOW_BYTES = 4 * 10**9
MAX_WINDOW = 64
# One window trains, one arrives, and a slower process may still be in the one before.
WINDOWS_ON_DISK = 3
PARALLEL_DOWNLOADS = 4
TEXT_UNPACKS_BY = 4  # about, for prose and JSON


class Grouping(ABC):
    """Says which samples of a kind belong in a batch together."""

    @abstractmethod
    def buckets(self, shard: StagedShard, rows: np.ndarray) -> np.ndarray:
        """A number for each of these rows. Batches are made of rows with the same number, as far as they go."""

    def views(self, shard: StagedShard, rows: np.ndarray, data: Data) -> np.ndarray:
        """In how many forms an epoch holds each of these rows, such as a picture at several resolutions."""
        return np.ones(len(rows), int)

    def buckets_of_views(self, shard: StagedShard, rows: np.ndarray, views: np.ndarray, data: Data) -> np.ndarray:
        """As `buckets`, for each row in the form that `views` numbers, from 0."""
        return self.buckets(shard, rows)

    def costs(self, shard: StagedShard, rows: np.ndarray) -> np.ndarray | None:
        """The work in each of these rows, by which a batch is shared out evenly. None if all take the same."""
        return None


@dataclass
class Window:
    """The shards that are shuffled together, and their batches.

    The arrays have an entry for each time that a sample is trained. A batch is a list of those entries.
    """

    epoch: int
    number: int
    is_last: bool
    first_visits: list[StagedShard]
    """The shards that the epoch meets here for the first time, so that each is counted once."""
    shards: dict[int, StagedShard]
    shard_of: np.ndarray
    row_of: np.ndarray
    bucket_of: np.ndarray
    seed_of: np.ndarray
    batches: list[np.ndarray]


class _Entries(NamedTuple):
    """One visit's part of a window's arrays."""

    shards: np.ndarray
    rows: np.ndarray
    buckets: np.ndarray
    seeds: np.ndarray


class Dataset:
    """A run's shards, in the order that the batch plan gives them. `DataKind.dataset` makes one."""

    def __init__(
        self,
        indexer: Indexer,
        grouping: Grouping,
        data: Data,
        shards: list[Shard],
        scratch: Path,
        *,
        seed: int,
        batch_size: int,
        window: int | None = None,
        sources: list[Source] | None = None,
        held_out: bool = False,
        account: DataAccount | None = None,
    ) -> None:
        """With `held_out` it gives the rows of `data.holdout`, and no others."""
        self.indexer = indexer
        self.grouping = grouping
        self.data = data
        self.shards = shards
        self.seed = seed
        self.batch_size = batch_size
        self.sources = sources or data.source
        self.held_out = held_out
        self.account = account
        self.stager = Stager(indexer, data, self.sources, scratch)
        self.only_batches: int | None = None
        """For a timed trial: every epoch is the first one's first few batches."""
        self.shards_with_lots = [number for number, shard in enumerate(shards) if self.sources[shard.source].trigger]
        """The numbers of those that `data.holdout` draws from: all but the sources for regularisation."""
        sizes = [shards[number].file.size for number in self.shards_with_lots]
        self.counts_lots = 0 < len(sizes) <= MAX_WINDOW and sum(sizes) <= WINDOW_BYTES
        """Whether they are all read to hold out an exact share. By chance, a small set could get none."""
        self.window_size = window or self._choose_window_size()

    def _choose_window_size(self) -> int:
        """The number of shards in a window. It refuses a disk that cannot hold windows of even one."""
        largest = max(self.shards, key=lambda shard: footprint(shard.file)).file
        fitting = self.stager.disk.capacity // max(1, WINDOWS_ON_DISK * footprint(largest))
        if not fitting:
            raise SpotfitError(
                f"data.disk_gb allows {size_text(self.stager.disk.capacity)}, but shards like {largest.name} need "
                f"{size_text(WINDOWS_ON_DISK * footprint(largest))}.\n"
                "Raise it, put compute.scratch on a larger disk, or split the data into smaller files."
            )
        if isinstance(self.data.window, int):
            return self.data.window
        if COMPRESSED.search(largest.name.lower()) and not is_tar_name(largest.name):
            fitting = max(1, fitting // TEXT_UNPACKS_BY)
        average = sum(shard.file.size for shard in self.shards) // len(self.shards)
        return min(MAX_WINDOW, fitting, max(2, WINDOW_BYTES // self.indexer.slowness // max(1, average)))

    def windows(self, epoch: int) -> list[list[Visit]]:
        """The plan of an epoch: the visits of each of its windows."""
        repeats = [source.repeats for source in self.sources]
        sources = [shard.source for shard in self.shards]
        if self.only_batches:
            return plan_windows(sources, repeats, self.window_size, self.seed, epoch=0)[:1]
        return plan_windows(sources, repeats, self.window_size, self.seed, epoch)

    def stage(self, numbers: Iterable[int]) -> dict[int, StagedShard]:
        """Brings these shards to this machine and indexes them. Remote ones are fetched side by side."""
        staged = self._staged(numbers)
        for shard in staged.values():
            if self.data.holdout and LOT in shard.rows.column_names:
                shard.hold_out_below(self._limit_of_lots)
        if self.account:
            for number, shard in staged.items():
                self.account.add(number, shard, self.indexer)
        return staged

    @cached_property
    def _limit_of_lots(self) -> int:
        if not self.counts_lots:
            return limit_by_chance(self.data.holdout)
        # One at a time, since `data.window` may allow no more on the disk.
        indexes = (self._staged([number])[number].rows for number in self.shards_with_lots)
        return limit_by_count(self.data.holdout, indexes)

    def _staged(self, numbers: Iterable[int]) -> dict[int, StagedShard]:
        wanted = {number: self.shards[number] for number in numbers}
        if shared := self.stager.shared:  # its own come first, since other nodes wait for them
            wanted = dict(sorted(wanted.items(), key=lambda item: not shared.is_mine(item[1])))
        stage = partial(self.stager.stage, window={})
        if all(shard.file.is_local for shard in wanted.values()):
            return {number: stage(shard) for number, shard in wanted.items()}
        with ThreadPool(PARALLEL_DOWNLOADS) as pool:
            staged: dict[int, Future[StagedShard]] = {n: pool.submit(stage, shard) for n, shard in wanted.items()}
            return {number: future.result() for number, future in staged.items()}

    def open(self, epoch: int, number: int, windows: list[list[Visit]]) -> Window:
        """Stages one of the epoch's `windows`, and plans its batches."""
        visits = windows[number]
        planned = 0 if self.only_batches else epoch  # the epoch whose order is used
        staged = self.stage(visit.shard for visit in visits)
        parts = [self._entries(staged[visit.shard], visit, planned) for visit in visits]
        shard_of, row_of, bucket_of, seed_of = (np.concatenate(column) for column in zip(*parts, strict=True))
        first_visits = [staged[visit.shard] for visit in visits if visit.copy == 0]
        batches = plan_batches(bucket_of, self.batch_size, self.seed, planned, number)[: self.only_batches]
        costs = [self.grouping.costs(staged[visit.shard], part.rows) for visit, part in zip(visits, parts, strict=True)]
        if known := [each for each in costs if each is not None]:
            cost_of = np.concatenate(known)
            batches = [balanced(batch, cost_of[batch]) for batch in batches]
        is_last = number == len(windows) - 1
        return Window(epoch, number, is_last, first_visits, staged, shard_of, row_of, bucket_of, seed_of, batches)

    def _entries(self, staged: StagedShard, visit: Visit, epoch: int) -> _Entries:
        chosen = staged.usable
        if self.held_out:  # each is scored once, however often its source repeats
            chosen = staged.held_out if visit.copy == 0 else np.empty(0, int)
        repeats = np.ones(len(chosen), int) if self.held_out else staged.rows["repeats"].to_numpy()[chosen]
        times = repeats * self.grouping.views(staged, chosen, self.data)
        rows = np.repeat(chosen, times)
        # 0, 1, 2… within each row's entries, so that each has a seed of its own.
        turn = np.arange(len(rows)) - np.repeat(np.cumsum(times) - times, times)
        seeds = mixed(self.seed, epoch, visit.shard, visit.copy, rows, turn)
        buckets = self.grouping.buckets_of_views(staged, rows, turn // np.repeat(repeats, times), self.data)
        return _Entries(np.full(len(rows), visit.shard), rows, buckets, seeds)
