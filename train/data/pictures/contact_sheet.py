"""Pictures as the model gets them, for people to look at: on the contact sheet, or exported to a folder."""

import base64
import heapq
import io
import json
import re
from pathlib import Path
from typing import Any

from PIL import Image

from train.data.pictures.picture_samples import PictureSample

SHEET_PICTURES = 200
THUMBNAIL_SIDE = 256


class ContactSheet:
    """Thumbnails of the samples with the highest seeds, which is an even draw from them all."""

    def __init__(self) -> None:
        self.kept: list[tuple[int, str, str, str, tuple[int, int], str]] = []
        """A heap of seed, shard, key, caption, size, and JPEG in base64."""

    def offer(self, sample: PictureSample) -> None:
        """Keeps the sample's thumbnail, if its seed is among the highest so far."""
        is_full = len(self.kept) == SHEET_PICTURES
        if is_full and sample.seed < self.kept[0][0]:
            return
        picture = Image.fromarray(sample.pixels())
        picture.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
        jpeg = io.BytesIO()
        picture.save(jpeg, "JPEG", quality=85)
        entry = (sample.seed, *sample.id, sample.caption, sample.size, base64.b64encode(jpeg.getvalue()).decode())
        if is_full:
            heapq.heapreplace(self.kept, entry)
        else:
            heapq.heappush(self.kept, entry)

    def pictures(self) -> list[Any]:
        """What `sheet.html` shows of each, in the order of shard and key."""
        return sorted(entry[1:] for entry in self.kept)


class Export:
    """A folder of the pictures as the model gets them. They are numbered, so a member's name never becomes a path."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.count = 0
        folder.mkdir(parents=True, exist_ok=True)
        for earlier in folder.iterdir():
            if re.fullmatch(r"sample-\d{8}\.png", earlier.name):
                earlier.unlink()
        (folder / "samples.jsonl").write_text("")

    def add(self, sample: PictureSample) -> None:
        name = f"sample-{self.count:08}.png"
        self.count += 1
        Image.fromarray(sample.pixels()).save(self.folder / name, compress_level=1)
        with (self.folder / "samples.jsonl").open("a") as lines:
            lines.write(json.dumps({**sample.id._asdict(), "caption": sample.caption, "image": name}) + "\n")
