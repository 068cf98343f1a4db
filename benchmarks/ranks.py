"""What the batch plan costs one process of a very large job, and the bytes that each node of a small one reads.

python -m benchmarks.ranks. The plan is the trainer's own, over a whole epoch. Its shards are only numbers.
"""

import argparse
import resource
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks.debian import STAMPS
from spotfit.inputs.packer import pack
from spotfit.recipe import load_recipe
from spotfit.specs.task_spec import spec_of
from train.data.batch_loader import Loader
from train.data.batch_plan import Position, mixed, plan_batches, plan_windows, rank_slots
from train.data.dataset import MAX_WINDOW
from train.data.pictures.picture_kind import Pictures
from train.data.pictures.picture_samples import PictureReader
from train.data.shared_indexes import SharedIndexes

SHARD_SAMPLES, BUCKETS, BATCH_SIZE = 10_000, 9, 4096


def simulate(samples: int, ranks: int) -> None:
    started, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    windows = plan_windows([0] * (samples // SHARD_SAMPLES), [1], MAX_WINDOW, seed=0, epoch=0)
    ordered, steps, own, rows = time.perf_counter() - started, 0, 0, np.arange(SHARD_SAMPLES)
    for number, visits in enumerate(windows):
        seeds = np.concatenate([mixed(0, 0, visit.shard, visit.copy, rows, 0) for visit in visits])
        batches = plan_batches(seeds % np.uint64(BUCKETS), BATCH_SIZE, 0, 0, number)
        steps, own = steps + len(batches), own + sum(len(rank_slots(len(each), ranks - 1, ranks)) for each in batches)
    seconds, grown = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    taken = [batch[slot] for batch in batches for rank in range(ranks) for slot in rank_slots(len(batch), rank, ranks)]
    if sorted(taken) != list(range(len(seeds))):
        raise SystemExit("The ranks together do not take each sample of the last window once.")
    print(f"{samples:,} samples on {ranks} ranks: {steps:,} steps, in which the last rank takes {own:,} samples.")
    print(f"Ordering the shards: {ordered:.2f} s. Each of {len(windows):,} windows: {seconds / len(windows):.2f} s.")
    print(f"The epoch: {seconds:.0f} s, or {1000 * seconds / steps:.1f} ms a step. Memory: {grown / 1000:.0f} MB more.")


def bytes_read(pictures: Path, nodes: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        pack(pictures, Path(folder, "shards"), shard_samples=50)
        settings = [f"output={folder}", f"data.source={folder}/shards", "data.trigger=a", "data.window=4"]
        recipe = load_recipe("demo", settings)
        shards = spec_of(recipe).data.shards(recipe.data.source)

        def epoch(node: int) -> int:
            dataset = Pictures(recipe, Path(folder, f"disk-{node}")).dataset(shards)
            dataset.stager.shared = SharedIndexes(recipe.run_location, node, nodes)
            with closing(Loader(dataset, PictureReader(recipe.data), node, nodes).batches(Position(), 1)) as batches:
                all(batches)
            return dataset.stager.traffic.total

        whole = sum(shard.file.size for shard in shards)
        shares = ", ".join(f"{each / whole:.0%}" for each in ThreadPoolExecutor(nodes).map(epoch, range(nodes)))
    print(f"Of {whole / 1e6:.0f} MB in {len(shards)} shards on a shared disk, {nodes} nodes read {shares}.")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=10**9)
    parser.add_argument("--ranks", type=int, default=512)
    parser.add_argument("--pictures", type=Path, default=STAMPS)
    options = parser.parse_args(arguments)
    simulate(options.samples, options.ranks)
    bytes_read(options.pictures, 4)


if __name__ == "__main__":
    main()
