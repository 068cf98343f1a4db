"""From a picture's bytes to uint8 pixels of its bucket's shape."""

import cv2
import numpy as np
import simplejpeg

from spotfit.inputs.pictures import Header, decode_upright

cv2.setNumThreads(0)  # the loader's own threads share the cores out
CENTER = (0.5, 0.5)
# A cubic resize reads four source pixels a side, so it aliases when it shrinks by much more than this.
MAX_CUBIC_SHRINK = 1.4


def decode_to_size(
    content: bytes, header: Header, size: tuple[int, int], anchor: tuple[float, float] = CENTER
) -> np.ndarray:
    """Scales the upright picture to cover `size` and crops it. `anchor` places the crop, from 0 to 1 on each axis."""
    width, height = size
    scale = max(width / header.width, height / header.height)
    cover = (max(width, round(header.width * scale)), max(height, round(header.height * scale)))
    pixels = _scaled_jpeg(content, header, cover) if header.is_plain_jpeg else None
    if pixels is None:
        pixels = np.asarray(decode_upright(content, header, at_least=cover))
    left, top = round((cover[0] - width) * anchor[0]), round((cover[1] - height) * anchor[1])
    if cover[0] * cover[1] > 2 * width * height:
        # A long strip is cropped first: scaled whole, it could take gigabytes.
        across, down = pixels.shape[1] / cover[0], pixels.shape[0] / cover[1]
        x, y = int(left * across), int(top * down)
        return _resized(pixels[y : y + max(1, round(height * down)), x : x + max(1, round(width * across))], size)
    return np.require(_resized(pixels, cover)[top : top + height, left : left + width], requirements=["C", "W"])


def _scaled_jpeg(content: bytes, header: Header, cover: tuple[int, int]) -> np.ndarray | None:
    """libjpeg-turbo can decode straight to eighths of the size, for much less work."""
    width, height = cover[::-1] if header.orientation > 4 else cover
    shrinks = cover[0] < header.width
    try:
        pixels = simplejpeg.decode_jpeg(content, min_width=width * shrinks, min_height=height * shrinks)
    except ValueError:
        return None  # Pillow forgives more, and names the fault if it cannot
    if header.orientation > 4:
        pixels = cv2.transpose(pixels)
    flip = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}.get(header.orientation)
    return pixels if flip is None else cv2.flip(pixels, flip)


def _resized(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    method = cv2.INTER_AREA if pixels.shape[1] > MAX_CUBIC_SHRINK * size[0] else cv2.INTER_CUBIC
    return cv2.resize(pixels, size, interpolation=method)
