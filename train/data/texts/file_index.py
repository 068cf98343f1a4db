"""One reading of one file of text: its rows' lines in the index, and what the rows have shown."""

from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import Any

import pyarrow as pa
import xxhash

from spotfit.errors import BadSample, SpotfitError, first_few
from spotfit.inputs.limits import MAX_LABELS
from spotfit.inputs.remarks import Remark
from spotfit.recipe.filters import NotComparable, parse_filter
from train.data.disk_room import CountedFile
from train.data.formats.fields import MISSING, as_text, find_field, folded
from train.data.index import COLUMNS, RECORDS_AT_ONCE, SPILL, FilteredOut, Notes
from train.data.texts.forms import Example, Forms
from train.data.texts.row_fields import EMPTY, NO_FIELDS, Fields
from train.data.texts.text_remarks import (
    FORM,
    MAIN_FORM,
    UNREAD_MEMBER,
    UNUSED_COLUMN,
    is_litter_column,
    printable_name,
    tallied,
)
from train.data.texts.text_rows import TextRow
from train.data.texts.tool_calls import to_json

SCHEMA = pa.schema({**COLUMNS, "held_out": pa.bool_()})
MOST_COLUMNS_LISTED = 200
_HALF_CHARACTERS = Remark(
    "Halves of characters, such as of an emoji that was cut in two, are left out of the text", "row"
)


class TooManyLabels(SpotfitError):
    """A file has more labels than a classifier may have."""


