"""CSV and its kin, as people save them: with any usual separator, and with or without titles above the header."""

import csv
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from spotfit.errors import SpotfitError
from spotfit.inputs.limits import MAX_TABLE_LINE_BYTES
from train.data.formats.cell_rows import filled, note_rows_above, rows_under
from train.data.formats.table_file import TableFile
from train.data.formats.table_format import ReadOptions, Row, Table

SEPARATORS = ",\t;|"


class QuotesAreText(Exception):
    """A tab-separated file whose quotes do not pair up. It must be read again with `plain_quotes`."""


class HeaderLine(NamedTuple):
    """One way to read one of a file's first lines as its header."""

    lines_before: int
    separator: str
    cells: list[str]
    is_recognised: bool
    """Whether it names a column that the caller expects."""

    @property
    def width(self) -> int:
        return filled(self.cells)


def find_header(file: TableFile, options: ReadOptions) -> HeaderLine:
    """The likeliest header. Of those that are recognised the widest wins, so that a title is not taken for it."""
    csv.field_size_limit(MAX_TABLE_LINE_BYTES)
    best = None
    for number, line in enumerate(file.first_lines):
        for separator in SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            candidate = HeaderLine(number, separator, cells, options.is_header(cells))
            if best is None or (candidate.is_recognised, candidate.width) > (best.is_recognised, best.width):
                best = candidate
    return best or HeaderLine(0, ",", [], is_recognised=False)


class Delimited(Table):
    """Cells between separators. Every cell stays text."""

    gives_cells = True
    header: list[str]
    separator: str

    def __init__(self, file: TableFile, options: ReadOptions, plain_quotes: bool = False) -> None:
        """With `plain_quotes`, a quote is a character like any other."""
        super().__init__(file, options)
        self.plain_quotes = plain_quotes
        self.lines_before, self.separator, self.header, _ = find_header(file, options)

    @classmethod
    def recognises(cls, file: TableFile, options: ReadOptions) -> bool:
        return True

    def __iter__(self) -> Iterator[Row]:
        rows_above = csv.reader(self.file.first_lines[: self.lines_before], delimiter=self.separator)
        note_rows_above(self.header, rows_above, self.file)
        return rows_under(self.header, self._numbered_rows(), self.file)

    def _numbered_rows(self) -> Iterator[tuple[int, list[str]]]:
        first_line = self.lines_before + 2
        reader = csv.reader(
            islice(self.file.lines(), first_line - 1, None),
            delimiter=self.separator,
            skipinitialspace=not self.options.keeps_spaces or self._has_spaced_header(),
            strict=True,
            quoting=csv.QUOTE_NONE if self.plain_quotes else csv.QUOTE_MINIMAL,
        )
        line = first_line  # where the next row starts; a quoted cell may span several
        try:
            for cells in reader:
                yield line, cells
                line = first_line + reader.line_num
        except csv.Error:
            if self.separator == "\t" and not self.plain_quotes:
                raise QuotesAreText from None
            raise SpotfitError(
                f"{self.file.name}, line {line}: a quote is not closed, or text follows it.\n"
                'Put the whole cell in quotes, and write each quote in it as "".'
            ) from None

    def _has_spaced_header(self) -> bool:
        return bool(self.header) and f"{self.separator} " in self.file.first_lines[self.lines_before]
