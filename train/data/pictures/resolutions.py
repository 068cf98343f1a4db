"""The sizes that a run trains each picture at: a bucket at each of its resolutions."""

import numpy as np
import pyarrow as pa

from spotfit.inputs.remarks import Remark, Remarks
from spotfit.recipe.schema import Data
from train.data.pictures.buckets import bucket_sizes, nearest_buckets

_TOO_SMALL = Remark(
    "Small pictures are scaled up to one resolution only, and are not trained at those above it",
    "picture",
    "To train them at all of data.resolution, bring larger ones.",
)


class Resolutions:
    """The buckets of all the recipe's resolutions, numbered as one list."""

    def __init__(self, data: Data) -> None:
        self.by_resolution = [bucket_sizes(resolution, data.buckets) for resolution in data.resolutions]
        self.sizes = np.concatenate(self.by_resolution)
        """Rows of (width, height), by the bucket's number."""

    def buckets(self, own_sizes: np.ndarray) -> np.ndarray:
        """A row for each picture, with its bucket at each resolution, from the smallest."""
        columns, first = [], 0
        for sizes in self.by_resolution:
            columns.append(first + nearest_buckets(own_sizes[:, 0], own_sizes[:, 1], sizes))
            first += len(sizes)
        return np.stack(columns, axis=1)

    def counts(self, own_sizes: np.ndarray) -> np.ndarray:
        """How many resolutions each picture is trained at: from the smallest, to the first that it is scaled up to."""
        is_scaled_up = (self.sizes[self.buckets(own_sizes)] > own_sizes[:, None]).any(axis=2)
        is_scaled_up[:, -1] = True  # so that a picture which fills them all ends at the last
        return is_scaled_up.argmax(axis=1) + 1

    def remark_on_small(self, index: pa.Table, remarks: Remarks) -> None:
        """Counts the usable pictures that miss a resolution."""
        rows = np.flatnonzero(index["reason"].is_null().to_numpy())
        for row in rows[self.counts(own_sizes_in(index, rows)) < len(self.by_resolution)]:
            remarks.add(_TOO_SMALL, index["key"][row].as_py())


def own_sizes_in(index: pa.Table, rows: np.ndarray) -> np.ndarray:
    """The upright width and height of each of these pictures."""
    return np.stack([index[side].to_numpy()[rows] for side in ("width", "height")], axis=1)
