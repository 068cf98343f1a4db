"""Follows the batch plan ahead of training: stages the next window, and decodes this process's share of each batch.

Decoding runs in threads. The decoders release the GIL, and pixels need no copy through shared memory.
"""

import random
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import count
from queue import Full, Queue
from typing import Any, NamedTuple

import xxhash

from spotfit.errors import BadSample, SpotfitError
from spotfit.inputs.pictures import Header
from spotfit.paths import usable_cores
from train.data.captions import caption_for_epoch
from train.data.dataset import Dataset, Window
from train.data.decode import CENTER, decode_to_size
from train.data.plan import Position, Visit, rank_slots
from train.data.skips import LOAD_FAULTS, UNDECODABLE
from train.data.staging import StagedShard
from train.threads import Workers

MAX_AUTO_WORKERS = 8
RANGE_WORKERS = 16  # they mostly wait for the store


class SampleId(NamedTuple):
    shard: str
    key: str


@dataclass
class Sample:
    slot: int
    """Its place in the global batch."""
    id: SampleId
    caption: str
    drops_caption: bool
    seed: int
    weight: float
    size: tuple[int, int]
    picture_id: str
    """Equal for samples whose pixels are equal."""
    pixels: Callable[[], Any]
    """Height × width × RGB, uint8. Ready, unless the task said that it would not need them."""


class _Ids(Sequence[SampleId]):
    """Looked up when they are asked for. Of hundreds of processes, only the first ever asks."""

    def __init__(self, window: Window, entries: Any) -> None:
        self.window, self.entries = window, entries

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, slot: Any) -> Any:
        shard = self.window.shards[self.window.shard_of[entry := self.entries[slot]]]
        return SampleId(shard.shard.name, shard.rows["key"][self.window.row_of[entry]].as_py())


@dataclass
class Batch:
    epoch: int
    after: Position
    ids: Sequence[SampleId]
    """Of the global batch."""
    samples: list[Any]
    """This process's share, without those that failed to load."""
    faults: dict[int, str] = field(default_factory=dict)
    """Why each of those failed, by slot."""


def worker_count(setting: int | str, processes: int) -> int:
    if isinstance(setting, int):
        return max(1, setting)
    return max(1, min(MAX_AUTO_WORKERS, usable_cores() // processes))


class Loader:
    def __init__(
        self,
        dataset: Dataset,
        rank: int = 0,
        processes: int = 1,
        *,
        skips_pixels: Callable[[str], bool] = lambda picture_id: False,
        hold: Callable[[Any], Any] = lambda pixels: pixels,
    ) -> None:
        """`hold` moves decoded pixels to where the task wants them, such as pinned memory."""
        self.dataset, self.rank, self.processes = dataset, rank, processes
        self.skips_pixels, self.hold = skips_pixels, hold
        self.workers = worker_count(dataset.data.workers, processes)
        if dataset.stager.shared and dataset.data.workers == "auto":
            self.workers = RANGE_WORKERS
        self.storage_seconds = 0.0
        """How long training has waited for windows that had not arrived."""

    def batches(
        self, start: Position, epochs: int | None, on_window: Callable[[Window], None] = lambda window: None
    ) -> Generator[Batch, None, None]:
        """`on_window` is called in order with the batches, for each window that is entered at its start."""
        share = -(-self.dataset.batch_size // self.processes)
        ready: Queue[Any] = Queue(max(2, 4 * self.workers // share))
        stopped = threading.Event()

        def put(item: Any) -> bool:
            while not stopped.is_set():
                try:
                    ready.put(item, timeout=0.1)
                    return True
                except Full:
                    continue
            return False

        def produce() -> None:
            try:
                all(map(put, self._planned(start, epochs, decoders, stager)))
                put(None)
            except BaseException as error:
                put(error)

        with Workers(self.workers) as decoders, Workers(1) as stager:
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
        """Planning takes no time, so an empty queue means that a window is late."""
        started = time.perf_counter()
        item = ready.get()
        self.storage_seconds += time.perf_counter() - started
        return item

    def _windows(self, start: Position, epochs: int | None, stager: Workers) -> Iterator[Window]:
        def upcoming() -> Iterator[tuple[int, int, list[list[Visit]]]]:
            for epoch in count(start.epoch) if epochs is None else range(start.epoch, epochs):
                windows = self.dataset.windows(epoch)
                yield from ((epoch, n, windows) for n in range(start.window * (epoch == start.epoch), len(windows)))

        opening = (stager.submit(self.dataset.open, *arguments) for arguments in upcoming())
        arriving = next(opening, None)
        while arriving:
            window = arriving.result()
            arriving = next(opening, None)
            yield window

    def _planned(
        self, start: Position, epochs: int | None, decoders: Workers, stager: Workers
    ) -> Iterator[Window | tuple[Batch, dict[int, Future[Any]]]]:
        has_samples = start[1:] != (0, 0)
        for window in self._windows(start, epochs, stager):
            first = start.batch if (window.epoch, window.number) == start[:2] else 0
            if not first:
                yield window
            following = Position(window.epoch + 1) if window.is_last else Position(window.epoch, window.number + 1)
            for number, entries in enumerate(window.batches[first:], first + 1):
                decoding = {
                    slot: decoders.submit(self._load, slot, window, entries[slot])
                    for slot in rank_slots(len(entries), self.rank, self.processes)
                }
                after = following if number == len(window.batches) else Position(window.epoch, window.number, number)
                yield Batch(window.epoch, after, _Ids(window, entries), []), decoding
            has_samples |= bool(window.batches)
            if window.is_last and not has_samples:
                raise SpotfitError(
                    "data.source has no sample that can be trained on.\nRun `spotfit inspect` to see why."
                )

    def _load(self, slot: int, window: Window, entry: int) -> Any:
        shard, row = window.shards[window.shard_of[entry]], int(window.row_of[entry])
        try:
            return self.sample(shard, row, window.bucket_of[entry], int(window.seed_of[entry]), slot)
        except BadSample as reason:  # its slot stays empty, and the tally counts it
            return str(reason) if str(reason) in LOAD_FAULTS else UNDECODABLE

    def sample(self, shard: StagedShard, number: int, bucket: int, seed: int, slot: int = 0) -> Any:
        data, row, chance = self.dataset.data, shard.row(number), random.Random(seed)
        drops_caption, anchor = chance.random() < data.caption_dropout, (chance.random(), chance.random())
        anchor = anchor if data.crop == "random" else CENTER
        width, height = self.dataset.sizes[bucket].tolist()
        header, content = Header(*(row[name] for name in Header._fields)), shard.read(row)
        picture_id = f"{xxhash.xxh3_128_hexdigest(content)}-{width}x{height}-{anchor}"

        def decode() -> Any:
            return self.hold(decode_to_size(content, header, (width, height), anchor))

        decoded = None if self.skips_pixels(picture_id) else decode()
        return Sample(
            slot,
            SampleId(shard.shard.name, row["key"]),
            caption_for_epoch(row["caption"], data.tags, seed + 1),
            drops_caption,
            seed,
            shard.weight,
            (width, height),
            picture_id,
            decode if decoded is None else lambda: decoded,
        )
