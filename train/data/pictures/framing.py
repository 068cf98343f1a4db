"""Where a sample's pixels lie in its picture. It follows from the sizes alone, so it needs no decoding."""

from typing import NamedTuple

CENTER = (0.5, 0.5)


class Framing(NamedTuple):
    """A picture's own size and the place of its crop, on which some models are conditioned."""

    original: tuple[int, int]
    """Width and height of the upright picture, before it is scaled."""
    corner: tuple[int, int] = (0, 0)
    """Left and top of the crop in the scaled picture. If the sample is mirrored, so is that picture."""


def covering(original: tuple[int, int], size: tuple[int, int]) -> tuple[int, int]:
    """The smallest size with the picture's aspect ratio that covers `size`."""
    scale = max(size[0] / original[0], size[1] / original[1])
    return max(size[0], round(original[0] * scale)), max(size[1], round(original[1] * scale))


def framing_of(
    original: tuple[int, int], size: tuple[int, int], anchor: tuple[float, float] = CENTER, is_flipped: bool = False
) -> Framing:
    """The crop of `size` that `anchor` places, from 0 to 1 on each axis. A flip mirrors the finished crop."""
    width, height = covering(original, size)
    spare_width, spare_height = width - size[0], height - size[1]
    left, top = round(spare_width * anchor[0]), round(spare_height * anchor[1])
    return Framing(original, (spare_width - left if is_flipped else left, top))
