"""The part of a table that a recipe uses: each row's key and its wanted cells, all as text."""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, NamedTuple

from spotfit.errors import SpotfitError, did_you_mean, first_few
from spotfit.inputs.folder_contents import printable
from spotfit.inputs.remarks import Remark
from train.data.formats.columnar import Columnar
from train.data.formats.fields import MISSING, as_text, find_field, folded
from train.data.formats.table_format import ReadOptions, Row, Table
from train.data.pictures import table_columns
from train.data.pictures.table_columns import DEFAULT_KEY, ENTRY_NAME, ROWS_JUDGED, USUAL_KEYS, Samples
from train.data.pictures.table_keys import parse_name
from train.data.pictures.tag_lists import CELLS_JUDGED, SeparatorVotes

MOST_COLUMNS_LISTED = 1000
_HALF_CHARACTER = re.compile(r"[\ud800-\udfff]")
LIST_MARK = "\x1e"
"""Starts a cell that holds a list, as JSON. No other cell starts with it, since it counts as a blank."""
KeyedRow = list[Any]
"""The key, the wanted cells, what is wrong with the row, and its role. It is a plain list, as there may be millions.

A row has a role if it stands for a picture that is not the row's own, such as its mask: the column that names that.
"""


class TableRequest(NamedTuple):
    """What a recipe wants of a table."""

    key: str
    wanted: Sequence[str]
    numeric: Sequence[str] = ()
    """Those of the wanted columns that a filter compares."""
    needs_captions: bool = False
    """Whether no template says which column holds the captions."""
    encoding: str | None = None
    as_first_read: bool = False
    """As in `Shard`."""


class NoKeyColumn(SpotfitError):
    """No column of the table names the pictures."""


@dataclass
class Columns:
    """What has been learnt of the columns of one source's tables."""

    wanted: list[str]
    """The fields whose cells are kept. The first table may add some."""
    names: dict[str, None] = field(default_factory=dict)
    """Every column."""
    found: set[str] = field(default_factory=set)
    """The wanted ones that are there."""
    of_pictures: dict[str, None] = field(default_factory=dict)
    """The keys, and the columns that name other pictures."""
    candidates: list[str] = field(default_factory=list)
    """Those that may hold the captions, if none has a usual name."""
    is_kohyas: bool = False
    """Whether it is kohya's metadata file, whose `tags` follow its `caption`."""
    likelier_key: str | None = None
    """A column of pictures' paths that is not the key."""
    votes: defaultdict[str, SeparatorVotes] = field(default_factory=lambda: defaultdict(SeparatorVotes))


