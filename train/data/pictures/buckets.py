"""The shapes that pictures are trained at."""

from functools import cache

import numpy as np

MAX_ASPECT = 4
MAX_SIDE = 3072  # where the models' position tables end


@cache
def bucket_sizes(resolution: int, keep_aspect: bool = True) -> np.ndarray:
    """Rows of (width, height), from tall to wide. No area is above the square of `resolution`."""
    step = 64 if resolution >= 512 else 32 if resolution >= 256 else 16
    sizes = {(resolution, resolution)}
    for short in range(step, resolution if keep_aspect else 0, step):
        longest = min(resolution**2 // short, MAX_SIDE, short * MAX_ASPECT) // step * step
        # At the smallest resolutions the full-area shapes are too far apart, so smaller ones fill the gaps.
        for long in range(resolution if resolution < 64 else longest, longest + 1, step):
            if long > short and (resolution < 64 or long * short >= 0.75 * resolution**2):
                sizes |= {(long, short), (short, long)}
    return np.array(sorted(sizes, key=lambda size: size[0] / size[1]))


def nearest_buckets(widths: np.ndarray, heights: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    aspects = np.log(sizes[:, 0] / sizes[:, 1])
    return np.searchsorted((aspects[1:] + aspects[:-1]) / 2, np.log(widths / heights))


def cropped_share(widths: np.ndarray, heights: np.ndarray, targets: np.ndarray) -> np.ndarray:
    ratio = (widths / heights) / (targets[:, 0] / targets[:, 1])
    return 1 - np.minimum(ratio, 1 / ratio)
