"""The batch plan: a pure function of the seed, the epoch and a window of shards.

It knows nothing of workers or processes, so they cannot change what a step trains on.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

# Mixed into the seed, so that the three shuffles are independent.
_SHARD_ORDER, _SAMPLE_ORDER, _BATCH_ORDER = range(3)


class Position(NamedTuple):
    """The next batch to train on."""

    epoch: int = 0
    window: int = 0
    batch: int = 0


class Visit(NamedTuple):
    """One of the times that an epoch reads a shard."""

    shard: int
    copy: int
    """0 for the first time, and up to its source's `repeats` less one."""


def mixed(*parts: int | np.ndarray) -> np.ndarray:
    """Random 64-bit numbers that depend only on the parts: one number, or one for each item if a part is an array.

    This is SplitMix64. Unlike NumPy's generators, it is the same in every release.
    """
    state = np.zeros(1, np.uint64)
    for part in parts:
        state = (state ^ np.asarray(part).astype(np.uint64)) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return state


def _shuffled(count: int, *seed: int) -> np.ndarray:
    return np.argsort(mixed(*seed, np.arange(count)), kind="stable")


def plan_windows(
    sources: Sequence[int], repeats: Sequence[int], window: int, seed: int, epoch: int
) -> list[list[Visit]]:
    """An epoch's windows, each of at most `window` shards. Every source is spread evenly over the epoch.

    `sources` gives each shard's source, and `repeats` how often each source is read.
    """
    placed = []
    for source, times in enumerate(repeats):
        shards = np.flatnonzero(np.asarray(sources) == source)
        visits = [
            Visit(int(shard), copy)
            for copy in range(times)
            for shard in shards[_shuffled(len(shards), seed, _SHARD_ORDER, epoch, source, copy)]
        ]
        placed += [((at + 0.5) / len(visits), visit) for at, visit in enumerate(visits)]
    # A window is limited in distinct shards, since a second visit takes no more disk. Windows are even in size,
    # so that the last is not a poorly shuffled sliver.
    window_count = math.ceil(len(sources) / window)
    size = math.ceil(len(sources) / window_count)
    windows: list[list[Visit]] = [[]]
    held: set[int] = set()
    for _, visit in sorted(placed):
        if visit.shard not in held and len(held) == size:
            windows.append([])
            held = set()
        windows[-1].append(visit)
        held.add(visit.shard)
    return windows


def plan_batches(buckets: np.ndarray, batch_size: int, seed: int, epoch: int, window: int) -> list[np.ndarray]:
    """Global batches, as positions in `buckets`. All are full but at most one, and each position is in exactly one."""
    order = _shuffled(len(buckets), seed, _SAMPLE_ORDER, epoch, window)
    order = order[np.argsort(buckets[order], kind="stable")]
    whole, remainders = [], []
    for members in np.split(order, np.flatnonzero(np.diff(buckets[order])) + 1):
        cut = len(members) - len(members) % batch_size
        whole.append(members[:cut])
        remainders.append(members[cut:])
    order = np.concatenate(whole + remainders)
    batches = [order[start : start + batch_size] for start in range(0, len(order), batch_size)]
    return [batches[at] for at in _shuffled(len(batches), seed, _BATCH_ORDER, epoch, window)]


def balanced(batch: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Orders a batch so that its halves, quarters and so on hold about as much text: no process should wait."""
    return batch[np.argsort(-sizes, kind="stable")[_snake(len(batch))]]


@cache
def _snake(count: int) -> np.ndarray:
    """The order that deals 0, 1, 2… back and forth: each number's Gray code, read backwards, is its place."""
    places = [int(f"{number ^ number >> 1:024b}"[::-1], 2) for number in range(count)]
    return np.argsort(places)


def rank_slots(count: int, rank: int, processes: int) -> range:
    """The slots of a global batch that one process takes."""
    return range(count * rank // processes, count * (rank + 1) // processes)
