"""A picture as a sample: at its bucket's size, with its caption for this epoch."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import xxhash

from spotfit.errors import BadSample
from spotfit.inputs.picture_files import Header
from spotfit.recipe.schema import Data
from train.data.batch_loader import Pick, Sample, SampleId
from train.data.pictures.caption_marks import alternatives_of, caption_for_epoch
from train.data.pictures.framing import CENTER, Framing, framing_of
from train.data.pictures.pixels import decode_to_size
from train.data.pictures.resolutions import Resolutions
from train.data.pictures.sample_masks import mask_to_size, read_mask_file

UNDECODABLE = "picture is damaged"


@dataclass(kw_only=True)
class PictureSample(Sample):
    """A picture and its caption, as a task gets them."""

    size: tuple[int, int]
    """Width and height."""
    framing: Framing
    caption: str
    alternatives: Sequence[str] = ()
    """All its captions, if it has several that `caption` was drawn from."""
    drops_caption: bool
    """Whether `data.caption_dropout` has chosen it to be trained with the empty caption."""
    seed: int
    picture_id: str
    """Equal for samples whose pixels and masks are equal."""
    pixels: Callable[[], Any]
    """Height × width × RGB, uint8. They are decoded already, unless the task said that it would not need them."""
    mask: Callable[[], np.ndarray] | None = None
    """Height × width, uint8: how much the loss counts at each pixel. It is decoded when the pixels are."""
    is_flipped: bool = False


def caption_of(pick: Pick, data: Data) -> str:
    """A sample's caption in this epoch. It takes no reading of the shard."""
    return caption_for_epoch(pick.shard.rows["caption"][pick.row].as_py(), data.tags, pick.seed + 1)


class PictureReader:
    """The loader's `SampleReader` for pictures."""

    def __init__(
        self,
        data: Data,
        *,
        skips_pixels: Callable[[str], bool] = lambda picture_id: False,
        hold: Callable[[Any], Any] = lambda pixels: pixels,
    ) -> None:
        """`skips_pixels` says of a picture that the task has its latents cached, so that it need not be decoded.

        `hold` moves decoded pixels to where the task wants them, such as pinned memory.
        """
        self.data = data
        self.skips_pixels = skips_pixels
        self.hold = hold
        self.resolutions = Resolutions(data)

    def __call__(self, pick: Pick) -> PictureSample:
        data = self.data
        row = pick.shard.row(pick.row)
        chance = random.Random(pick.seed)
        drops_caption = chance.random() < data.caption_dropout
        anchor = (chance.random(), chance.random()) if data.crop == "random" else CENTER
        is_flipped = data.flip and chance.random() < 0.5  # drawn last, so that it moves no other draw
        width, height = self.resolutions.sizes[pick.bucket].tolist()
        size, header = (width, height), Header(*(row[name] for name in Header._fields))
        content, mask_file = pick.shard.read(row), read_mask_file(pick.shard, row)
        picture_id = f"{xxhash.xxh3_128_hexdigest(content)}-{width}x{height}-{anchor}"
        if is_flipped:
            picture_id += "-flipped"
        if row["mask"]:
            picture_id += "-alpha" if mask_file is None else f"-{xxhash.xxh3_128_hexdigest(mask_file)}"

        def decode() -> Any:
            try:
                # An alpha that is a mask says how much a pixel counts, and must not pale it as well.
                pixels = decode_to_size(content, header, size, anchor, on_white=row["mask"] != "alpha")
            except BadSample as reason:
                raise BadSample(UNDECODABLE) from reason
            return self.hold(_mirrored(pixels, is_flipped))

        def decode_mask() -> np.ndarray:
            return _mirrored(mask_to_size(content, mask_file, header, size, anchor), is_flipped)

        decoded = None if self.skips_pixels(picture_id) else decode()
        mask = cache(decode_mask) if row["mask"] else None
        if mask and decoded is not None:
            mask()
        return PictureSample(
            slot=pick.slot,
            id=SampleId(pick.shard.shard.name, row["key"]),
            weight=pick.shard.weight,
            size=size,
            framing=framing_of((header.width, header.height), size, anchor, is_flipped),
            caption=caption_of(pick, data),
            alternatives=alternatives_of(row["caption"], data.tags, pick.seed + 1),
            drops_caption=drops_caption,
            seed=pick.seed,
            picture_id=picture_id,
            pixels=decode if decoded is None else lambda: decoded,
            mask=mask,
            is_flipped=is_flipped,
        )


def _mirrored(pixels: np.ndarray, is_flipped: bool) -> np.ndarray:
    return pixels[:, ::-1].copy() if is_flipped else pixels
