"""Aspect-ratio buckets: the shapes that pictures are trained at."""

from collections.abc import Iterator
from functools import cache

import numpy as np

MAX_ASPECT = 4
MAX_SIDE = 3072  # where the models' position tables end


@cache
def bucket_sizes(resolution: int, keep_aspect: bool = True) -> np.ndarray:
    """Rows of (width, height), from tall to wide. No area is above the square of `resolution`."""
    sizes = {(resolution, resolution)}
    if keep_aspect:
        for long, short in _oblongs(resolution):
            sizes |= {(long, short), (short, long)}
    return np.array(sorted(sizes, key=lambda size: size[0] / size[1]))


def _oblongs(resolution: int) -> Iterator[tuple[int, int]]:
    """The long and the short side of each bucket that is not square."""
    step = 16
    if resolution >= 512:
        step = 64
    elif resolution >= 256:
        step = 32
    for short in range(step, resolution, step):
        longest = min(resolution**2 // short, MAX_SIDE, short * MAX_ASPECT) // step * step
        if resolution < 64:  # here the full-area shapes are too far apart, so smaller ones fill the gaps
            yield from ((long, short) for long in range(resolution, longest + 1, step))
        elif longest > short and longest * short >= 0.75 * resolution**2:
            yield longest, short


def nearest_buckets(widths: np.ndarray, heights: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """For each picture, the row of `sizes` whose aspect ratio is nearest to its own."""
    aspects = np.log(sizes[:, 0] / sizes[:, 1])
    return np.searchsorted((aspects[1:] + aspects[:-1]) / 2, np.log(widths / heights))


def cropped_share(widths: np.ndarray, heights: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For each picture, the share of its area that is cropped away to reach its target's shape."""
    ratio = (widths / heights) / (targets[:, 0] / targets[:, 1])
    return 1 - np.minimum(ratio, 1 / ratio)
