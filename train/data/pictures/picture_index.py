"""The index of a shard of pictures: where each picture lies, its size, and its caption."""

import posixpath
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from spotfit.console import counted
from spotfit.errors import BadSample, SpotfitError, did_you_mean, first_few
from spotfit.inputs.folder_contents import printable
from spotfit.inputs.picture_files import Header
from spotfit.inputs.remarks import Remarks
from spotfit.inputs.shards import Shard
from spotfit.inputs.text_encodings import TextDecoder
from spotfit.recipe.schema import Data, Source
from spotfit.storage.files import File
from train.data.disk_room import CountedFile
from train.data.formats.archives import Fault, is_plain_tar
from train.data.index import COLUMNS, RECORDS_AT_ONCE, FilteredOut, Indexer, Notes
from train.data.pictures.captions import Captioner
from train.data.pictures.metadata import Match, Metadata
from train.data.pictures.picture_records import Record, folder_records
from train.data.pictures.picture_shards import unpack_pictures
from train.data.pictures.tar_records import TarRecords

# Part of an index's file name: raise it when the same shard and settings would give another index.
INDEX_VERSION = 3
NO_ROW = "no row in the metadata table"
_INDEXED_SETTINGS = {
    "key",
    "image",
    "encoding",
    "caption_lines",
    "caption",
    "trigger",
    "tags",
    "filter",
    "blocklist",
    "min_size",
}
_SCHEMA = pa.schema(
    {
        **COLUMNS,
        "caption": pa.large_string(),
        "width": pa.int32(),
        "height": pa.int32(),
        "orientation": pa.int8(),
        "is_plain_jpeg": pa.bool_(),
    }
)


class PictureIndexer(Indexer):
    """Indexes tars and folders of pictures, and joins them to `data.metadata` if there is such a table."""

    def __init__(self, data: Data, table_file: File | None, scratch: Path) -> None:
        self.data = data
        self.captioner = Captioner(data)
        self.table = None
        if table_file:
            self.table = Metadata(table_file, data.key, self.captioner.fields, self.captioner.filter_fields, scratch)
        self.settings = (INDEX_VERSION, data.model_dump(include=_INDEXED_SETTINGS), self.table and self.table.identity)

    @property
    def portable_settings(self) -> object:
        return self.settings[:-1] if self.table else self.settings  # a table's identity holds its time of change

    def must_unpack(self, file: File, fetched: Path) -> bool:
        return not is_plain_tar(fetched)

    def unpack(self, shard: Shard, source: Source, fetched: Path, tar: CountedFile, remarks: Remarks) -> Fault | None:
        return unpack_pictures(shard, source, self.data, fetched, tar, remarks)

    def index(self, shard: Shard, source: Source, content: Path, spill: CountedFile) -> tuple[pa.Table, Notes]:
        notes = Notes()
        decoder = TextDecoder(self.data.encoding, notes.remarks, shard.as_first_read)
        if shard.pictures:
            pictures = folder_records(content, shard.pictures, decoder)
            return _index_rows(pictures, self.captioner, self.table, source.caption, notes, spill), notes
        with content.open("rb") as tar:
            records = TarRecords(tar, content, spill, shard, self.data.image, decoder)
            rows = _index_rows(records, self.captioner, self.table, source.caption, notes, spill)
        notes.warnings = [
            f"{shard.name} is {damage}. Its whole samples are used; copy it again for the rest."
            for damage in records.damage
        ]
        return rows, notes

    def check_together(self, indexes: Iterable[tuple[pa.Table, Notes]]) -> None:
        """Refuses a template or filter that names a field which neither the table nor any of these samples has."""
        table = self.table
        in_samples = {name for rows, notes in indexes if has_pictures(rows) for name in notes.fields}
        known = sorted(in_samples.union(table.columns if table else ()))
        for field in self.captioner.required_fields:
            if field not in in_samples and not (table and field in table.found):
                key = "filter" if field in self.captioner.filter_fields else "caption"
                where = table.file.name if table else "the samples' JSON"
                there = f"It has {first_few(known, 12)}." if known else "There is none; a table goes in data.metadata."
                raise SpotfitError(
                    f"data.{key} names {field}, which is not in {where}.{did_you_mean(field, known)}\n{there}"
                )

    def fix_for(self, reason: str) -> str | None:
        if reason == "no caption":
            return "Add caption files, or set data.caption, data.metadata or data.trigger."
        if reason == NO_ROW and self.table:
            return (
                "Check data.key. Keys are compared as text, so 7 is not 0007. "
                f"The table's keys start {first_few(self.table.first_keys)}."
            )
        return None

    def unused_rows_note(self, matched_rows: int) -> str | None:
        if not self.table or self.table.rows <= matched_rows:
            return None
        unmatched = counted(self.table.rows - matched_rows, "row")
        return f"{self.table.file.name} has {unmatched} that no sample matches. `spotfit inspect` lists them."


def has_pictures(rows: pa.Table) -> bool:
    """Whether any picture of an index could be read."""
    return bool(rows["width"].to_numpy().any())


def _index_rows(
    records: Iterable[Record],
    captioner: Captioner,
    table: Metadata | None,
    default_caption: str | None,
    notes: Notes,
    spill: CountedFile,
) -> pa.Table:
    """A row for each record. The names of the fields that they have go into `notes`."""
    times_named: Counter[str] = Counter()
    seen: dict[str, bool] = {}
    # A source's own caption can stand in for a missing table row, unless a filter needs the row's cells.
    needs_row = table is not None and (not default_caption or captioner.filter is not None)

    def row_of(record: Record, match: Match | None) -> dict[str, Any]:
        times_named[record.key] += 1
        key = record.key if times_named[record.key] == 1 else f"{record.key}#{times_named[record.key]}"
        row = {"key": key, "repeats": record.repeats, "table_row": match.row if match else None, "filtered": False}
        row |= (record.header or Header(0, 0))._asdict()
        try:
            if record.problem:
                raise BadSample(record.problem)
            if match and match.problem:
                raise BadSample(match.problem)
            if needs_row and not match:
                raise BadSample(NO_ROW)
            row["caption"] = captioner.caption(record, match.cells if match else {}, default_caption, seen)
        except BadSample as reason:
            return row | {"reason": str(reason), "filtered": isinstance(reason, FilteredOut)}
        return row | {"container": record.container, "offset": record.offset, "size": record.size}

    batches = []
    remaining = iter(records)
    while group := list(islice(remaining, RECORDS_AT_ONCE)):
        batches.append(pa.RecordBatch.from_pylist(list(map(row_of, group, _matches(group, table))), _SCHEMA))
        spill.count_index(batches[-1].nbytes)
    notes.fields = [name.encode(errors="replace").decode() for name in seen]
    return pa.Table.from_batches(batches, _SCHEMA).combine_chunks()


def _matches(records: list[Record], table: Metadata | None) -> list[Match | None]:
    """Each record's row in the table, or None. They are all looked up in one query."""
    if not table:
        return [None] * len(records)
    found = table.look_up(key for record in records for key in _table_keys(record))
    return [next((found[key] for key in _table_keys(record) if key in found), None) for record in records]


def _table_keys(record: Record) -> list[str]:
    """The names by which a table may mean a sample: its key or its picture's file, with or without folders."""
    names = [record.key, record.key + printable(posixpath.splitext(record.file_name)[1])]
    return [*names, *(posixpath.basename(name) for name in names if "/" in name)]
