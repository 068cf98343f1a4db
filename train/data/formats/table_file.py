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
from spotfit.inputs.text_encodings import BYTES_REPLACED, TextDecoder
from train.data.formats.compression import COMPRESSED, STREAM_ERRORS, Unpacked, decompressed

# How much of a file its encoding, its format and its header are judged by.
SAMPLE_SIZE = 1 << 20
LINES_BEFORE_HEADER = 50


class TableFile:
    """A local file that holds a table. It can be read from its start any number of times."""

    def __init__(self, path: Path, name: str, stated_encoding: str | None = None, as_first_read: bool = False) -> None:
        """`name` is what the user knows it by, since `path` may be a download's. `as_first_read` is the shard's."""
        self.as_first_read = as_first_read
        self.remarks = Remarks()
        """What was guessed or left out in reading it. They are complete once its rows have been read."""
        self.decoder = TextDecoder(stated_encoding, self.remarks, as_first_read)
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

    def not_text(self) -> SpotfitError:
        return SpotfitError(f"{self.name} holds no text data.\nDownload the file itself, as by `git lfs pull`.")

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
        """The file's codec. Plain ASCII fits them all, so the first part that is anything else decides."""
        with self.content() as content:
            parts = iter(lambda: content.read(SAMPLE_SIZE), b"")
            sample = next((part for part in parts if not part.isascii()), self.first_bytes)
        return self.decoder.encoding_of(_whole_characters(sample), self.name)

    @contextmanager
    def content(self) -> Iterator[IO[bytes]]:
        """The file's bytes, without their compression."""
        with self.naming_damage(), self.path.open("rb") as file:
            stream = decompressed(file)
            yield file if stream is file else io.BufferedReader(Unpacked(stream, file, self.name), SAMPLE_SIZE)

    @contextmanager
    def text(self) -> Iterator[IO[str]]:
        """The file's text. Bytes that do not fit its encoding are an error, but in a run that began with them."""
        errors = "replace" if self.as_first_read and self._undecodable_line else "strict"
        encoding = "utf_8_sig" if self.encoding == "utf_8" else self.encoding
        with self.content() as content:
            try:
                yield io.TextIOWrapper(content, encoding, errors, newline="")
            except UnicodeDecodeError:
                if self.encoding == "utf_8" and b"\0" in self.first_bytes:
                    raise self.not_text() from None
                raise SpotfitError(
                    f"{self.name}, line {self._undecodable_line}: this is not {self.encoding} text.\n"
                    "Save the whole file as UTF-8, or set data.encoding to the encoding that all of it is in."
                ) from None

    @cached_property
    def _undecodable_line(self) -> int | None:
        """The number of the first line with bytes that do not fit the encoding."""
        decode = codecs.getincrementaldecoder(self.encoding)().decode
        line = 1
        with self.content() as content:
            try:
                while part := content.read(SAMPLE_SIZE):
                    line += decode(part).count("\n")
                decode(b"", True)
            except UnicodeDecodeError as error:
                self.remarks.add(BYTES_REPLACED, self.name)
                return line + error.object[: error.start].count(b"\n")
        return None

    def lines(self) -> Iterator[str]:
        """Every line, with its ending. An endless one is refused before it fills the memory."""
        with self.text() as text:
            while line := text.readline(MAX_TABLE_LINE_BYTES):
                if len(line) == MAX_TABLE_LINE_BYTES:
                    raise SpotfitError(
                        f"{self.name} has a line of over {MAX_TABLE_LINE_BYTES >> 20} MiB.\nPut each row on its own."
                    )
                yield line


def _whole_characters(sample: bytes) -> bytes:
    """A sample without the character that its end may have cut."""
    if len(sample) < SAMPLE_SIZE:
        return sample
    # A space, a comma or a line's end is never the start of a longer character, and UTF-32 goes by fours.
    return sample[: next((end for end in range(SAMPLE_SIZE, 0, -4) if sample[end - 1] <= ord(",")), SAMPLE_SIZE)]
