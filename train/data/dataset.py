"""A run's shards, and the windows of them that are on this machine."""

from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from spotfit.console import size_text
from spotfit.errors import SpotfitError, did_you_mean, first_few
from spotfit.inputs.shards import Shard
from spotfit.recipe.schema import Data, Recipe, Source, TaskName
from spotfit.storage.listing import File
from train.data.buckets import bucket_sizes, nearest_buckets
from train.data.plan import Visit, balanced, mixed, plan_batches, plan_windows
from train.data.sharing import SharedIndexes
from train.data.staging import StagedShard, Stager, footprint
from train.data.texts.staging import TextStager
from train.session import Session
from train.threads import Workers

WINDOW_BYTES = 4 * 10**9
MAX_WINDOW = 64
# One window trains, one arrives, and a slower process may still be in the one before.
WINDOWS_ON_DISK = 3
PARALLEL_DOWNLOADS = 4


@dataclass
class Window:
    """The arrays have an entry for each time that a sample is trained."""

    epoch: int
    number: int
    is_last: bool
    first_visits: list[StagedShard]
    shards: dict[int, StagedShard]
    shard_of: np.ndarray
    row_of: np.ndarray
    bucket_of: np.ndarray
    seed_of: np.ndarray
    batches: list[np.ndarray]


class Dataset:
    def __init__(
        self,
        data: Data,
        shards: list[Shard],
        table: File | None,
        scratch: Path,
        *,
        seed: int,
        batch_size: int,
        window: int | None = None,
        sources: list[Source] | None = None,
        task: TaskName = "sd3",
        held_out: bool = False,
    ) -> None:
        """With `held_out` it gives the rows of `data.holdout`, and no others."""
        self.data, self.shards, self.seed, self.batch_size = data, shards, seed, batch_size
        self.sources = sources or data.source
        self.is_text, self.held_out = task != "sd3", held_out
        self.stager = (
            TextStager(data, self.sources, scratch, is_classifier=task == "text-classification")
            if self.is_text
            else Stager(data, self.sources, table, scratch)
        )
        self.sizes = bucket_sizes(data.resolution, data.buckets)
        self.only_batches: int | None = None
        """For a timed trial: every epoch is the first one's first few batches."""
        self.window_size = window or self._choose_window_size()

    @classmethod
    def of(cls, recipe: Recipe, shards: list[Shard], table: File | None, scratch: Path, **options: Any) -> Self:
        options = {"seed": recipe.train.seed, "batch_size": recipe.train.batch_size, "task": recipe.task, **options}
        return cls(options.pop("data", recipe.data), shards, table, scratch, **options)

    @classmethod
    def of_session(cls, session: Session, shards: list[Shard], **options: Any) -> Self:
        dataset = cls.of(session.recipe, shards, session.table, session.scratch, **options)
        dataset.only_batches = session.trial_batches
        if session.nodes > 1:
            dataset.stager.shared = SharedIndexes(session.recipe.run_location, session.node, session.nodes)
        return dataset

    def _choose_window_size(self) -> int:
        largest = max(self.shards, key=lambda shard: footprint(shard.file)).file
        fitting = self.stager.disk.capacity // max(1, WINDOWS_ON_DISK * footprint(largest))
        if not fitting:
            raise SpotfitError(
                f"data.disk_gb allows {size_text(self.stager.disk.capacity)}, but shards like {largest.name} need "
                f"{size_text(WINDOWS_ON_DISK * footprint(largest))}.\n"
                "Raise it, put compute.scratch on a larger disk, or pack smaller shards."
            )
        if isinstance(self.data.window, int):
            return self.data.window
        average = sum(shard.file.size for shard in self.shards) // len(self.shards)
        return min(MAX_WINDOW, fitting, max(2, WINDOW_BYTES // max(1, average)))

    def windows(self, epoch: int) -> list[list[Visit]]:
        repeats = [source.repeats for source in self.sources]
        sources, epoch = [shard.source for shard in self.shards], 0 if self.only_batches else epoch
        return plan_windows(sources, repeats, self.window_size, self.seed, epoch)[: 1 if self.only_batches else None]

    def stage(self, numbers: Iterable[int]) -> dict[int, StagedShard]:
        wanted = {number: self.shards[number] for number in numbers}
        if shared := self.stager.shared:  # its own come first, since other nodes wait for them
            wanted = dict(sorted(wanted.items(), key=lambda item: not shared.is_mine(item[1])))
        if all(shard.file.is_local for shard in wanted.values()):
            return {number: self.stager.stage(shard) for number, shard in wanted.items()}
        with Workers(PARALLEL_DOWNLOADS) as pool:
            staged: dict[int, Future[StagedShard]] = {n: pool.submit(self.stager.stage, s) for n, s in wanted.items()}
            return {number: future.result() for number, future in staged.items()}

    def open(self, epoch: int, number: int, windows: list[list[Visit]]) -> Window:
        visits, planned = windows[number], 0 if self.only_batches else epoch
        staged = self.stage(visit.shard for visit in visits)
        parts = [self._entries(staged[visit.shard], visit, planned) for visit in visits]
        shard_of, row_of, bucket_of, seed_of = (np.concatenate(column) for column in zip(*parts, strict=True))
        first_visits = [staged[visit.shard] for visit in visits if visit.copy == 0]
        batches = plan_batches(bucket_of, self.batch_size, self.seed, planned, number)[: self.only_batches]
        if self.is_text:
            sizes = np.concatenate(
                [staged[v.shard].sizes[rows] for v, (_, rows, *_) in zip(visits, parts, strict=True)]
            )
            batches = [balanced(batch, sizes[batch]) for batch in batches]
        is_last = number == len(windows) - 1
        return Window(epoch, number, is_last, first_visits, staged, shard_of, row_of, bucket_of, seed_of, batches)

    def _entries(self, staged: StagedShard, visit: Visit, epoch: int) -> tuple[np.ndarray, ...]:
        chosen = staged.held_out[: None if visit.copy == 0 else 0] if self.held_out else staged.usable
        repeats = staged.rows["repeats"].to_numpy()[chosen]
        rows = np.repeat(chosen, repeats)
        turn = np.arange(len(rows)) - np.repeat(np.cumsum(repeats) - repeats, repeats)
        seeds = mixed(self.seed, epoch, visit.shard, visit.copy, rows, turn)
        return np.full(len(rows), visit.shard), rows, self._buckets(staged, rows), seeds

    def _buckets(self, staged: StagedShard, rows: np.ndarray) -> np.ndarray:
        if self.is_text:
            return np.zeros(len(rows), int)
        widths, heights = (staged.rows[side].to_numpy()[rows] for side in ("width", "height"))
        return nearest_buckets(widths, heights, self.sizes)

    def check_fields(self, staged: Iterable[StagedShard]) -> None:
        """Refuses a template or filter that names a field which neither the table nor any of these samples has."""
        table = self.stager.table
        in_samples = {name for shard in staged for name in shard.notes.fields}
        known = sorted(in_samples.union(table.columns if table else ()))
        for field in self.stager.captioner.required_fields:
            if field not in in_samples and not (table and field in table.found):
                key = "filter" if field in self.stager.captioner.filter_fields else "caption"
                where = table.file.name if table else "the samples' JSON"
                there = f"It has {first_few(known, 12)}." if known else "There is none; a table goes in data.metadata."
                raise SpotfitError(
                    f"data.{key} names {field}, which is not in {where}.{did_you_mean(field, known)}\n{there}"
                )
