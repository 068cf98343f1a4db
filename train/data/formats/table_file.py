"""A table's file before its format is known: its bytes without their compression, and its text in any encoding."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO

from spotfit.errors import SpotfitError
from spotfit.inputs.limits import MAX_TABLE_LINE_BYTES
from spotfit.inputs.remarks import Remarks
from spotfit.inputs.text_encodings import detect_encoding
from train.data.formats.compression import COMPRESSED, STREAM_ERRORS, Unpacked, decompressed

# How much of a file its encoding, its format and its header are judged by.
SAMPLE_SIZE = 1 << 20
LINES_BEFORE_HEADER = 50

# A file that is UTF-8 in its first megabyte may still hold rows pasted from Windows further down.
codecs.register_error(
    "windows",
    lambda error: (error.object[error.start : error.end].decode("cp1252", "replace"), error.end),  # type: ignore[union-attr]
)


class TableFile:
    """A local file that holds a table. It can be read from its start any number of times."""

    def __init__(self, path: Path, name: str, stated_encoding: str | None = None) -> None:
        """`name` is what the user knows it by, since `path` may be a download's."""
        self.stated_encoding = stated_encoding
        self.remarks = Remarks()
        """What was guessed or left out in reading it. They are complete once its rows have been read."""
        self.path = path
        self.name = name
        self.extension = COMPRESSED.sub("", name.lower()).rpartition(".")[2]
        """`csv` for `Rows.CSV.gz`."""

    @contextmanager
    def naming_damage(self) -> Iterator[None]:
        """Turns a fault in reading the file into an error that names it."""
        try:
            yield
        except (*STREAM_ERRORS, UnicodeDecodeError) as error:
            raise SpotfitError(f"{self.name} cannot be read ({error}).\nDownload or write it again.") from None

    @cached_property
    def first_bytes(self) -> bytes:
        with self.naming_damage(), self.path.open("rb") as file:
            return decompressed(file).read(SAMPLE_SIZE)

    @cached_property
    def first_text(self) -> str:
        """The start of the text, without the blanks before it."""
        with self.text() as text:
            return text.read(SAMPLE_SIZE).lstrip("\ufeff \t\r\n")

    @cached_property
    def first_lines(self) -> list[str]:
        return list(islice(self.lines(), LINES_BEFORE_HEADER))

    @cached_property
    def encoding(self) -> str:
        return detect_encoding(self.first_bytes, whole=len(self.first_bytes) < SAMPLE_SIZE)

    @contextmanager
    def text(self) -> Iterator[IO[str]]:
        errors = "windows" if self.encoding.startswith("utf-8") else "replace"
        with self.naming_damage(), self.path.open("rb") as file:
            if (stream := decompressed(file)) is not file:
                stream = io.BufferedReader(Unpacked(stream, file, self.name), SAMPLE_SIZE)
            yield io.TextIOWrapper(stream, self.encoding, errors, newline="")

    def lines(self) -> Iterator[str]:
        """Every line, with its ending. An endless one is refused before it fills the memory."""
        with self.text() as text:
            while line := text.readline(MAX_TABLE_LINE_BYTES):
                if len(line) == MAX_TABLE_LINE_BYTES:
                    raise SpotfitError(
                        f"{self.name} has a line of over {MAX_TABLE_LINE_BYTES >> 20} MiB.\nPut each row on its own."
                    )
                yield line
