"""A shard's index: a row for each sample, with where its picture lies and its caption, or why it is skipped."""

import json
import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from spotfit.errors import BadSample
from spotfit.inputs.folders import printable
from spotfit.inputs.pictures import Header
from train.data.captions import Captioner, FilteredOut
from train.data.metadata import Match, Metadata
from train.data.records import Record

# Part of an index's file name: raise it when the same shard and settings would give another index.
INDEX_VERSION = 1
NO_ROW = "no row in the metadata table"
RECORDS_AT_ONCE = 20_000
SCHEMA = pa.schema(
    {
        "key": pa.string(),
        "caption": pa.large_string(),
        "container": pa.string(),
        "offset": pa.int64(),
        "size": pa.int64(),
        "width": pa.int32(),
        "height": pa.int32(),
        "orientation": pa.int8(),
        "is_plain_jpeg": pa.bool_(),
        "repeats": pa.int16(),
        "table_row": pa.int64(),
        "reason": pa.string(),
        "filtered": pa.bool_(),
    }
)


@dataclass
class Notes:
    warnings: list[str] = field(default_factory=list)
    fields: list[str] = field(default_factory=list)
    """The names of the fields that its samples have."""
    labels: dict[str, int] = field(default_factory=dict)
    is_multi_label: bool = False


def index_rows(
    records: Iterable[Record], captioner: Captioner, table: Metadata | None, default_caption: str | None, notes: Notes
) -> pa.Table:
    times_named: Counter[str] = Counter()
    seen: dict[str, bool] = {}

    def row_of(record: Record, match: Match | None) -> dict[str, Any]:
        times_named[record.key] += 1
        key = record.key if times_named[record.key] == 1 else f"{record.key}#{times_named[record.key]}"
        row = {"key": key, "repeats": record.repeats, "table_row": match and match.row, "filtered": False}
        row |= (record.header or Header(0, 0))._asdict()
        try:
            if problem := record.problem or (match and match.problem):
                raise BadSample(problem)
            if table and not match and not (default_caption and not captioner.filter):
                raise BadSample(NO_ROW)
            row["caption"] = captioner.caption(record, match.cells if match else {}, default_caption, seen)
        except BadSample as reason:
            return row | {"reason": str(reason), "filtered": isinstance(reason, FilteredOut)}
        return row | {"container": record.container, "offset": record.offset, "size": record.size}

    def batches() -> Iterator[pa.RecordBatch]:
        remaining = iter(records)
        while group := list(islice(remaining, RECORDS_AT_ONCE)):
            found = table.look_up(key for record in group for key in _table_keys(record)) if table else {}
            matches = (next((found[key] for key in _table_keys(record) if key in found), None) for record in group)
            yield pa.RecordBatch.from_pylist(list(map(row_of, group, matches)), SCHEMA)

    rows = pa.Table.from_batches(list(batches()), SCHEMA).combine_chunks()
    notes.fields = [name.encode(errors="replace").decode() for name in seen]
    return rows


def _table_keys(record: Record) -> list[str]:
    """A table may name a sample by its key or its picture's file name, with or without the folders."""
    names = [record.key, record.key + printable(posixpath.splitext(record.file_name)[1])]
    return [*names, *(posixpath.basename(name) for name in names if "/" in name)]


def write_index(rows: pa.Table, notes: Notes, path: Path) -> None:
    rows = rows.replace_schema_metadata({"notes": json.dumps(asdict(notes))})
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, rows.schema) as writer:
        writer.write_table(rows)


def read_index(path: Path) -> tuple[pa.Table, Notes]:
    """Mapped, so that the processes of a machine share one copy."""
    with pa.memory_map(str(path)) as file:
        rows = pa.ipc.open_file(file).read_all()
    return rows, Notes(**json.loads(rows.schema.metadata[b"notes"]))
