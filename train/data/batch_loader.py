"""The loader, which runs ahead of training: it stages the next window, and decodes this process's share of a batch.

Decoding runs in threads. The decoders release the GIL, and pixels need no copy through shared memory.
"""

import math
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import count
from queue import Full, Queue
from typing import Any, NamedTuple

from spotfit.errors import BadSample, SpotfitError
from spotfit.paths import cores_for_each
from train.data.batch_plan import Position, Visit, rank_slots
from train.data.dataset import Dataset, Window
from train.data.staged_shard import StagedShard
from train.threads import ThreadPool

MAX_AUTO_WORKERS = 8
RANGE_WORKERS = 16  # they mostly wait for the store


class SampleId(NamedTuple):
    """A sample's name in logs and messages. A key is unique only within its shard."""

    shard: str
    key: str


class Pick(NamedTuple):
    """One sample of a batch, as the batch plan has chosen it."""

    shard: StagedShard
    row: int
    bucket: int = 0
    seed: int = 0
    """For all of this sample's randomness in this epoch."""
    slot: int = 0
    """Its place in the global batch."""

    @property
    def id(self) -> SampleId:
        return SampleId(self.shard.shard.name, self.shard.rows["key"][self.row].as_py())


@dataclass(kw_only=True)
class Sample:
    """What every kind of sample has. Each kind adds its content."""

    slot: int
    id: SampleId
    weight: float
    size: Any = 0
    """What samples must have alike to share a micro-batch well, such as a picture's shape or a text's length."""
    tokens_lost: int = 0
    """From the end of a text that was too long."""


SampleReader = Callable[[Pick], Sample]
"""Loads a sample, in one of the loader's threads. It raises `BadSample` for one that cannot be trained on."""


def _pick(slot: int, window: Window, entry: int) -> Pick:
    shard = window.shards[window.shard_of[entry]]
    return Pick(shard, int(window.row_of[entry]), int(window.bucket_of[entry]), int(window.seed_of[entry]), slot)


class _Ids(Sequence[SampleId]):
    """A batch's ids, looked up when they are asked for: of hundreds of processes, only the first ever asks."""

    def __init__(self, window: Window, entries: Any) -> None:
        self.window = window
        self.entries = entries

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, slot: Any) -> Any:
        entry = self.entries[slot]
        shard = self.window.shards[self.window.shard_of[entry]]
        return SampleId(shard.shard.name, shard.rows["key"][self.window.row_of[entry]].as_py())

    def place_of(self, slot: int) -> str:
        entry = self.entries[slot]
        return f"{self.window.shard_of[entry]}:{self.window.row_of[entry]}"


@dataclass
class Batch:
    """One step's samples."""

    epoch: int
    after: Position
    """The position of the next batch."""
    ids: Sequence[SampleId]
    """The samples of the global batch, which all processes share between them."""
    samples: list[Any]
    """This process's share, without those that failed to load."""
    faults: dict[int, str] = field(default_factory=dict)
    """Why each of those failed, by slot."""
    coming: Iterable[Pick] = ()
    """This process's share of the window's later batches, for a task that works ahead. It can be read once."""
    place_of: Callable[[int], str] = str
    """A slot's shard and row, by number. Unlike its id, that stays the same when a run's data is moved."""


def worker_count(setting: int | str, processes: int) -> int:
    """The decoding threads for each of a machine's `processes`, given `data.workers`."""
    if isinstance(setting, int):
        return max(1, setting)
    return cores_for_each(processes, most=MAX_AUTO_WORKERS)


