"""The part of the metadata table that a recipe uses: each row's key and its wanted cells, all as text."""

from collections.abc import Iterator, Sequence

from spotfit.errors import SpotfitError, did_you_mean, first_few
from train.data.formats.fields import MISSING, as_text, find_field, folded
from train.data.formats.table_format import ReadOptions, Table

KeyedRow = list[str | None]
"""The key, the wanted cells, and last what is wrong with the row, or None."""
MOST_COLUMNS_LISTED = 1000


def read_options(key: str, wanted: Sequence[str]) -> ReadOptions:
    """How to read a table that is joined on `key`. A wanted field `a.b` may lie inside the column `a`."""
    columns = {folded(name) for field in (key, *wanted) for name in (field, field.partition(".")[0])}
    return ReadOptions(
        is_header=lambda cells: folded(key) in map(folded, cells),
        wants_column=lambda name: folded(name) in columns,
        numbers_as_stored=True,
    )


class KeyedRows:
    """A table's rows that have a key. `columns` and `found` are complete once it has been iterated."""

    def __init__(self, table: Table, key: str, wanted: Sequence[str]) -> None:
        self.table = table
        self.name = table.file.name
        self.key = key
        self.fields = [key, *wanted]
        self.columns: list[str] = []
        """Every column that the table has."""
        self.found: set[str] = set()
        """Those of `fields` that it has."""

    def __iter__(self) -> Iterator[KeyedRow]:
        positions = [] if self.table.header is None else self._read_header(self.table.header)
        return self._from_cells(positions) if self.table.gives_cells else self._from_objects()

    def _read_header(self, header: list[str]) -> list[int | None]:
        """Each field's place in the header, or None. A name that is spelt exactly wins over one in another case."""
        self.columns = [column.strip() for column in header if column.strip()]
        positions = []
        for field in self.fields:
            exact = [at for at, column in enumerate(header) if column.strip() == field]
            matches = exact or [at for at, column in enumerate(header) if folded(column) == folded(field)]
            if len(matches) > 1:
                raise SpotfitError(f"{self.name} has {len(matches)} columns named {field}.\nRename all but one.")
            if matches:
                self.found.add(field)
            positions.append(matches[0] if matches else None)
        self._check_has_key()
        return positions

    def _from_cells(self, positions: list[int | None]) -> Iterator[KeyedRow]:
        """The rows of a table such as CSV, whose cells go by their place in the header."""
        for _, cells, problem in self.table:
            row: KeyedRow = [None if at is None else cells[at].strip() for at in positions]
            if row[0]:
                row.append(problem and f"its table row has {problem}")
                yield row

    def _from_objects(self) -> Iterator[KeyedRow]:
        """The rows of a table such as JSONL or Parquet, whose values go by name and may be nested."""
        has_header = self.table.header is not None
        names_seen: dict[str, None] = {}
        for number, record, problem in self.table:
            if not isinstance(record, dict):
                raise SpotfitError(
                    f"{self.name}, {self.table.unit} {number}: this is {problem or 'not a JSON object'}.\n"
                    f"Put one whole object on each {self.table.unit}."
                )
            values = [find_field(record, field) for field in self.fields]
            if has_header:
                if isinstance(values[0], float):
                    raise SpotfitError(f"{self.name} stores {self.key} as fractions, so 7 reads 7.0.\nSave it as text.")
            elif len(names_seen) < MOST_COLUMNS_LISTED:
                names_seen |= dict.fromkeys(record)
            if len(self.found) < len(self.fields):
                self.found.update(field for field, each in zip(self.fields, values, strict=True) if each is not MISSING)
            # JSON can hold half of a surrogate pair, which cannot be stored.
            row = [text and text.strip().encode(errors="ignore").decode() for text in map(as_text, values)]
            if row[0]:
                row.append(problem)
                yield row
        if not has_header:
            self.columns = list(names_seen)
            self._check_has_key()

    def _check_has_key(self) -> None:
        if self.key in self.found:
            return
        listed = f"Its columns are {first_few(self.columns, 12)}." if self.columns else "It is empty."
        raise SpotfitError(
            f"{self.name} has no column {self.key}.{did_you_mean(self.key, self.columns)} {listed}\n"
            "Set data.key to the column that holds each sample's name, under a header row."
        )
