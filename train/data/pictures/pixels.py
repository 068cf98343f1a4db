"""From a picture's bytes to uint8 pixels of its bucket's shape."""

import math

import cv2
import numpy as np
import simplejpeg

from spotfit.inputs.picture_files import Header, decode_upright
from train.data.pictures.framing import CENTER, covering, framing_of

cv2.setNumThreads(0)  # the loader's own threads share the cores out
# libjpeg-turbo has SIMD for these alone: decoding to 6/8 of the size is slower than decoding it all.
JPEG_SHRINKS = (8, 4, 2)
# `cv2.flip`'s code for each EXIF orientation, after those above 4 are transposed.
_FLIPS = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}


def decode_to_size(
    content: bytes,
    header: Header,
    size: tuple[int, int],
    anchor: tuple[float, float] = CENTER,
    *,
    on_white: bool = True,
) -> np.ndarray:
    """Scales the upright picture to cover `size` and crops it. `anchor` places the crop, from 0 to 1 on each axis."""
    width, height = size
    cover = covering((header.width, header.height), size)
    left, top = framing_of((header.width, header.height), size, anchor).corner
    if cover[0] * cover[1] > 2 * width * height:
        # A long strip is cropped first: scaled whole, it could take gigabytes.
        whole = np.asarray(decode_upright(content, header, at_least=cover, on_white=on_white))
        across, down = whole.shape[1] / cover[0], whole.shape[0] / cover[1]
        x, y = int(left * across), int(top * down)
        return _resized(whole[y : y + max(1, round(height * down)), x : x + max(1, round(width * across))], size)
    pixels = _jpeg_at(content, header, cover) if header.is_plain_jpeg else None
    if pixels is None:
        pixels = _resized(np.asarray(decode_upright(content, header, at_least=cover, on_white=on_white)), cover)
    return np.require(pixels[top : top + height, left : left + width], requirements=["C", "W"])


def _jpeg_at(content: bytes, header: Header, cover: tuple[int, int]) -> np.ndarray | None:
    """The fast path: a JPEG, decoded at a fraction of its size and scaled to `cover`. None if Pillow must do it."""
    is_sideways = header.orientation > 4
    stored_width, stored_height = (header.height, header.width) if is_sideways else (header.width, header.height)
    width, height = (cover[1], cover[0]) if is_sideways else cover
    shrink = next((by for by in JPEG_SHRINKS if stored_width >= by * width and stored_height >= by * height), 1)
    shrunk_width, shrunk_height = math.ceil(stored_width / shrink), math.ceil(stored_height / shrink)
    try:
        pixels = simplejpeg.decode_jpeg(content, min_width=shrunk_width, min_height=shrunk_height)
    except ValueError:
        return None  # Pillow forgives more, and names the fault if it cannot
    if pixels.shape[:2] != (shrunk_height, shrunk_width):
        return None  # a picture of a few pixels, for which several scales give one size
    # By factors, not to a size: the decoder rounds its size up, and stretching that out costs about 4 dB.
    across, down = width * shrink / stored_width, height * shrink / stored_height
    pixels = cv2.resize(pixels, None, fx=across, fy=down, interpolation=_method(across))[:height, :width]
    if is_sideways:
        pixels = cv2.transpose(pixels)
    return cv2.flip(pixels, _FLIPS[header.orientation]) if header.orientation in _FLIPS else pixels


def _resized(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return cv2.resize(pixels, size, interpolation=_method(size[0] / pixels.shape[1]))


def _method(scale: float) -> int:
    """The interpolation that is closest to Lanczos at that scale, for its cost. `INTER_AREA` is five times slower."""
    if scale > 0.8:
        return cv2.INTER_CUBIC
    if scale >= 0.5:
        return cv2.INTER_LINEAR
    return cv2.INTER_AREA
