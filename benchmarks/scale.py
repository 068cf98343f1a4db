"""The loader's time and memory at ten times the data, in each main layout, and with a table of ten million rows.

python -m benchmarks.scale. Each case runs in a process of its own, with an empty scratch folder.
"""

import argparse
import io
import json
import multiprocessing
import re
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from spotfit.inputs.shards import find_table
from spotfit.recipe.schema import Recipe
from spotfit.specs.task_spec import spec_of
from train.data.batch_loader import Loader
from train.data.batch_plan import Position
from train.data.data_kind import kind_of
from train.data.formats.archives import raw_mode
from train.data.pictures.picture_samples import PictureReader
from train.data.texts.forms import Example
from train.data.texts.text_samples import TextReader, Tokens

SAMPLES_A_SHARD = 1000
PICTURES_A_FOLDER = 100
CAPTIONS_A_PICTURE = 5


def small_jpeg() -> bytes:
    blocks = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    Image.fromarray(blocks).resize((96, 64)).save(picture := io.BytesIO(), "JPEG")
    return picture.getvalue()


def write_shards(folder: Path, shards: int, samples_each: int = SAMPLES_A_SHARD, key_step: int = 1) -> str:
    picture = small_jpeg()
    folder.mkdir()
    for shard in range(shards):
        with tarfile.open(folder / f"{shard:04}.tar", "w") as archive:
            for number in range(shard * samples_each, (shard + 1) * samples_each):
                for kind, content in (("jpg", picture), ("txt", b"picture %d" % number)):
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


def write_image_folder(folder: Path, samples: int) -> dict[str, Any]:
    """Subfolders that hold the same file names, each with its own `metadata.jsonl`."""
    picture = small_jpeg()
    names = [f"{number}.jpg" for number in range(PICTURES_A_FOLDER)]
    for album in range(samples // PICTURES_A_FOLDER):
        (subfolder := folder / f"album{album}").mkdir(parents=True)
        for name in names:
            (subfolder / name).write_bytes(picture)
        rows = ({"file_name": name, "text": f"picture {name} of album {album}"} for name in names)
        write_lines(subfolder / "metadata.jsonl", rows)
    return {"source": str(folder)}


def write_zip(folder: Path, samples: int) -> dict[str, Any]:
    picture = small_jpeg()
    with zipfile.ZipFile(folder / "photos.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for number in range(samples):
            archive.writestr(f"{number:08}.jpg", picture)
            archive.writestr(f"{number:08}.txt", f"picture {number}")
    return {"source": str(folder / "photos.zip")}


def write_coco(folder: Path, samples: int) -> dict[str, Any]:
    images = [{"id": number, "file_name": f"{number:08}.jpg"} for number in range(samples)]
    annotations = [
        {"id": number, "image_id": number % samples, "caption": f"caption {number}"}
        for number in range(samples * CAPTIONS_A_PICTURE)
    ]
    (table := folder / "captions.json").write_text(json.dumps({"images": images, "annotations": annotations}))
    source = write_shards(folder / "shards", samples // SAMPLES_A_SHARD)
    return {"source": source, "metadata": str(table), "caption": "{caption}", "window": 4}


def write_saved_dataset(folder: Path, samples: int) -> dict[str, Any]:
    import datasets

    datasets.disable_progress_bars()
    columns = {
        "image": [{"bytes": small_jpeg(), "path": None}] * samples,
        "text": [f"picture {number}" for number in range(samples)],
    }
    dataset = datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image())
    dataset.save_to_disk(folder, num_shards=samples // SAMPLES_A_SHARD)
    return {"source": str(folder), "window": 4}


def write_multi_hot(folder: Path, samples: int) -> dict[str, Any]:
    rows = (
        {"text": f"Comment number {number}.", "labels": [number >> bit & 1 for bit in range(6)]}
        for number in range(samples)
    )
    write_lines(folder / "rows.jsonl", rows)
    return {"source": str(folder / "rows.jsonl"), "task": "text-classification"}


def write_lines(path: Path, rows: Iterator[dict[str, Any]]) -> None:
    with path.open("w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


# Each with its writer, which returns the settings that read it, and its smaller number of samples.
LAYOUTS = [
    ("Image folder with `metadata.jsonl`", write_image_folder, 4000),
    ("One zip with caption files", write_zip, 4000),
    ("Shards with COCO's captions", write_coco, 4000),
    ("`save_to_disk` folder", write_saved_dataset, 4000),
    ("One JSONL with multi-hot labels", write_multi_hot, 20_000),
]


def no_tokens(example: Example) -> Tokens:
    """Stands in for a tokenizer, whose time is not the loader's."""
    return Tokens(ids=np.zeros(1, int), targets=np.zeros(1, int), uncut=1)


def load(task: str, settings: dict[str, Any], epochs: int) -> tuple[int, float, float]:
    """The samples, the seconds of CPU time in all the process's threads, and its peak memory in MB."""
    raw_mode()
    recipe = Recipe.model_validate(
        {"name": "scale", "task": task, "model": "tiny", "data": {"resolution": 64, **settings}}
    )
    data, started = recipe.data, time.process_time()
    with tempfile.TemporaryDirectory() as scratch:
        shards, table = spec_of(recipe).data.shards(data.source), find_table(data.metadata, {})
        dataset = kind_of(recipe, Path(scratch), table.file if table else None).dataset(shards, batch_size=64)
        loader = Loader(dataset, PictureReader(data) if task == "sd3" else TextReader(no_tokens))
        samples = sum(len(batch.samples) for batch in loader.batches(Position(), epochs))
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return samples, time.process_time() - started, int(peak) * 1024 / 1e6


def report(case: str, epochs: int = 1, task: str = "sd3", **settings: Any) -> None:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        samples, seconds, megabytes = pool.apply(load, (task, settings, epochs))
    print(f"| {case} | {samples:,} | {seconds:.1f} | {seconds / samples * 1e6:.0f} | {megabytes:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    rows = parser.parse_args().rows
    print("| Case | Samples | CPU seconds | µs a sample | Peak MB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for shards in (16, 160):
            report(f"{shards} shards", source=write_shards(folder / str(shards), shards), window=4)
        one_tar = write_shards(folder / "one", 1, 100_000)
        for epochs in (1, 3):
            report(f"One tar of 200,000 members, epochs: {epochs}", epochs, source=one_tar)
        report(
            f"A table of {rows:,} rows",
            source=write_shards(folder / "joined", 16, key_step=max(1, rows // 16_000)),
            metadata=write_table(folder / "table.csv", rows),
            caption="{title}, {tags}",
            filter="score >= 0",
        )
    for case, write, fewer in LAYOUTS:
        for samples in (fewer, 10 * fewer):
            with tempfile.TemporaryDirectory() as temporary:
                report(case, **write(Path(temporary), samples))


if __name__ == "__main__":
    main()
