"""Reads the wanted columns of a table as people save it. Every cell stays text."""

import codecs
import csv
import io
import json
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import IO

import pyarrow as pa

from spotfit.errors import SpotfitError, did_you_mean, first_few
from spotfit.inputs.limits import MAX_TABLE_LINE_BYTES
from spotfit.inputs.text import detect_encoding
from train.data.fields import MISSING, as_text, find_field, folded
from train.data.unpacking import STREAM_ERRORS, decompressed

Row = list[str | None]
SEPARATORS = ",\t;|"
LINES_BEFORE_HEADER = 50
TOO_MANY_CELLS = "its table row has more cells than the header"

# A file that is UTF-8 in its first megabyte may still hold rows pasted from Windows further down.
codecs.register_error(
    "windows",
    lambda error: (error.object[error.start : error.end].decode("cp1252", "replace"), error.end),  # type: ignore[union-attr]
)


class QuotesAreText(Exception):
    """A tab-separated file whose quotes do not pair up. Read it again with `plain_quotes`."""


class Table:
    """Iterating gives, for each row, the key, the wanted cells, and what is wrong with the row, if anything."""

    def __init__(self, path: Path, name: str, key: str, wanted: Sequence[str], plain_quotes: bool = False) -> None:
        self.path, self.name, self.fields, self.plain_quotes = path, name, [key, *wanted], plain_quotes
        self.columns: list[str] = []
        """Every column that the table has, once it has been read."""
        self.found: set[str] = set()
        self.separator: str | None = None

    def __iter__(self) -> Iterator[Row]:
        try:
            with self.path.open("rb") as file:
                sample = decompressed(file).read(1 << 20)
            if sample.startswith(b"PAR1"):
                yield from self._parquet()
                return
            if sample.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
                raise SpotfitError(f"{self.name} is a workbook or a zip file.\nSave the table as CSV.")
            with self.path.open("rb") as file:
                encoding = detect_encoding(sample, whole=len(sample) < 1 << 20)
                errors = "windows" if encoding.startswith("utf-8") else "replace"
                lines = self._lines(io.TextIOWrapper(decompressed(file), encoding, errors, newline=""))
                head = list(islice(lines, LINES_BEFORE_HEADER))
                first = "".join(head).lstrip()
                if first.startswith("[") and first[1:].lstrip().startswith("{"):
                    raise SpotfitError(
                        f"{self.name} is one JSON list.\nSave it as JSONL, with one object on each line."
                    )
                yield from (
                    self._json_lines(chain(head, lines)) if first.startswith("{") else self._separated(head, lines)
                )
        except STREAM_ERRORS as error:
            raise SpotfitError(f"{self.name} cannot be read ({error}).\nDownload or write it again.") from None

    def _lines(self, text: IO[str]) -> Iterator[str]:
        while line := text.readline(MAX_TABLE_LINE_BYTES):
            if len(line) == MAX_TABLE_LINE_BYTES:
                raise SpotfitError(f"{self.name} has a line of over {MAX_TABLE_LINE_BYTES >> 20} MiB.\nName a table.")
            yield line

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
        csv.field_size_limit(MAX_TABLE_LINE_BYTES)
        candidates = [
            (number, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
            for number, line in enumerate(head)
            for separator in SEPARATORS
        ]
        keyed = [each for each in candidates if folded(self.fields[0]) in map(folded, each[2])]
        # The widest wins, so that a title row is not taken for the header.
        skip, self.separator, header = max(
            keyed or candidates, key=lambda each: sum(bool(cell.strip()) for cell in each[2]), default=(0, ",", [])
        )
        positions = self._positions(header)
        if not keyed:
            raise self._no_key(self.columns)
        reader = csv.reader(
            chain(head[skip + 1 :], lines),
            delimiter=self.separator,
            skipinitialspace=True,
            strict=True,
            quoting=csv.QUOTE_NONE if self.plain_quotes else csv.QUOTE_MINIMAL,
        )
        width, good_lines = len(header), 0
        padding = [""] * width
        try:
            for cells in reader:
                good_lines = reader.line_num
                problem = TOO_MANY_CELLS if len(cells) > width and "".join(cells[width:]).strip() else None
                if len(cells) < width:
                    cells += padding
                row: Row = [None if at is None else cells[at].strip() for at in positions]
                if row[0]:
                    row.append(problem)
                    yield row
        except csv.Error:
            if self.separator == "\t" and not self.plain_quotes:
                raise QuotesAreText from None
            raise SpotfitError(
                f"{self.name}, line {skip + good_lines + 2}: a quote is not closed, or text follows it.\n"
                'Put the whole cell in quotes, and write each quote in it as "".'
            ) from None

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
