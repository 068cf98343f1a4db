"""Reads the wanted columns of a table as people save it. Every cell stays text."""

import json
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import pyarrow as pa

from spotfit.errors import SpotfitError, did_you_mean, first_few
from train.data.formats.delimited import LINES_BEFORE_HEADER, Delimited, bounded_lines, opened
from train.data.formats.fields import MISSING, as_text, find_field, folded

Row = list[str | None]
TOO_MANY_CELLS = "its table row has more cells than the header"


class Table:
    """Iterating gives, for each row, the key, the wanted cells, and what is wrong with the row, if anything."""

    def __init__(self, path: Path, name: str, key: str, wanted: Sequence[str], plain_quotes: bool = False) -> None:
        self.path, self.name, self.fields, self.plain_quotes = path, name, [key, *wanted], plain_quotes
        self.columns: list[str] = []
        """Every column that the table has, once it has been read."""
        self.found: set[str] = set()
        self.separator: str | None = None

    def __iter__(self) -> Iterator[Row]:
        with opened(self.path, self.name) as (sample, text):
            if sample.startswith(b"PAR1"):
                yield from self._parquet()
                return
            lines = bounded_lines(text, self.name)
            head = list(islice(lines, LINES_BEFORE_HEADER))
            first = "".join(head).lstrip()
            if first.startswith("[") and first[1:].lstrip().startswith("{"):
                raise SpotfitError(f"{self.name} is one JSON list.\nSave it as JSONL, with one object on each line.")
            yield from self._json_lines(chain(head, lines)) if first.startswith("{") else self._separated(head, lines)

    def _no_key(self, columns: Sequence[str]) -> SpotfitError:
        key = self.fields[0]
        listed = f"Its columns are {first_few(columns, 12)}." if columns else "It is empty."
        return SpotfitError(
            f"{self.name} has no column {key}.{did_you_mean(key, columns)} {listed}\n"
            "Set data.key to the column that holds each sample's name, under a header row."
        )

    def _positions(self, header: Sequence[str]) -> list[int | None]:
        self.columns = [column.strip() for column in header if column.strip()]
        positions = []
        for field in self.fields:
            exact = [at for at, column in enumerate(header) if column.strip() == field]
            matches = exact or [at for at, column in enumerate(header) if folded(column) == folded(field)]
            if len(matches) > 1:
                raise SpotfitError(f"{self.name} has {len(matches)} columns named {field}.\nRename all but one.")
            positions.append(matches[0] if matches else None)
        self.found = {field for field, at in zip(self.fields, positions, strict=True) if at is not None}
        return positions

    def _separated(self, head: list[str], lines: Iterator[str]) -> Iterator[Row]:
        key = folded(self.fields[0])
        table = Delimited(
            self.name, head, lines, lambda cells: key in map(folded, cells), plain_quotes=self.plain_quotes
        )
        self.separator, positions = table.separator, self._positions(table.header)
        if not table.has_header:
            raise self._no_key(self.columns)
        padding = [""] * len(table.header)
        for _, cells in table:
            problem = TOO_MANY_CELLS if table.has_extra(cells) else None
            if len(cells) < len(padding):
                cells += padding
            row: Row = [None if at is None else cells[at].strip() for at in positions]
            if row[0]:
                row.append(problem)
                yield row

    def _json_lines(self, lines: Iterator[str]) -> Iterator[Row]:
        columns: dict[str, None] = {}
        decoder = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                record = decoder.decode(line.lstrip("\ufeff"))
                if len(columns) < 1000:
                    columns |= dict.fromkeys(record.keys())
            except (ValueError, AttributeError, RecursionError):
                raise SpotfitError(
                    f"{self.name}, line {number}: this is not a JSON object.\nPut one whole object on each line."
                ) from None
            if row := self._row_of(record):
                yield row
        self.columns = list(columns)
        if self.fields[0] not in self.found:
            raise self._no_key(self.columns)

    def _row_of(self, record: object) -> Row | None:
        values = [find_field(record, field) for field in self.fields]
        if len(self.found) < len(self.fields):
            self.found.update(field for field, value in zip(self.fields, values, strict=True) if value is not MISSING)
        row = [text and text.strip().encode(errors="ignore").decode() for text in map(as_text, values)]
        return [*row, None] if row[0] else None

    def _parquet(self) -> Iterator[Row]:
        import pyarrow.parquet as pq

        table = pq.ParquetFile(self.path, buffer_size=1 << 20, pre_buffer=False)
        names = table.schema_arrow.names
        if (key_at := self._positions(names)[0]) is None:
            raise self._no_key(names)
        if pa.types.is_floating(table.schema_arrow.types[key_at]):
            raise SpotfitError(f"{self.name} stores {names[key_at]} as fractions, so 7 reads 7.0.\nSave it as text.")
        outer = {folded(part) for field in self.fields for part in (field, field.partition(".")[0])}
        for batch in table.iter_batches(8192, columns=[name for name in names if folded(name) in outer]):
            yield from filter(None, map(self._row_of, batch.to_pylist()))
