"""`data.long: split`: in the index, a row that is too long gives way to its pieces, each a sample of its own.

A piece's tokens are written to the spill file, so a long row is tokenised only once. Its line in the index still
points to the whole example too, and has the row's `held_out`.
"""

import json
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from spotfit.console import live_line
from spotfit.errors import BadSample
from spotfit.inputs.remarks import Remark, Remarks
from spotfit.paths import cores_for_each
from train.data.disk_room import CountedFile
from train.data.staged_shard import StagedShard
from train.data.texts.forms import Example
from train.threads import ThreadPool

# Null for a row that is whole. A piece's number starts at 1.
PIECE, PIECE_OFFSET, PIECE_SIZE = "piece", "piece_offset", "piece_size"
MOST_THREADS = 8
QUIET_BYTES = 8 << 20  # a smaller file is done in seconds, and needs no line on its progress
_STORED_TOKEN = np.dtype([("id", "<i4"), ("is_target", "?")])


class Piece(NamedTuple):
    """A part of a row's tokens, with whether each is trained on."""

    ids: np.ndarray
    targets: np.ndarray


class Splitter(Protocol):
    """What a task's `splitter` makes, from the recipe, the scratch folder and the model's source."""

    fingerprint: str
    """It changes with anything that would give other pieces."""

    def __call__(self, example: Example, remarks: list[Remark]) -> list[Piece]:
        """The example's pieces, or none if it fits. It adds to `remarks`. Several threads call it at once."""


class _Split(NamedTuple):
    """What has become of one row."""

    number: int
    pieces: list[Piece]
    remarks: list[Remark]


def with_pieces(rows: pa.Table, split: Splitter, spill: CountedFile, remarks: Remarks, name: str) -> pa.Table:
    """The index `rows` of the file `name`, whose examples are in `spill`, with each long row in pieces."""
    times, keys, added = np.ones(rows.num_rows, int), [], []
    name = name.rpartition("/")[2]
    is_slow = spill.tell() > QUIET_BYTES
    with live_line() as show:
        for number, pieces, own_remarks in _long_rows(rows, split, spill):
            if is_slow:
                show(f"Splitting the long rows of {name}: row {number + 1:,} of {rows.num_rows:,}")
            key, times[number] = rows["key"][number].as_py(), len(pieces)
            for remark in own_remarks:
                remarks.add(remark, f"{key} in {name}")
            for count, piece in enumerate(pieces, 1):
                keys.append(f"{key}, piece {count} of {len(pieces)}")
                added.append((number, count, spill.tell(), spill.write(_stored(piece))))
    whole, counts, offsets, sizes = np.array(added, np.int64).reshape(-1, 4).T
    places = (np.cumsum(times) - times)[whole] + counts - 1
    longer = rows.take(np.repeat(np.arange(rows.num_rows), times))
    all_keys = longer["key"].to_numpy(zero_copy_only=False)
    all_keys[places] = keys
    longer = longer.set_column(longer.column_names.index("key"), "key", pa.array(all_keys, pa.string()))
    for column, values in ((PIECE, counts), (PIECE_OFFSET, offsets), (PIECE_SIZE, sizes)):
        filled = np.ma.masked_all(longer.num_rows, np.int64)
        filled[places] = values
        longer = longer.append_column(column, pa.array(filled))
    spill.count_index(longer.nbytes - rows.nbytes)
    return longer


def _long_rows(rows: pa.Table, split: Splitter, spill: CountedFile) -> Iterator[_Split]:
    """The rows that have pieces, in order. The next few are tokenised meanwhile."""

    def pieces_of(number: int, content: bytes) -> _Split:
        remarks: list[Remark] = []
        try:
            return _Split(number, split(json.loads(content), remarks), remarks)
        except BadSample:  # it stays whole, and is refused and counted when it is loaded
            return _Split(number, [], [])

    def submitted() -> Iterator[Future[_Split]]:
        ahead: deque[Future[_Split]] = deque()
        offsets, sizes = (rows[column].fill_null(0).to_numpy() for column in ("offset", "size"))
        for number in np.flatnonzero(sizes):
            examples.seek(offsets[number])
            ahead.append(pool.submit(pieces_of, int(number), examples.read(sizes[number])))
            if len(ahead) > 2 * pool.count:
                yield ahead.popleft()
        yield from ahead

    spill.flush()
    with open(spill.name, "rb") as examples, ThreadPool(cores_for_each(1, most=MOST_THREADS)) as pool:
        for future in submitted():
            if (row := future.result()).pieces:
                yield row


def _stored(piece: Piece) -> bytes:
    tokens = np.empty(len(piece.ids), _STORED_TOKEN)
    tokens["id"], tokens["is_target"] = piece
    return tokens.tobytes()


def read_piece(shard: StagedShard, row: dict[str, Any]) -> Piece | None:
    """The piece that a line of the index stands for. None for a row that is whole."""
    if not row.get(PIECE):
        return None
    tokens = np.frombuffer(shard.read(row | {"offset": row[PIECE_OFFSET], "size": row[PIECE_SIZE]}), _STORED_TOKEN)
    return Piece(tokens["id"].astype(np.int64), tokens["is_target"].copy())


def piece_numbers(shard: StagedShard) -> np.ndarray:
    """For each line of the index: its number among its row's pieces, or 0 if the row is whole."""
    if PIECE not in shard.rows.column_names:
        return np.zeros(shard.rows.num_rows, int)
    return shard.rows[PIECE].fill_null(0).to_numpy()


def sample_bytes(shard: StagedShard) -> np.ndarray:
    """For each line of the index: the size of its piece, or else of its example. Either is about 5 bytes a token."""
    if PIECE not in shard.rows.column_names:
        return shard.sizes
    return np.where(piece_numbers(shard), shard.rows[PIECE_SIZE].fill_null(0).to_numpy(), shard.sizes)
