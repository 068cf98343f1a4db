"""The training loader beside stock streaming `datasets` and `webdataset`, on one core.

python -m benchmarks.loader PHOTOS, where PHOTOS is a folder that holds large JPEG photos.
"""

import argparse
import io
import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import datasets
import numpy as np
import simplejpeg
import torch
import webdataset
from PIL import Image, ImageOps

from benchmarks.stock import stock_datasets
from spotfit.inputs.picture_files import read_header
from spotfit.recipe.schema import Recipe
from spotfit.specs.task_spec import spec_of
from train.data.batch_loader import Loader
from train.data.batch_plan import Position
from train.data.pictures.picture_kind import Pictures
from train.data.pictures.picture_samples import PictureReader
from train.data.pictures.pixels import JPEG_SHRINKS, decode_to_size

LONG_SIDES = (1100, 2000, 3500)
BUCKET, RESOLUTION = (768, 512), 640
BATCH = 8


def photos_at(long_side: int, originals: list[Image.Image], count: int) -> list[bytes]:
    """Distinct 3:2 crops, at JPEG quality 92."""
    chance, photos = random.Random(long_side), []
    for number in range(count):
        original = originals[number % len(originals)]
        width = min(original.width, original.height * 3 // 2) * chance.uniform(0.9, 1)
        left, top = chance.uniform(0, original.width - width), chance.uniform(0, original.height - width * 2 / 3)
        box = (left, top, left + width, top + width * 2 / 3)
        photo = original.resize((long_side, round(long_side * 2 / 3)), Image.Resampling.LANCZOS, box)
        photo.save(file := io.BytesIO(), "JPEG", quality=92)
        photos.append(file.getvalue())
    return photos


def pillow_transforms(picture: Image.Image) -> torch.Tensor:
    """What torchvision's Resize, CenterCrop, ToTensor and Normalize do, with no needless copy."""
    picture = ImageOps.fit(picture if picture.mode == "RGB" else picture.convert("RGB"), BUCKET)
    return torch.from_numpy(np.array(picture)).permute(2, 0, 1).float().div_(127.5).sub_(1)


def in_batches(samples: Iterable[tuple[torch.Tensor, str]]) -> int:
    count, batch = 0, []
    for pixels, _ in samples:
        batch.append(pixels)
        if len(batch) == BATCH:
            count, batch = count + len(torch.stack(batch)), []
    return count


def with_datasets(shard: Path) -> int:
    with stock_datasets():
        rows = datasets.load_dataset("webdataset", data_files=str(shard), split="train", streaming=True)
        return in_batches((pillow_transforms(row["jpg"]), row["txt"]) for row in rows)


def with_webdataset(shard: Path) -> int:
    rows = webdataset.WebDataset(str(shard), shardshuffle=False).decode("pil").to_tuple("jpg", "txt")
    return in_batches((pillow_transforms(picture), caption) for picture, caption in rows)


def with_spotfit(shard: Path) -> int:
    """With an empty scratch folder, so that it indexes the shard again."""
    data = {"source": str(shard), "resolution": RESOLUTION}
    recipe = Recipe.model_validate({"name": "loader", "model": "tiny", "data": data})
    with tempfile.TemporaryDirectory() as scratch:
        shards = spec_of(recipe).data.shards(recipe.data.source)
        dataset = Pictures(recipe, Path(scratch)).dataset(shards, batch_size=BATCH)
        batches = Loader(dataset, PictureReader(recipe.data, hold=torch.from_numpy)).batches(Position(), epochs=1)
        return in_batches((sample.pixels(), sample.caption) for batch in batches for sample in batch.samples)


def decoding_alone(photos: list[bytes]) -> int:
    """At the smallest scale of a half or less that covers the bucket, else whole, which is the fastest there is."""
    for photo in photos:
        height, width, *_ = simplejpeg.decode_jpeg_header(photo)
        shrink = next(by for by in (*JPEG_SHRINKS, 1) if width >= by * BUCKET[0])
        simplejpeg.decode_jpeg(photo, min_width=-(-width // shrink), min_height=-(-height // shrink))
    return len(photos)


def psnr(photo: bytes) -> float:
    ours = decode_to_size(photo, read_header(io.BytesIO(photo)), BUCKET)
    wanted = ImageOps.fit(Image.open(io.BytesIO(photo)), BUCKET, Image.Resampling.LANCZOS)
    return float(10 * np.log10(255**2 / np.mean((ours - np.asarray(wanted, float)) ** 2)))


def best_rates(contenders: dict[str, Callable[[], int]], samples: int, rounds: int) -> dict[str, float]:
    """They take turns, so that a busy moment of the machine hits them all."""
    rates = dict.fromkeys(contenders, 0.0)
    for _ in range(rounds):
        for name, load in contenders.items():
            started = time.perf_counter()
            if (count := load()) != samples:
                raise RuntimeError(f"{name} gave {count} samples of {samples}")
            rates[name] = max(rates[name], count / (time.perf_counter() - started))
    return rates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--batches", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    originals = [Image.open(path).convert("RGB") for path in sorted(options.photos.rglob("*.jpg"))]
    if not originals:
        parser.error(f"{options.photos} holds no .jpg files")
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    torch.set_num_threads(1)

    print(
        "| Long side | `datasets`, /s | `webdataset`, /s | Spotfit, /s | Ratio | Decoding's share "
        "| PSNR: median, worst |"
    )
    print("|---|---|---|---|---|---|---|")
    ratios = []
    for long_side in LONG_SIDES:
        photos = photos_at(long_side, originals, options.batches * BATCH)
        with tempfile.TemporaryDirectory() as folder:
            with webdataset.TarWriter(str(shard := Path(folder, "photos.tar"))) as writer:
                for number, photo in enumerate(photos):
                    writer.write({"__key__": f"{number:05}", "jpg": photo, "txt": f"photo number {number}"})
            contenders: dict[str, Callable[[], int]] = {
                load.__name__: partial(load, shard) for load in (with_datasets, with_webdataset, with_spotfit)
            }
            contenders["floor"] = partial(decoding_alone, photos)
            stock, reference, ours, floor = best_rates(contenders, len(photos), options.rounds).values()
        ratios.append(ours / max(stock, reference))
        quality = [psnr(photo) for photo in photos[: 2 * len(originals)]]
        print(
            f"| {long_side} | {stock:.0f} | {reference:.0f} | {ours:.0f} | {ratios[-1]:.1f}× | {ours / floor:.0%} "
            f"| {statistics.median(quality):.1f}, {min(quality):.1f} dB |"
        )
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.1f}× the faster peer.")


if __name__ == "__main__":
    main()
