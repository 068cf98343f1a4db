import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import data, runs
from train.data.batch_loader import Loader
from train.data.batch_plan import Position, balanced, mixed, plan_batches, plan_windows, rank_slots
from train.data.pictures.buckets import bucket_sizes
from train.data.pictures.picture_samples import PictureReader

SIZES = ((32, 32), (64, 24), (24, 64))
seeds = st.integers(0, 2**63 - 1)


@given(st.lists(st.integers(0, 5), max_size=200), st.integers(1, 40), seeds)
def test_each_sample_is_in_one_batch_and_only_remainders_are_mixed(buckets, batch_size, seed):
    buckets = np.array(buckets, int)
    batches = plan_batches(buckets, batch_size, seed, 0, 0)
    assert sorted(at for batch in batches for at in batch) == list(range(len(buckets)))
    assert sum(len(batch) < batch_size for batch in batches) <= 1
    pure = sum(len(batch) == batch_size and len(set(buckets[batch])) == 1 for batch in batches)
    assert pure >= sum(count // batch_size for count in Counter(buckets.tolist()).values())


@given(
    st.lists(st.integers(0, 2), min_size=1, max_size=40),
    st.lists(st.integers(1, 4), min_size=3),
    st.integers(1, 9),
    seeds,
)
def test_windows_visit_each_shard_as_often_as_its_source_repeats(sources, repeats, size, seed):
    windows = plan_windows(sources, repeats, size, seed, 0)
    visits = sorted(visit for window in windows for visit in window)
    assert visits == [(shard, copy) for shard, source in enumerate(sources) for copy in range(repeats[source])]
    assert all(0 < len({visit.shard for visit in window}) <= size for window in windows)


@given(st.integers(0, 100), st.integers(1, 20))
def test_the_ranks_share_a_batch_evenly(count, processes):
    shares = [rank_slots(count, rank, processes) for rank in range(processes)]
    assert [slot for share in shares for slot in share] == list(range(count))
    assert max(map(len, shares)) - min(map(len, shares)) <= 1


def test_the_plan_is_pinned_because_stored_runs_depend_on_it():
    assert mixed(0)[0] == 0xE220A8397B1DCDAF  # SplitMix64's first output from the seed 0
    assert [batch.tolist() for batch in plan_batches(np.array([0, 1, 0, 1, 0, 2, 0]), 2, 7, 1, 3)] == [
        [1, 3],
        [5],
        [2, 0],
        [6, 4],
    ]


def steps(folder, batch_size, window, workers, processes, start=Position()):  # noqa: B008
    """For each step, its epoch, what all the ranks loaded, and the position after it."""
    recipe = runs.recipe(f"data.source={folder}/shards", f"data.workers={workers}", "data.crop=random")
    dataset = runs.dataset(recipe, Path(folder, "scratch"), seed=3, batch_size=batch_size, window=window)
    read = PictureReader(recipe.data)
    ranks = [Loader(dataset, read, rank, processes).batches(start, 2) for rank in range(processes)]
    return [
        (
            shares[0].epoch,
            [(each.id, each.seed, each.pixels().tobytes()) for share in shares for each in share.samples],
            shares[0].after,
        )
        for shares in zip(*ranks, strict=True)  # no rank runs out before another
    ]


@settings(max_examples=25)
@given(
    counts=st.lists(st.integers(0, 9), min_size=1, max_size=6).filter(any),
    batch_size=st.integers(1, 7),
    window=st.integers(1, 4),
    workers=st.integers(0, 4),
    processes=st.integers(1, 5),
    stop=st.integers(0, 100),
)
def test_every_sample_is_trained_once_an_epoch_in_the_same_step(counts, batch_size, window, workers, processes, stop):
    with tempfile.TemporaryDirectory(dir=".") as folder:
        ids = data.shards(f"{folder}/shards", counts, SIZES)
        alone = steps(folder, batch_size, window, 1, 1)
        for wanted in (0, 1):
            assert sorted(each[0] for epoch, loaded, _ in alone if epoch == wanted for each in loaded) == sorted(ids)
        assert steps(folder, batch_size, window, workers, processes) == alone
        stop %= len(alone)
        assert steps(folder, batch_size, window, workers, processes, alone[stop][2]) == alone[stop + 1 :]


def test_epochs_differ_in_order_and_in_noise():
    data.shards("shards", [8, 8])
    first, second = ([each[:2] for each in loaded] for _, loaded, _ in steps(".", 16, 2, 1, 1))
    assert [name for name, _ in first] != [name for name, _ in second]
    assert len({seed for _, seed in first + second}) == 32


@given(st.integers(1, 192))
def test_buckets_fit_the_model(sixteenths):
    sizes = bucket_sizes(16 * sixteenths)
    assert not (sizes % 16).any()
    assert sizes.prod(axis=1).max() == (16 * sixteenths) ** 2
    assert sizes.max() <= 3072


def test_each_process_gets_about_as_much_text():
    sizes = np.random.default_rng(0).integers(10, 1000, 64)
    ordered = sizes[balanced(np.arange(64), sizes)]
    shares = [ordered[list(rank_slots(64, rank, 8))].sum() for rank in range(8)]
    assert sorted(ordered) == sorted(sizes)
    assert max(shares) < 1.05 * min(shares)
