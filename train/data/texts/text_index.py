"""The index of a file of text. Its examples are written out in one form, so that each can be read by its offset."""

import json
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import xxhash

from spotfit.errors import BadSample, SpotfitError, first_few
from spotfit.inputs.limits import MAX_LABELS
from spotfit.inputs.shards import Shard, is_tar_name
from spotfit.recipe.filters import NotComparable, parse_filter
from spotfit.recipe.schema import Data, Source
from spotfit.storage.files import File
from train.data.disk_room import CountedFile
from train.data.formats.archives import is_plain_tar
from train.data.formats.fields import MISSING, as_text, find_field
from train.data.formats.table_file import TableFile
from train.data.formats.table_format import ReadOptions, Table
from train.data.formats.table_reader import read_table
from train.data.index import COLUMNS, RECORDS_AT_ONCE, SPILL, FilteredOut, Indexer, Notes
from train.data.texts.forms import NO_FIELDS, Example, Fields, Forms
from train.data.texts.text_rows import FastText, Prose, TarRows, TextRow, table_rows
from train.data.texts.text_samples import CUT_OFF, NOT_RENDERED

# Part of an index's file name: raise it when the same file and settings would give another index.
TEXT_INDEX_VERSION = 2
_INDEXED_SETTINGS = {
    "encoding",
    "text",
    "text_pair",
    "prompt",
    "completion",
    "label",
    "labels",
    "multi_label",
    "filter",
    "holdout",
}
_SCHEMA = pa.schema({**COLUMNS, "held_out": pa.bool_()})
MOST_COLUMNS_LISTED = 200
_FIXES = {
    CUT_OFF: "Raise data.max_length.",
    NOT_RENDERED: "`spotfit inspect` gives the template's reason. Correct the rows, or set data.chat_template.",
}


class TextIndexer(Indexer):
    """Indexes files of text, for a language model or for a classifier."""

    def __init__(self, data: Data, is_classifier: bool) -> None:
        self.data = data
        self.forms = Forms(data, is_classifier)
        self.settings = (TEXT_INDEX_VERSION, is_classifier, data.model_dump(include=_INDEXED_SETTINGS))

    def must_unpack(self, file: File, fetched: Path) -> bool:
        return is_tar_name(file.name) and not is_plain_tar(fetched)

    def fix_for(self, reason: str) -> str | None:
        return _FIXES.get(reason)

    def index(self, shard: Shard, source: Source, content: Path, spill: CountedFile) -> tuple[pa.Table, Notes]:
        if is_plain_tar(content):
            samples = TarRows(content)
            rows, notes = _FileIndex(shard.name, self.data, self.forms, spill).build(samples)
            notes.warnings = [f"{shard.name} is {damage}. Its whole samples are used." for damage in samples.damage]
            return rows, notes

        def index_table(table: Table) -> tuple[pa.Table, Notes]:
            spill.start_again()
            return _FileIndex(shard.name, self.data, self.forms, spill).build(table_rows(table))

        options = ReadOptions(self.forms.is_header, keeps_spaces=True)
        # Prose has no labels, so for a classifier a `.txt` file is a table.
        own_formats = [FastText] if self.forms.is_classifier else [FastText, Prose]
        return read_table(TableFile(content, shard.name), options, index_table, own_formats)


class _FileIndex:
    """One file's index in the making, with what its rows have shown so far."""

    def __init__(self, name: str, data: Data, forms: Forms, spill: CountedFile) -> None:
        self.name = name
        self.forms = forms
        self.spill = spill
        self.filter = parse_filter(data.filter) if data.filter else None
        self.held_out_below = data.holdout * 2**64
        self.columns: dict[str, None] = {}
        self.filter_fields_found: set[str] = set()
        self.fits_a_form = False
        """Whether any row has had the columns of one of the forms."""
        self.labels: Counter[str] = Counter()
        self.is_multi_label = False

    def build(self, rows: Iterable[TextRow]) -> tuple[pa.Table, Notes]:
        entries = map(self._entry, rows)
        batches = []
        while group := list(islice(entries, RECORDS_AT_ONCE)):
            batches.append(pa.RecordBatch.from_pylist(group, _SCHEMA))
            self.spill.count_index(batches[-1].nbytes)
        self._check_columns()
        notes = Notes(labels=dict(self.labels), is_multi_label=self.is_multi_label)
        return pa.Table.from_batches(batches, _SCHEMA).combine_chunks(), notes

    def _entry(self, row: TextRow) -> dict[str, Any]:
        """The row's line in the index. Its example, if it has one, is written to the spill file."""
        if len(self.columns) < MOST_COLUMNS_LISTED:
            self.columns.update(dict.fromkeys(name for name, _ in row.fields if name))
        entry = {"key": row.key, "repeats": 1, "filtered": False, "held_out": False}
        try:
            example = self._example(row)
        except BadSample as reason:
            if not row.problem and str(reason) != NO_FIELDS:
                self.fits_a_form = True
            return entry | {"reason": str(reason), "filtered": isinstance(reason, FilteredOut)}
        self.fits_a_form = True
        content = json.dumps(example, ensure_ascii=False, default=str).encode(errors="ignore")
        # Rows are held out by content, so that a row and its copies fall on one side, whatever their labels.
        identity = content
        if "labels" in example:
            self._count_labels(example["labels"])
            identity = example["text"].encode(errors="ignore")
        entry["held_out"] = xxhash.xxh3_64_intdigest(identity) < self.held_out_below
        return entry | {"container": SPILL, "offset": self.spill.tell(), "size": self.spill.write(content)}

    def _example(self, row: TextRow) -> Example:
        """The row's example. It raises `BadSample` if the row is faulty, or the filter leaves it out."""
        if row.problem:
            raise BadSample(row.problem)
        compared = self._filter_values(row, self.filter.fields) if self.filter else {}
        example = self.forms.example(Fields(self.name, row.fields))
        try:
            if self.filter and not self.filter.keeps(compared.get):
                raise FilteredOut("left out by data.filter")
        except NotComparable as error:
            raise BadSample(f"data.filter cannot compare {error}") from None
        return example

    def _filter_values(self, row: TextRow, fields: Iterable[str]) -> dict[str, Any]:
        record = dict(row.fields)
        values = {}
        for field in fields:
            value = find_field(record, field)
            if value is not MISSING:
                self.filter_fields_found.add(field)
                values[field] = as_text(value) if isinstance(value, list | dict) else value
        return values

    def _count_labels(self, labels: list[str]) -> None:
        self.labels.update(labels)
        if len(labels) != 1:
            self.is_multi_label = True
        if len(self.labels) > MAX_LABELS:
            raise SpotfitError(f"{self.name} has over {MAX_LABELS:,} labels.\nName their column in data.label.")

    def _check_columns(self) -> None:
        """Refuses a file in which no row had the columns that the task or the filter needs."""
        if self.columns and not self.fits_a_form:
            raise self.forms.no_columns(self.name, list(self.columns))
        if self.filter and self.fits_a_form:
            unknown = sorted(set(self.filter.fields) - self.filter_fields_found)
            if unknown:
                raise SpotfitError(
                    f"data.filter names {unknown[0]}, which is not in {self.name}.\nIt has {first_few(self.columns)}."
                )
