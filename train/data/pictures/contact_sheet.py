"""Pictures as the model gets them, for people to look at: on the contact sheet, or exported to a folder."""

import base64
import heapq
import io
import json
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from train.data.pictures.picture_survey import SeenPicture

SHEET_PICTURES = 200
THUMBNAIL_SIDE = 256
STRIPE = 6


class Thumbnail(NamedTuple):
    """What `sheet.html` shows of one picture."""

    shard: str
    key: str
    caption: str
    alternatives: int
    """How many captions that one was drawn from. It is 0 if there is no other."""
    size: tuple[int, int]
    own_size: tuple[int, int]
    is_scaled_up: bool
    repeats: int
    marks: list[str]
    """Such as `held out`."""
    jpeg: str
    """In base64. What a mask leaves out is hatched."""


class ContactSheet:
    """Thumbnails of the samples with the highest seeds, which is an even draw from them all."""

    def __init__(self) -> None:
        self.kept: list[tuple[int, Thumbnail]] = []
        """A heap, by seed."""

    def offer(self, seen: SeenPicture) -> None:
        """Keeps the sample's thumbnail, if its seed is among the highest so far."""
        sample, is_full = seen.sample, len(self.kept) == SHEET_PICTURES
        if is_full and sample.seed < self.kept[0][0]:
            return
        picture = Image.fromarray(sample.pixels())
        picture.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
        if sample.mask:
            picture = _hatched(picture, Image.fromarray(sample.mask()).resize(picture.size, Image.Resampling.BOX))
        jpeg = io.BytesIO()
        picture.save(jpeg, "JPEG", quality=85)
        thumbnail = Thumbnail(
            shard=sample.id.shard,
            key=sample.id.key,
            caption=sample.caption,
            alternatives=len(sample.alternatives),
            size=sample.size,
            own_size=seen.own_size,
            is_scaled_up=seen.is_scaled_up,
            repeats=seen.repeats,
            marks=[mark.replace("_", " ") for mark in _marks(seen)] + (["masked"] if sample.mask else []),
            jpeg=base64.b64encode(jpeg.getvalue()).decode(),
        )
        if is_full:
            heapq.heapreplace(self.kept, (sample.seed, thumbnail))
        else:
            heapq.heappush(self.kept, (sample.seed, thumbnail))

    def pictures(self) -> list[Thumbnail]:
        """Those that are kept, in the order of shard and key."""
        return sorted(thumbnail for _, thumbnail in self.kept)


def _hatched(picture: Image.Image, mask: Image.Image) -> Image.Image:
    """The picture, under grey stripes as far as the mask leaves it out."""
    diagonals = np.add.outer(np.arange(picture.height), np.arange(picture.width)) // STRIPE
    stripes = Image.fromarray(np.where(diagonals % 2, 64, 160).astype(np.uint8)).convert("RGB")
    return Image.composite(picture, Image.blend(picture, stripes, 0.75), mask)


def _marks(seen: SeenPicture) -> list[str]:
    marks = {"flipped": seen.sample.is_flipped, "regularisation": seen.is_regularisation, "held_out": seen.is_held_out}
    return [mark for mark, holds in marks.items() if holds]


class Export:
    """A folder of the pictures as the model gets them. They are numbered, so a member's name never becomes a path."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.count = 0
        folder.mkdir(parents=True, exist_ok=True)
        for earlier in folder.iterdir():
            if re.fullmatch(r"sample-\d{8}(-masklabel)?\.png", earlier.name):
                earlier.unlink()
        (folder / "samples.jsonl").write_text("")

    def add(self, seen: SeenPicture) -> None:
        sample, name = seen.sample, f"sample-{self.count:08}.png"
        self.count += 1
        Image.fromarray(sample.pixels()).save(self.folder / name, compress_level=1)
        line = {**sample.id._asdict(), "caption": sample.caption, "image": name, "repeats": seen.repeats}
        line |= dict.fromkeys(_marks(seen), True)
        if sample.mask:
            line["mask"] = mask_name = name.replace(".png", "-masklabel.png")
            Image.fromarray(sample.mask()).save(self.folder / mask_name, compress_level=1)
        if sample.alternatives:
            line["alternatives"] = sample.alternatives
        with (self.folder / "samples.jsonl").open("a") as lines:
            lines.write(json.dumps(line) + "\n")