class Loader:
    """Gives one process its share of each batch."""

    def __init__(self, dataset: Dataset, read: SampleReader, rank: int = 0, processes: int = 1) -> None:
        self.dataset = dataset
        self.read = read
        self.rank = rank
        self.processes = processes
        self.workers = worker_count(dataset.data.workers, processes)
        if dataset.stager.shared and dataset.data.workers == "auto":
            self.workers = RANGE_WORKERS
        self.storage_seconds = 0.0
        """How long training has waited for windows that had not arrived."""

    def batches(
        self, start: Position, epochs: int | None, on_window: Callable[[Window], None] = lambda window: None
    ) -> Generator[Batch, None, None]:
        """The batches from `start` to the end of epoch number `epochs`, or without end if that is None.

        `on_window` is called in order with the batches, for each window that is entered at its start.
        """
        share = math.ceil(self.dataset.batch_size / self.processes)
        # A thread plans ahead into this queue: windows, batches being decoded, and last None or an error.
        ready: Queue[Any] = Queue(max(2, 4 * self.workers // share))
        stopped = threading.Event()

        def put(item: Any) -> bool:
            """Waits for room in the queue. False if the consumer has gone meanwhile."""
            while not stopped.is_set():
                try:
                    ready.put(item, timeout=0.1)
                    return True
                except Full:
                    continue
            return False

        def produce() -> None:
            try:
                for item in self._planned(start, epochs, decoders, stager):
                    if not put(item):
                        return
                put(None)
            except BaseException as error:
                put(error)

        with ThreadPool(self.workers) as decoders, ThreadPool(1) as stager:
            threading.Thread(target=produce, daemon=True).start()
            try:
                while (item := self._next_item(ready)) is not None:
                    if isinstance(item, BaseException):
                        raise item
                    if isinstance(item, Window):
                        on_window(item)
                    else:
                        batch, decoding = item
                        loaded = {slot: future.result() for slot, future in decoding.items()}
                        batch.faults = {slot: each for slot, each in loaded.items() if isinstance(each, str)}
                        batch.samples = [each for each in loaded.values() if not isinstance(each, str)]
                        yield batch
            finally:
                stopped.set()

    def _next_item(self, ready: Queue[Any]) -> Any:
        started = time.perf_counter()  # planning takes no time, so an empty queue means that a window is late
        item = ready.get()
        self.storage_seconds += time.perf_counter() - started
        return item

    def _windows(self, start: Position, epochs: int | None, stager: ThreadPool) -> Iterator[Window]:
        """The windows from `start` on. Each is staged while the one before it trains."""

        def upcoming() -> Iterator[tuple[int, int, list[list[Visit]]]]:
            numbers = count(start.epoch) if epochs is None else range(start.epoch, epochs)
            for epoch in numbers:
                windows = self.dataset.windows(epoch)
                first = start.window if epoch == start.epoch else 0
                yield from ((epoch, number, windows) for number in range(first, len(windows)))

        opening = (stager.submit(self.dataset.open, *arguments) for arguments in upcoming())
        arriving = next(opening, None)
        while arriving:
            window = arriving.result()
            arriving = next(opening, None)
            yield window

    def _planned(
        self, start: Position, epochs: int | None, decoders: ThreadPool, stager: ThreadPool
    ) -> Iterator[Window | tuple[Batch, dict[int, Future[Any]]]]:
        """Each window that is entered at its start, and each batch with its samples' futures by slot."""
        has_samples = start != Position(start.epoch)  # a run that stopped within an epoch had some
        for window in self._windows(start, epochs, stager):
            is_starting_window = window.epoch == start.epoch and window.number == start.window
            first = start.batch if is_starting_window else 0
            if first == 0:
                yield window
            following = Position(window.epoch + 1) if window.is_last else Position(window.epoch, window.number + 1)
            for number, entries in enumerate(window.batches[first:], first + 1):
                decoding = {
                    slot: decoders.submit(self._load, slot, window, entries[slot])
                    for slot in rank_slots(len(entries), self.rank, self.processes)
                }
                after = following if number == len(window.batches) else Position(window.epoch, window.number, number)
                ids, coming = _Ids(window, entries), self._picks(window, number)
                yield Batch(window.epoch, after, ids, [], coming=coming, place_of=ids.place_of), decoding
            has_samples |= bool(window.batches)
            if window.is_last and not has_samples:
                raise SpotfitError(
                    "data.source has no sample that can be trained on.\nRun `spotfit inspect` to see why."
                )

    def _picks(self, window: Window, first_batch: int) -> Iterator[Pick]:
        for entries in window.batches[first_batch:]:
            for slot in rank_slots(len(entries), self.rank, self.processes):
                yield _pick(slot, window, entries[slot])

    def _load(self, slot: int, window: Window, entry: int) -> Sample | str:
        """The sample, or why it cannot be loaded."""
        try:
            return self.read(_pick(slot, window, entry))
        except BadSample as reason:  # its slot stays empty, and the tally counts it
            return str(reason)
