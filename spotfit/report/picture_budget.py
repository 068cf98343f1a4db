"""Pictures as the page holds them, and the quality at which all of them fit into one file."""

import base64
import io
from collections.abc import Sequence
from typing import NamedTuple

from PIL import Image

from spotfit.console import counted

MOST_BYTES = 36_000_000  # in the page, base64 makes 48 MB of them
SAMPLED_PICTURES = 12


class Quality(NamedTuple):
    """A share of a picture's sides, and JPEG's quality."""

    scale: float
    jpeg: int


# Pixels are given up last. Every picture of a page has the same quality, so that they can be compared.
QUALITIES = [
    *(Quality(1, jpeg) for jpeg in (90, 75, 60)),
    *(Quality(scale, 70) for scale in (0.75, 0.5, 0.375, 0.25, 0.125)),
]


class Picture:
    """A preview, kept as a JPEG of the best quality, and of the one that was last asked for."""

    def __init__(self, image: Image.Image, prompt: str | None) -> None:
        self.width, self.height = image.size
        self.prompt = prompt
        self._best = _encoded(image, QUALITIES[0])
        self._last = QUALITIES[0], self._best
        self._sizes: dict[Quality, int] = {}

    def _jpeg(self, quality: Quality) -> bytes:
        if quality == QUALITIES[0]:
            return self._best
        if quality != self._last[0]:
            self._last = quality, _encoded(Image.open(io.BytesIO(self._best)), quality)
        return self._last[1]

    def size(self, quality: Quality) -> int:
        if quality not in self._sizes:
            self._sizes[quality] = len(self._jpeg(quality))
        return self._sizes[quality]

    def address(self, quality: Quality) -> str:
        """The picture itself, as the `src` of an image."""
        return "data:image/jpeg;base64," + base64.b64encode(self._jpeg(quality)).decode()


def _encoded(image: Image.Image, quality: Quality) -> bytes:
    width, height = (max(1, round(side * quality.scale)) for side in image.size)
    image.convert("RGB").resize((width, height)).save(file := io.BytesIO(), "JPEG", quality=quality.jpeg, optimize=True)
    return file.getvalue()


def fitted(pictures: Sequence[Picture]) -> tuple[Quality, str | None]:
    """The best quality at which the pictures fit, and a sentence on what that gives up, if it gives up anything."""
    quality = next((each for each in QUALITIES if _fit(pictures, each)), QUALITIES[-1])
    if quality == QUALITIES[0]:
        return quality, None
    kept = "keep their size" if quality.scale == 1 else f"are reduced to {quality.scale:.0%} of their width"
    return quality, (
        f"To fit into one page, its {counted(len(pictures), 'picture')} {kept}, at JPEG quality {quality.jpeg}. "
        "The originals are in the run's samples/."
    )


def _fit(pictures: Sequence[Picture], quality: Quality) -> bool:
    """A few pictures are tried first, which spares encoding them all at a quality that is far too high."""
    few = pictures[:: len(pictures) // SAMPLED_PICTURES or 1]
    share = sum(each.size(quality) for each in few) / (sum(each.size(QUALITIES[0]) for each in few) or 1)
    if share * sum(each.size(QUALITIES[0]) for each in pictures) > MOST_BYTES:
        return False
    return sum(each.size(quality) for each in pictures) <= MOST_BYTES
