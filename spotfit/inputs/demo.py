"""The demo's data: coloured shapes on black, generated and packed on first use."""

import random
from itertools import cycle, islice, product
from pathlib import Path

from PIL import Image, ImageDraw

from spotfit.inputs.packer import pack
from spotfit.paths import cache_folder
from spotfit.storage.seals import sealed_folder
from spotfit.storage.temporary import temporary_folder

DEMO_SOURCE = "demo://shapes"
COLOURS = {"red": (230, 30, 30), "green": (30, 200, 50), "blue": (40, 70, 240)}
SHAPES = ("circle", "square")
PICTURES = 480
SIDE = 64


def draw_shape(colour: tuple[int, int, int], shape: str, chance: random.Random) -> Image.Image:
    picture = Image.new("RGB", (SIDE, SIDE))
    size = chance.randint(SIDE // 2, SIDE * 5 // 8)
    left, top = ((SIDE - size) // 2 + chance.randint(-4, 4) for _ in range(2))
    bounds = (left, top, left + size, top + size)
    if shape == "circle":
        ImageDraw.Draw(picture).ellipse(bounds, fill=colour)
    else:
        ImageDraw.Draw(picture).rectangle(bounds, fill=colour)
    return picture


def demo_shards() -> Path:
    """The folder of the demo's shards, in the cache."""
    return sealed_folder(cache_folder() / "demo-1" / "shards", _draw_and_pack)


def _draw_and_pack(shards: Path) -> None:
    chance = random.Random(0)
    with temporary_folder(cache_folder()) as pictures:
        for number, (colour, shape) in enumerate(islice(cycle(product(COLOURS, SHAPES)), PICTURES)):
            draw_shape(COLOURS[colour], shape, chance).save(pictures / f"{number:04}.png")
            (pictures / f"{number:04}.txt").write_text(f"a {colour} {shape}")
        pack(pictures, shards, shard_samples=PICTURES // 4)
