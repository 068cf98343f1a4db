"""Indexes a file of text. Its examples are written out in one form, so that any of them can be read by its offset."""

import json
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import xxhash

from spotfit.errors import BadSample, SpotfitError, first_few
from spotfit.inputs.limits import MAX_LABELS
from spotfit.inputs.shards import Shard, is_tar_name
from spotfit.recipe.filters import NotComparable, parse_filter
from spotfit.recipe.schema import Data, Source
from spotfit.storage.files import File
from train.data.formats.archives import is_plain_tar
from train.data.formats.delimited import QuotesAreText
from train.data.formats.fields import MISSING, as_text, find_field
from train.data.formats.rows import Row, Rows
from train.data.index import COLUMNS, RECORDS_AT_ONCE, SPILL, FilteredOut, Indexer, Notes
from train.data.texts.forms import NO_FIELDS, Fields, Forms
from train.data.texts.text_samples import CUT_OFF, NOT_RENDERED

# Part of an index's file name: raise it when the same file and settings would give another index.
TEXT_INDEX_VERSION = 1
_INDEXED_SETTINGS = {"text", "prompt", "completion", "label", "labels", "multi_label", "filter", "holdout"}
_SCHEMA = pa.schema({**COLUMNS, "held_out": pa.bool_()})
_FIXES = {
    CUT_OFF: "Raise data.max_length.",
    NOT_RENDERED: "`spotfit inspect` gives the template's reason. Correct the rows, or set data.chat_template.",
}


class TextIndexer(Indexer):
    def __init__(self, data: Data, is_classifier: bool) -> None:
        self.data, self.forms = data, Forms(data, is_classifier)
        self.filter = parse_filter(data.filter) if data.filter else None
        self.settings = (TEXT_INDEX_VERSION, is_classifier, data.model_dump(include=_INDEXED_SETTINGS))

    def must_unpack(self, file: File, fetched: Path) -> bool:
        return is_tar_name(file.name) and not is_plain_tar(fetched)

    def fix_for(self, reason: str) -> str | None:
        return _FIXES.get(reason)

    def index(self, shard: Shard, source: Source, content: Path, spill: IO[bytes]) -> tuple[pa.Table, Notes]:
        rows = partial(Rows, content, shard.name, self.forms.is_header, not self.forms.is_classifier)
        try:
            return self._index(rows(plain_quotes=False), spill)
        except QuotesAreText:
            spill.truncate(spill.seek(0))
            return self._index(rows(plain_quotes=True), spill)

    def _index(self, rows: Rows, spill: IO[bytes]) -> tuple[pa.Table, Notes]:
        notes, labels, columns = Notes(), Counter[str](), dict[str, None]()
        fits_a_form, filter_fields = False, set[str]()

        def entries() -> Iterator[dict[str, Any]]:
            nonlocal fits_a_form
            for row in rows:
                if len(columns) < 200:
                    columns.update(dict.fromkeys(name for name, _ in row.fields if name))
                entry = {"key": row.key, "repeats": 1, "filtered": False, "held_out": False}
                try:
                    example = self._example(rows.name, row, filter_fields)
                except BadSample as reason:
                    fits_a_form |= not row.problem and str(reason) != NO_FIELDS
                    yield entry | {"reason": str(reason), "filtered": isinstance(reason, FilteredOut)}
                    continue
                fits_a_form = True
                labels.update(example.get("labels", ()))
                if "labels" in example and len(example["labels"]) != 1:
                    notes.is_multi_label = True
                if len(labels) > MAX_LABELS:
                    raise SpotfitError(f"{rows.name} has over {MAX_LABELS:,} labels.\nName their column in data.label.")
                content = json.dumps(example, ensure_ascii=False, default=str).encode(errors="ignore")
                # By content, so that a row and its copies fall on one side.
                alike = example["text"].encode(errors="ignore") if "labels" in example else content
                entry["held_out"] = xxhash.xxh3_64_intdigest(alike) < self.data.holdout * 2**64
                yield entry | {"container": SPILL, "offset": spill.tell(), "size": spill.write(content)}

        remaining = entries()
        groups = iter(lambda: list(islice(remaining, RECORDS_AT_ONCE)), [])
        table = pa.Table.from_batches([pa.RecordBatch.from_pylist(group, _SCHEMA) for group in groups], _SCHEMA)
        if columns and not fits_a_form:
            raise self.forms.no_columns(rows.name, list(columns))
        if self.filter and fits_a_form and (unknown := sorted(set(self.filter.fields) - filter_fields)):
            raise SpotfitError(
                f"data.filter names {unknown[0]}, which is not in {rows.name}.\nIt has {first_few(columns)}."
            )
        notes.labels, notes.warnings = dict(labels), rows.warnings
        return table.combine_chunks(), notes

    def _example(self, file: str, row: Row, filter_fields: set[str]) -> dict[str, Any]:
        def lookup(field: str) -> Any:
            if (value := find_field(dict(row.fields), field)) is MISSING:
                return None
            filter_fields.add(field)
            return as_text(value) if isinstance(value, list | dict) else value

        if row.problem:
            raise BadSample(row.problem)
        for field in self.filter.fields if self.filter else ():
            lookup(field)
        example = self.forms.example(Fields(file, row.fields))
        try:
            if self.filter and not self.filter.keeps(lookup):
                raise FilteredOut("left out by data.filter")
        except NotComparable as error:
            raise BadSample(f"data.filter cannot compare {error}") from None
        return example