class KeyedRows:
    """Reads one table's rows that have a key, and adds what it learns to `columns`."""

    def __init__(self, request: TableRequest, columns: Columns, is_found: bool) -> None:
        """A table `is_found` if it lies among the pictures, and was not named by the recipe."""
        self.request = request
        self.columns = columns
        self.is_found = is_found
        self.key = request.key
        self.others: list[str] = []
        """The columns that name other pictures."""
        self._read_columns: set[str] | None = None  # all, until the first rows have been judged

    @property
    def options(self) -> ReadOptions:
        keys = {folded(self.request.key)}
        is_default = self.request.key == DEFAULT_KEY
        if is_default or self.is_found:
            keys.update(USUAL_KEYS)
        return ReadOptions(
            is_header=lambda cells: not keys.isdisjoint(map(folded, cells)),
            wants_column=lambda name: self._read_columns is None or folded(name) in self._read_columns,
            key_column=ENTRY_NAME if is_default else self.request.key,
            numbers_as_stored=True,
        )

    def start(self, table: Table) -> Iterator[KeyedRow]:
        """Judges the columns by the first rows, and returns all the rows. `columns.wanted` is settled by then."""
        rows = iter(table)
        first = list(islice(rows, ROWS_JUDGED))
        header = [name.strip() for name in table.header or ()]
        records = (dict(zip(header, row, strict=True)) if table.gives_cells else row for _, row, _ in first)
        self._choose_columns(table, {name: [] for name in header if name} | table_columns.samples_of(records))
        fields = [self.key, *self.columns.wanted, *self.others]
        self._read_columns = {folded(name) for each in fields for name in (each, each.partition(".")[0])}
        # Parquet stores its columns apart, so it starts again with only those that are needed.
        rows = iter(table) if isinstance(table, Columnar) else chain(first, rows)
        positions = self._positions(table, fields) if table.header is not None else []
        if table.gives_cells:
            return self._keyed(_from_cells(rows, positions))
        return self._keyed(self._from_objects(table, rows, fields))

    def _choose_columns(self, table: Table, samples: Samples) -> None:
        columns, request = self.columns, self.request
        is_first = not columns.of_pictures
        self.key = self._chosen_key(table, samples)
        # A column that the header has twice is no use, and only the recipe's naming it makes that an error.
        header = [name.strip() for name in table.header or ()]
        single = {name: values for name, values in samples.items() if header.count(name) < 2}
        self.others = table_columns.other_picture_columns(single, self.key)
        columns.names |= dict.fromkeys(samples)
        columns.of_pictures |= dict.fromkeys([self.key, *self.others])
        if self.key == "file_name" and "image_id" in samples:  # COCO's number for the same picture
            columns.of_pictures["image_id"] = None
        if not is_first:
            return
        if (obvious := table_columns.obvious_key(samples)) and folded(obvious) != folded(self.key):
            columns.likelier_key = obvious
            if self.key == DEFAULT_KEY and table_columns.name_each_others_rows(samples, self.key, obvious):
                fact = f"Pictures are matched by the column {self.key}, but {obvious} would give them other rows"
                table.file.remarks.add(Remark(fact, advice=f"If it names the pictures, set `data.key: {obvious}`."))
        if request.needs_captions:
            columns.is_kohyas = "tags" in samples and (self.key == ENTRY_NAME or "train_resolution" in samples)
            columns.candidates = table_columns.caption_candidates(single, [*columns.of_pictures, *request.numeric])
            added = ["tags"] if columns.is_kohyas else columns.candidates if len(columns.candidates) == 1 else []
            columns.wanted += [name for name in added if name not in columns.wanted]

    def _chosen_key(self, table: Table, samples: Samples) -> str:
        """The recipe's key. If that is only the default, or the table was found, it may be a more obvious column."""
        key = self.request.key
        names = set(map(folded, samples))
        has_key = folded(key) in names or folded(key.partition(".")[0]) in names
        if key != DEFAULT_KEY and (has_key or not self.is_found):
            return key
        if ENTRY_NAME in samples and table.header is None:
            return ENTRY_NAME
        if has_key and not self.is_found:
            return key
        if table.gives_cells and (picture := next((name for name in samples if parse_name(name).extension), None)):
            raise NoKeyColumn(
                f"{table.file.name} has no header: its first row names the picture {picture}.\n"
                "Add a first row that names its columns, such as file_name and caption."
            )
        obvious = table_columns.obvious_key(samples)
        if not obvious and not has_key and self.is_found:
            raise self._no_key(table, list(samples))
        # `datasets` and COCO prescribe that name, so it is no guess.
        is_prescribed = (self.is_found or "image_id" in names) and folded(obvious or "").endswith("file_name")
        if obvious and not is_prescribed:
            name = printable(posixpath.basename(table.file.name))
            fact = f"The column {obvious} of {name} is taken to name the pictures"
            table.file.remarks.add(Remark(fact, advice="If another does, set data.key."))
        return obvious or key

    def _positions(self, table: Table, fields: list[str]) -> list[int | None]:
        """Each field's place in the header, or None. A name that is spelt exactly wins over one in another case."""
        header = table.header or []
        positions = []
        for name in fields:
            exact = [at for at, column in enumerate(header) if column.strip() == name]
            matches = exact or [at for at, column in enumerate(header) if folded(column) == folded(name)]
            if len(matches) > 1:
                raise SpotfitError(f"{table.file.name} has {len(matches)} columns named {name}.\nRename all but one.")
            if matches:
                self.columns.found.add(name)
            positions.append(matches[0] if matches else None)
        if positions[0] is None:
            raise self._no_key(table, list(self.columns.names))
        return positions

    def _from_objects(self, table: Table, rows: Iterator[Row], fields: list[str]) -> Iterator[KeyedRow]:
        """The rows of a table such as JSONL or Parquet, whose values go by name and may be nested."""
        names, found = self.columns.names, self.columns.found
        missing = set(fields)
        for number, record, problem in rows:
            if not isinstance(record, dict):
                raise SpotfitError(
                    f"{table.file.name}, {table.unit} {number}: this is {problem or 'not a JSON object'}.\n"
                    f"Put one whole object on each {table.unit}."
                )
            if len(names) < MOST_COLUMNS_LISTED:
                names |= dict.fromkeys(record)
            values = [find_field(record, name) for name in fields]
            if table.header is not None and isinstance(values[0], float):
                raise SpotfitError(
                    f"{table.file.name} stores {self.key} as fractions, so 7 reads 7.0.\nSave it as text."
                )
            if missing:
                there = {name for name, value in zip(fields, values, strict=True) if value is not MISSING}
                found |= there
                missing -= there
            yield [_storable(as_text(values[0])), *map(_cell_text, values[1:]), problem, None]
        if table.header is None and self.key in missing:
            raise self._no_key(table, list(names))

    def _keyed(self, rows: Iterator[KeyedRow]) -> Iterator[KeyedRow]:
        """The rows that have a key, each followed by one for every other picture that it names."""
        wanted = self.columns.wanted
        others = slice(1 + len(wanted), -2)
        for number, row in enumerate(rows):
            if not row[0]:
                continue
            if number < CELLS_JUDGED:
                for name, cell in zip(wanted, row[1:], strict=False):
                    self.columns.votes[name].add(stored_value(cell))
            if not self.others:
                yield row
                continue
            cells = row[others]
            del row[others]
            yield row
            for column, named in zip(self.others, map(stored_value, cells), strict=True):
                for path in filter(None, named if isinstance(named, list) else [named]):
                    yield [path, *[None] * len(wanted), None, column]

    def _no_key(self, table: Table, names: list[str]) -> NoKeyColumn:
        listed = f"Its columns are {first_few(names, 12)}." if names else "It is empty."
        return NoKeyColumn(
            f"{table.file.name} has no column {self.key}.{did_you_mean(self.key, names)} {listed}\n"
            "Set data.key to the column that holds each sample's name, under a header row."
        )


def _from_cells(rows: Iterator[Row], positions: list[int | None]) -> Iterator[KeyedRow]:
    """The rows of a table such as CSV, whose cells go by their place in the header."""
    for _, cells, problem in rows:
        row = [None if at is None else cells[at].strip() for at in positions]
        row += (problem and f"its table row has {problem}", None)
        yield row


def _cell_text(value: Any) -> str | None:
    if isinstance(value, list):
        return LIST_MARK + json.dumps([_storable(text) for text in table_columns.item_texts(value)])
    return _storable(as_text(value))


def _storable(text: str | None) -> str | None:
    """JSON can hold half of a surrogate pair, which cannot be stored. `one_line` reports what takes its place."""
    return text and (text if text.isascii() else _HALF_CHARACTER.sub("\x7f", text)).strip()


def stored_value(cell: str | None) -> Any:
    """A stored cell's text, or its list of texts."""
    return json.loads(cell[1:]) if cell and cell.startswith(LIST_MARK) else cell