class FileIndex:
    """One file's index in the making."""

    def __init__(self, name: str, forms: Forms, spill: CountedFile, key_prefix: str = "") -> None:
        """`key_prefix` starts the keys of a file that shares its shard with others."""
        self.name = name
        self.forms = forms
        self.spill = spill
        self.key_prefix = key_prefix
        self.filter = parse_filter(forms.data.filter) if forms.data.filter else None
        compared = self.filter.fields if self.filter else ()
        self.filtered_by = {folded(name) for field in compared for name in (field, field.partition(".")[0])}
        """The folded names of the columns that the filter reads."""
        self.held_out_below = forms.data.holdout * 2**64
        self.batches: list[pa.RecordBatch] = []
        self.notes = Notes(remarks=forms.remarks)
        self.columns: dict[str, None] = {}
        self.filter_fields_found: set[str] = set()
        self.fits_a_form = False
        """Whether any row has had the columns of one of the forms."""
        self.labels: Counter[str] = Counter()
        self.rows_of_form: Counter[str] = Counter()
        self.columns_of_form: dict[str, dict[str, None]] = {}
        self.left_out: dict[tuple[str, str], None] = {}
        """The columns and members that have held something which no example got."""

    def read(self, rows: Iterable[TextRow]) -> None:
        entries = map(self._entry, rows)
        while group := list(islice(entries, RECORDS_AT_ONCE)):
            self.batches.append(pa.RecordBatch.from_pylist(group, SCHEMA))
            self.spill.count_index(self.batches[-1].nbytes)

    def finish(self, origin: str = "") -> Notes:
        """Checks the columns, and sums up. `origin` says what the rows are, for a file that has no columns."""
        self._check_columns()
        remarks = self.notes.remarks
        for form, rows in self.rows_of_form.items():
            columns = first_few(map(printable_name, self.columns_of_form[form]), 8)
            remarks.add(Remark(origin or f"{form} ({columns})", topic="origin"), count=rows)
            remarks.add(tallied(FORM, form), count=rows)
        for form, _ in self.rows_of_form.most_common(1):
            remarks.add(tallied(MAIN_FORM, form), self.name.rpartition("/")[2])
        for what, name in self.left_out:
            if what == UNREAD_MEMBER or not (is_litter_column(name) or folded(name) in self.filtered_by):
                remarks.add(tallied(what, name))
        self.notes.labels = dict(self.labels)
        return self.notes

    def _entry(self, row: TextRow) -> dict[str, Any]:
        """The row's line in the index. Its example, if it has one, is written to the spill file."""
        if len(self.columns) < MOST_COLUMNS_LISTED + len(self.forms.data.labels):
            self.columns.update({name: None for name, _ in row.fields if name})
        for member in row.unread:
            self._leave_out(UNREAD_MEMBER, member)
        entry = {"key": self.key_prefix + row.key, "repeats": 1, "filtered": False, "held_out": False}
        try:
            example = self._example(row)
        except BadSample as reason:
            if not row.problem and str(reason) != NO_FIELDS:
                self.fits_a_form = True
            return entry | {"reason": str(reason), "filtered": isinstance(reason, FilteredOut)}
        self.fits_a_form = True
        content = self._encoded(to_json(example), entry["key"])
        if "labels" in example:
            self._count_labels(example["labels"])
        if self.held_out_below:
            entry["held_out"] = xxhash.xxh3_64_intdigest(_identity(example, content)) < self.held_out_below
        return entry | {"container": SPILL, "offset": self.spill.tell(), "size": self.spill.write(content)}

    def _encoded(self, text: str, key: object) -> bytes:
        try:
            return text.encode()
        except UnicodeEncodeError:  # JSON can hold half of a surrogate pair, which no tokenizer takes
            self.notes.remarks.add(_HALF_CHARACTERS, f"{key} in {self.name.rpartition('/')[2]}")
            return text.encode(errors="ignore")

    def _example(self, row: TextRow) -> Example:
        """The row's example. It raises `BadSample` if the row is faulty, or the filter leaves it out."""
        if row.problem:
            raise BadSample(row.problem)
        compared = self._filter_values(row, self.filter.fields) if self.filter else {}
        fields = Fields(self.name, row.fields)
        form, example = self.forms.example(fields)
        try:
            if self.filter and not self.filter.keeps(compared.get):
                raise FilteredOut("left out by data.filter")
        except NotComparable as error:
            raise BadSample(f"data.filter cannot compare {error}") from None
        self._count_columns(row, form, dict.fromkeys(fields.used))
        return example

    def _count_columns(self, row: TextRow, form: str, used: dict[str, None]) -> None:
        self.rows_of_form[form] += 1
        self.columns_of_form.setdefault(form, {}).update(used)
        for name, value in row.fields:
            if name not in used and value not in EMPTY and value != "[]":
                self._leave_out(UNUSED_COLUMN, name)

    def _leave_out(self, what: str, name: str) -> None:
        if len(self.left_out) < MOST_COLUMNS_LISTED:
            self.left_out[what, name] = None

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
        for label in labels:
            self.labels[label] += 1
        if len(labels) != 1:
            self.notes.is_multi_label = True
        if len(self.labels) > MAX_LABELS:
            raise TooManyLabels(f"{self.name} has over {MAX_LABELS:,} labels.\nName their column in data.label.")

    def _check_columns(self) -> None:
        """Refuses a file in which no row had the columns that the task or the filter needs."""
        if self.columns:
            self.forms.check_columns(self.name, list(self.columns))
        if self.columns and not self.fits_a_form:
            raise self.forms.no_columns(self.name, list(self.columns))
        if self.filter and self.fits_a_form:
            unknown = sorted(set(self.filter.fields) - self.filter_fields_found)
            if unknown:
                raise SpotfitError(
                    f"data.filter names {unknown[0]}, which is not in {self.name}.\nIt has {first_few(self.columns)}."
                )


def _identity(example: Example, content: bytes) -> bytes:
    """What a row is held out by, so that it and its copies fall on one side, whatever their labels or replies."""
    if chosen := example.get("chosen"):
        prompt = chosen["messages"][: chosen.get("first", 1)] if "messages" in chosen else chosen["prompt"]
        return to_json(prompt).encode(errors="ignore")
    if "labels" not in example:
        return content
    texts = (example[name] for name in ("text", "text_pair") if name in example)
    return "\0".join(texts).encode(errors="ignore")
