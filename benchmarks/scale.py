"""The loader's time and memory at ten times the data, and with a table of ten million rows.

python -m benchmarks.scale. Each case runs in a process of its own, with an empty scratch folder.
"""

import argparse
import io
import multiprocessing
import re
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from spotfit.inputs.shards import find_table
from spotfit.recipe.schema import Recipe
from spotfit.specs.task_spec import spec_of
from train.data.batch_loader import Loader
from train.data.batch_plan import Position
from train.data.formats.archives import raw_mode
from train.data.pictures.picture_kind import Pictures
from train.data.pictures.picture_samples import PictureReader


def write_shards(folder: Path, shards: int, samples_each: int, key_step: int = 1) -> str:
    blocks = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    Image.fromarray(blocks).resize((96, 64)).save(picture := io.BytesIO(), "JPEG")
    folder.mkdir()
    for shard in range(shards):
        with tarfile.open(folder / f"{shard:04}.tar", "w") as archive:
            for number in range(shard * samples_each, (shard + 1) * samples_each):
                for kind, content in (("jpg", picture.getvalue()), ("txt", b"picture %d" % number)):
                    member = tarfile.TarInfo(f"{number * key_step:08}.{kind}")
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))
    return str(folder)


def write_table(path: Path, rows: int) -> str:
    with path.open("w") as table:
        table.write("id,title,tags,score\n")
        for row in range(rows):
            table.write(f"{row:08},The title of post {row},tag_{row % 997} tag_{row % 7919} long_hair sky,{row % 50}\n")
    return str(path)


def load(settings: dict[str, object], epochs: int) -> tuple[int, float, float]:
    """The samples, the seconds, and the process's peak memory in MB."""
    raw_mode()
    recipe = Recipe.model_validate({"name": "scale", "model": "tiny", "data": {"resolution": 64, **settings}})
    data, started = recipe.data, time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch:
        shards, table = spec_of(recipe).data.shards(data.source), find_table(data.metadata, {})
        dataset = Pictures(recipe, Path(scratch), table.file if table else None).dataset(shards, batch_size=64)
        samples = sum(len(batch.samples) for batch in Loader(dataset, PictureReader(data)).batches(Position(), epochs))
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return samples, time.perf_counter() - started, int(peak) * 1024 / 1e6


def report(case: str, epochs: int = 1, **settings: object) -> None:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        samples, seconds, megabytes = pool.apply(load, (settings, epochs))
    print(f"| {case} | {samples:,} | {seconds:.1f} | {seconds / samples * 1e6:.0f} | {megabytes:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    rows = parser.parse_args().rows
    print("| Case | Samples | Seconds | µs a sample | Peak MB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for shards in (16, 160):
            report(f"{shards} shards", source=write_shards(folder / str(shards), shards, 1000), window=4)
        one_tar = write_shards(folder / "one", 1, 100_000)
        for epochs in (1, 3):
            report(f"One tar of 200,000 members, epochs: {epochs}", epochs, source=one_tar)
        report(
            f"A table of {rows:,} rows",
            source=write_shards(folder / "joined", 16, 1000, key_step=max(1, rows // 16_000)),
            metadata=write_table(folder / "table.csv", rows),
            caption="{title}, {tags}",
            filter="score >= 0",
        )


if __name__ == "__main__":
    main()
