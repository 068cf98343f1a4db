"""A mask's values, from a mask file or from a picture's own transparency. 255 is trained in full, and 0 not at all."""

import io
from typing import IO

import numpy as np
from PIL import Image

from spotfit.errors import BadSample
from spotfit.inputs.picture_files import Header, eight_bit_grey, opened, read_header, turned

DAMAGED_MASK = "mask is damaged"
MOST_STRETCH = 1.05


def has_alpha(file: IO[bytes]) -> bool:
    """Whether the picture can hold transparency. No pixels are decoded."""
    file.seek(0)
    with opened(file) as image:
        return image.has_transparency_data


def mask_header(file: IO[bytes], picture: Header) -> Header:
    """A mask file's size and turn. With no EXIF turn of its own it takes its picture's, unless its shape is upright."""
    try:
        own = read_header(file)
    except BadSample as reason:
        raise BadSample(f"{DAMAGED_MASK}: {reason}") from None
    if own.orientation != 1:
        return own
    if picture.orientation <= 4:
        return Header(own.width, own.height, picture.orientation)
    sideways = Header(own.height, own.width, picture.orientation)
    return own if stretch(own, picture) < stretch(sideways, picture) else sideways


def stretch(mask: Header, picture: Header) -> float:
    """How far the two aspect ratios are apart, from 1 up."""
    one, other = mask.width * picture.height, mask.height * picture.width
    return max(one, other) / min(one, other)


def decode_mask(content: bytes, picture: Header) -> Image.Image:
    """A mask file as 8-bit grey, upright and at its own size."""
    header = mask_header(io.BytesIO(content), picture)
    try:
        with opened(io.BytesIO(content)) as image:
            return turned(Image.fromarray(_values(image)), header)
    except BadSample:
        raise BadSample(DAMAGED_MASK) from None


def decode_alpha(content: bytes, header: Header) -> Image.Image:
    """A picture's own transparency as 8-bit grey, upright."""
    with opened(io.BytesIO(content)) as image:
        return turned(_eight_bit(image).convert("RGBA").getchannel("A"), header)


def _eight_bit(image: Image.Image) -> Image.Image:
    return eight_bit_grey(image) if image.mode.startswith(("I", "F")) else image


def _values(image: Image.Image) -> np.ndarray:
    """A mask's brightest channel, so that one painted in red counts in full; or its alpha, if it is cut out."""
    red, green, blue, alpha = map(np.asarray, _eight_bit(image).convert("RGBA").split())
    bright = np.maximum(np.maximum(red, green), blue)
    if alpha.min() == 255:
        return bright * 255 if bright.max() == 1 else bright  # labelling tools write 0 and 1
    solid = bright[alpha == 255]
    black, white = np.count_nonzero(solid == 0), np.count_nonzero(solid == 255)
    is_painted_in_both = black and white and black + white > 0.9 * len(solid)
    return np.minimum(bright, alpha) if is_painted_in_both else alpha
