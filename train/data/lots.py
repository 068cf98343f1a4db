"""`data.holdout` by lot. A sample's lot is a hash of its content, and those below a limit are held out.

So the choice depends on no name, order or seed, and copies of a sample never fall on both sides.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

LOT = "lot"
"""The column of an index that has them. It is null for a sample that is never held out."""
LOTS = 2**63


def lot_of(content: bytes) -> int:
    return xxhash.xxh3_64_intdigest(content) % LOTS


def limit_by_chance(share: float) -> int:
    """The limit that holds out about this share of many samples."""
    return int(share * LOTS)


def limit_by_count(share: float, indexes: Iterable[pa.Table]) -> int:
    """The limit that holds out this share of these very samples: at least one, and never all."""
    columns = [rows[LOT].filter(rows["reason"].is_null()).drop_null().to_numpy() for rows in indexes]
    lots, copies = np.unique(np.concatenate(columns), return_counts=True)
    if len(lots) < 2:
        return 0
    wanted = max(1, round(share * copies.sum()))
    taken = int(np.searchsorted(np.cumsum(copies), wanted)) + 1
    return int(lots[min(taken, len(lots) - 1)])


def is_below(rows: pa.Table, limit: int) -> np.ndarray:
    """For each row, whether its lot is below the limit."""
    return pc.less(rows[LOT], limit).fill_null(False).to_numpy()
