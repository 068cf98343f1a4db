"""Files of lines as people save them: any compression, encoding and separator, with or without a title row."""

import codecs
import csv
import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO

from spotfit.errors import SpotfitError
from spotfit.inputs.limits import MAX_TABLE_LINE_BYTES
from spotfit.inputs.text_encodings import detect_encoding
from train.data.formats.archives import STREAM_ERRORS, decompressed

SEPARATORS = ",\t;|"
LINES_BEFORE_HEADER = 50
SAMPLE_BYTES = 1 << 20

# A file that is UTF-8 in its first megabyte may still hold rows pasted from Windows further down.
codecs.register_error(
    "windows",
    lambda error: (error.object[error.start : error.end].decode("cp1252", "replace"), error.end),  # type: ignore[union-attr]
)


class QuotesAreText(Exception):
    """A tab-separated file whose quotes do not pair up. Read it again with `plain_quotes`."""


@contextmanager
def opened(path: Path, name: str) -> Iterator[tuple[bytes, IO[str]]]:
    """The first bytes of the content, which may show that it is no text, and the text."""
    try:
        with path.open("rb") as file:
            sample = decompressed(file).read(SAMPLE_BYTES)
        if sample.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise SpotfitError(f"{name} is a workbook or a zip file.\nSave the table as CSV.")
        is_binary = sample.startswith(b"PAR1") or sample[257:262] == b"ustar"
        encoding = "latin-1" if is_binary else detect_encoding(sample, whole=len(sample) < SAMPLE_BYTES)
        errors = "windows" if encoding.startswith("utf-8") else "replace"
        with path.open("rb") as file:
            yield sample, io.TextIOWrapper(decompressed(file), encoding, errors, newline="")
    except STREAM_ERRORS as error:
        raise SpotfitError(f"{name} cannot be read ({error}).\nDownload or write it again.") from None


def bounded_lines(text: IO[str], name: str) -> Iterator[str]:
    while line := text.readline(MAX_TABLE_LINE_BYTES):
        if len(line) == MAX_TABLE_LINE_BYTES:
            raise SpotfitError(f"{name} has a line of over {MAX_TABLE_LINE_BYTES >> 20} MiB.\nPut each row on its own.")
        yield line


class Delimited:
    """Iterating gives each row's first line and its cells."""

    def __init__(
        self,
        name: str,
        head: list[str],
        rest: Iterator[str],
        is_header: Callable[[Sequence[str]], bool],
        *,
        plain_quotes: bool = False,
        keeps_spaces: bool = False,
    ) -> None:
        """`keeps_spaces` leaves a cell's leading space, unless the header shows that one follows each separator."""
        csv.field_size_limit(MAX_TABLE_LINE_BYTES)
        candidates = [
            (number, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
            for number, line in enumerate(head)
            for separator in SEPARATORS
        ]
        headers = [each for each in candidates if is_header(each[2])]
        # The widest wins, so that a title row is not taken for the header.
        self.skip, self.separator, self.header = max(
            headers or candidates, key=lambda each: sum(bool(cell.strip()) for cell in each[2]), default=(0, ",", [])
        )
        self.name, self.has_header, self.plain_quotes = name, bool(headers), plain_quotes
        self.reader = csv.reader(
            chain(head[self.skip + 1 :], rest),
            delimiter=self.separator,
            skipinitialspace=not keeps_spaces or f"{self.separator} " in "".join(head[self.skip : self.skip + 1]),
            strict=True,
            quoting=csv.QUOTE_NONE if plain_quotes else csv.QUOTE_MINIMAL,
        )

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        line = self.skip + 2
        try:
            for cells in self.reader:
                yield line, cells
                line = self.skip + 2 + self.reader.line_num
        except csv.Error:
            if self.separator == "\t" and not self.plain_quotes:
                raise QuotesAreText from None
            raise SpotfitError(
                f"{self.name}, line {line}: a quote is not closed, or text follows it.\n"
                'Put the whole cell in quotes, and write each quote in it as "".'
            ) from None

    def has_extra(self, cells: list[str]) -> bool:
        return len(cells) > len(self.header) and bool("".join(cells[len(self.header) :]).strip())
