"""The rows of a file of text: those of any table, and of the formats that only text has (fastText and prose)."""

import io
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from spotfit.inputs.limits import MAX_TABLE_LINE_BYTES
from spotfit.inputs.remarks import Remark
from train.data.formats.json_tables import JSON_EXTENSIONS
from train.data.formats.table_file import TableFile
from train.data.formats.table_format import ReadOptions, Row, Table

_TABLE_EXTENSIONS = ("csv", "tsv", *JSON_EXTENSIONS)
_FASTTEXT_LABEL = re.compile(r"(?:^|\s)__label__(\S+)")
_PARTED = Remark(
    f"A huge text file is read as documents of about {MAX_TABLE_LINE_BYTES >> 20} MiB, each with an end token",
    "file",
    "To say where documents end, give each a file, or a row of JSONL.",
)


class TextRow(NamedTuple):
    """A row before its meaning is known."""

    key: str
    """Its place in the file, such as `line 7`, so that a bad one can be found."""
    fields: Sequence[tuple[str, Any]] = ()
    """Names and values. They are pairs, since a table can have two columns of one name."""
    problem: str | None = None
    unread: Sequence[str] = ()
    """The kinds of a tar's members that are no text, such as `.png`."""


class FastText(Table):
    """fastText's lines, such as `__label__good A fine film`."""

    @classmethod
    def recognises(cls, file: TableFile, options: ReadOptions) -> bool:
        return file.extension not in _TABLE_EXTENSIONS and bool(_FASTTEXT_LABEL.search("".join(file.first_lines)))

    def __iter__(self) -> Iterator[Row]:
        for number, line in _numbered_lines(self.file):
            if line.strip():
                labels = _FASTTEXT_LABEL.findall(line)
                yield number, {"text": _FASTTEXT_LABEL.sub("", line).strip(), "label": labels or None}, None


class Prose(Table):
    """Plain text. A row is a paragraph, or a line if the file has no blank lines between its lines."""

    @classmethod
    def recognises(cls, file: TableFile, options: ReadOptions) -> bool:
        return file.extension not in _TABLE_EXTENSIONS

    @property
    def has_paragraphs(self) -> bool:
        return bool(re.search(r"\n[ \t\r]*\n\s*\S|\r\r\s*\S", self.file.first_text))

    def __iter__(self) -> Iterator[Row]:
        has_paragraphs = self.has_paragraphs
        for is_text, run in groupby(_numbered_lines(self.file), lambda pair: bool(pair[1].strip())):
            if is_text and has_paragraphs:
                yield _paragraph(run)
            elif is_text:
                for number, line in run:
                    yield number, {"text": line.rstrip()}, None


class Document(Prose):
    """Plain text as one row, as it is. Only a file that would fill the memory is parted, between two lines."""

    def __iter__(self) -> Iterator[Row]:
        first, text = 1, io.StringIO()
        for number, line in _numbered_lines(self.file):
            # A blank line is the better place, and is waited for.
            if text.tell() > MAX_TABLE_LINE_BYTES * (2 if line.strip() else 1):
                self.file.remarks.add(_PARTED, self.file.name.rpartition("/")[2], count=int(first == 1))
                yield first, {"text": text.getvalue()}, None
                first, text = number, io.StringIO()
            text.write(f"{line}\n")
        if last := text.getvalue().rstrip():
            yield first, {"text": last}, None


def _paragraph(run: Iterator[tuple[int, str]]) -> Row:
    """The row of these numbered lines. An endless one is skipped before it fills the memory."""
    number, first = next(run)
    text = io.StringIO()
    text.write(first.rstrip())
    for _, line in run:
        text.write(f"\n{line.rstrip()}")
        if text.tell() > MAX_TABLE_LINE_BYTES:
            return number, None, f"over {MAX_TABLE_LINE_BYTES >> 20} MiB"
    return number, {"text": text.getvalue()}, None


def _numbered_lines(file: TableFile) -> Iterator[tuple[int, str]]:
    return ((number, line.strip("\ufeff\r\n")) for number, line in enumerate(file.lines(), 1))


def table_rows(table: Table) -> Iterator[TextRow]:
    """A table's rows. One whose header names no known column gives only that header, for the error to list."""
    names = [name.strip() for name in table.header or ()]
    if table.gives_cells and not table.options.is_header(names):
        yield TextRow(f"{table.unit} 1", [(name, "") for name in names])
        return
    for number, content, problem in table:
        key = f"{table.unit} {number}"
        if problem:
            yield TextRow(key, problem=problem)
        elif table.gives_cells:
            cells = [cell.replace("\r\n", "\n").replace("\r", "\n") for cell in content]
            yield TextRow(key, list(zip(names, cells, strict=True)))
        else:
            yield row_of_value(key, content)


def row_of_value(key: str, value: Any) -> TextRow:
    """A row from an object. In JSON a bare string is a text too, and a bare list is a chat's messages."""
    if isinstance(value, dict):
        return TextRow(key, list(value.items()))
    if isinstance(value, str):
        return TextRow(key, [("text", value)])
    if isinstance(value, list):
        return TextRow(key, [("messages", value)])
    return TextRow(key, problem="not a JSON object")
