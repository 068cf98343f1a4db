"""A table that is one JSON object: rows by name, a wrapped list, COCO's captions, or columns as pandas writes them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

from spotfit.errors import SpotfitError, first_few
from spotfit.inputs.remarks import Remark
from train.data.formats.coco import coco_rows, with_sentences_as_captions
from train.data.formats.fields import CAPTION_FIELDS, folded
from train.data.formats.json_stream import JsonStream
from train.data.formats.table_file import TableFile
from train.data.formats.table_format import ReadOptions

MOST_PARTS = 200  # an object with more names than this is keyed by name
PARTS_LEFT_OUT = Remark("Parts of a JSON file lie beside its rows, and are not read", "part")
_BOOKKEEPING = {"count", "dataset", "index", "info", "licenses", "schema", "total", "type", "version"}
_PICTURE_NAME = re.compile(r"(?i)\.(jpe?g|jfif|png|webp|gif|bmp|tiff?|avif|hei[cf]|jxl)$")


class Part(NamedTuple):
    """What one of the object's names holds."""

    bracket: str = ""
    """`[` for a list, `{` for an object, and nothing for a plain value."""
    length: int = 0
    first_name: str = ""
    first_value: Any = None

    @property
    def lists_objects(self) -> bool:
        return self.bracket == "[" and isinstance(self.first_value, dict)

    @property
    def is_column(self) -> bool:
        """Whether it has plain values in a list, or any values by row number or picture."""
        if self.bracket == "[":
            return self.length > 0 and not self.lists_objects
        return self.first_name.isdigit() or is_picture_name(self.first_name)


def is_picture_name(name: str) -> bool:
    return bool(_PICTURE_NAME.search(name))


def named_rows(name: str, value: Any, options: ReadOptions) -> list[Any]:
    """The rows that one entry such as `"a.png": "a caption"` stands for."""
    if options.key_column is None:
        return [value]
    lists_objects = isinstance(value, list) and value and all(isinstance(each, dict) for each in value)
    rows = []
    for each in value if lists_objects else [value]:
        row = each if isinstance(each, dict) else {"caption": each}
        rows.append(row if _has_own_key(name, row, options) else row | {options.key_column: name})
    return rows


def _has_own_key(name: str, row: dict[str, Any], options: ReadOptions) -> bool:
    """Whether a field names the row's picture, and the entry's name is only a number or an id."""
    if is_picture_name(name) or not options.is_header(list(row)):
        return False
    if not name or name.isdigit() or options.key_column in row:
        return True
    return any(isinstance(value, str) and is_picture_name(value) for value in row.values())


class JsonObject:
    """The object that a file starts with. It is read once for its outline, and again for its rows."""

    def __init__(self, file: TableFile, options: ReadOptions) -> None:
        self.file = file
        self.options = options
        self.parts: dict[str, Part] = {}
        with self._stream() as stream:
            for name in islice(stream.names(), MOST_PARTS):
                self.parts[name] = _outline(stream)
            self.is_whole_file = len(self.parts) == MOST_PARTS or not stream.peek()

    def rows(self) -> Iterator[Any] | None:
        """The rows inside the object, or None if it is itself a row."""
        parts, options = self.parts, self.options
        if not parts or not self.is_whole_file:
            return None
        if options.key_column and any(map(is_picture_name, parts)):
            return self._named(None)
        if self._has_field("images", "file_name") and self._has_field("annotations", "image_id"):
            self._note_unread("images", "annotations", "categories")
            return coco_rows(self._values("images"), self._values("annotations"), self.file, options)
        if options.is_header(list(parts)):
            return None if self.file.as_first_read else self._under_known_names()
        if "columns" in parts and isinstance(parts.get("data", Part()).first_value, list):
            header = list(map(str, self._values("columns")))
            return (dict(zip(header, cells, strict=False)) for cells in self._values("data"))
        if lists := [name for name, part in parts.items() if part.lists_objects]:
            return self._wrapped(lists)
        return self._by_name()

    def _under_known_names(self) -> Iterator[Any] | None:
        """The rows of an object whose own names are those of columns."""
        if self._holds_columns():
            return self._by_columns()
        # As in `{"id": "my set", "data": [...]}`. A row of text may hold such a list itself: its messages.
        lists = [name for name in self.parts if self._lists_rows(name)]
        return self._wrapped(lists) if lists and self.options.key_column else None

    def _wrapped(self, lists: list[str]) -> Iterator[Any] | None:
        """The rows of the one list, out of these, that is the table."""
        if len(lists) > 1:
            lists = [name for name in lists if self._lists_rows(name)]
        if not lists:
            return self._by_name()
        if len(lists) > 1 and "train" not in lists:
            raise SpotfitError(
                f"{self.file.name} holds several lists of rows: {first_few(lists)}.\nSave each in a file of its own."
            )
        name = "train" if "train" in lists else lists[0]
        self._note_unread(name)
        rows = self._values(name)
        if self._has_field(name, "sentences") and self.options.key_column and not self.file.as_first_read:
            return map(with_sentences_as_captions, rows)
        return rows

    def _by_name(self) -> Iterator[Any] | None:
        """The rows of an object that is keyed by name, or that wraps one."""
        if self.options.key_column is None:
            is_keyed = all(part.bracket == "{" for part in self.parts.values())
            return self._named(None) if is_keyed else None
        keyed = [name for name, part in self.parts.items() if is_picture_name(part.first_name)]
        if len(keyed) == 1:
            self._note_unread(keyed[0])
            return self._named(keyed[0])
        if keyed:
            return self._by_columns() if self._holds_columns() else None
        is_row_without_key = len(self.parts) < MOST_PARTS and any(folded(name) in CAPTION_FIELDS for name in self.parts)
        return None if is_row_without_key else self._named(None)

    def _holds_columns(self) -> bool:
        shapes = {(part.bracket, part.length, part.first_name) for part in self.parts.values()}
        return len(shapes) == 1 and all(part.is_column for part in self.parts.values())

    def _by_columns(self) -> Iterator[Any]:
        """The rows of an object that has one part for each column. They are read side by side."""
        for entries in zip(*map(self._entries, self.parts), strict=True):
            names, values = zip(*entries, strict=True)
            if len(set(names)) > 1:
                raise SpotfitError(
                    f"{self.file.name} has columns whose rows are in different orders, from {names[0]} on.\n"
                    "Save it as a list of rows."
                )
            yield from named_rows(names[0] or "", dict(zip(self.parts, values, strict=True)), self.options)

    def _has_field(self, name: str, field: str) -> bool:
        part = self.parts.get(name, Part())
        return part.lists_objects and field in part.first_value

    def _lists_rows(self, name: str) -> bool:
        return self.parts[name].lists_objects and self.options.is_header(list(self.parts[name].first_value))

    def _note_unread(self, *read: str) -> None:
        for name, part in self.parts.items():
            if name not in read and folded(name) not in _BOOKKEEPING and part.first_value not in (None, ""):
                self.file.remarks.add(PARTS_LEFT_OUT, f"{name} in {self.file.name}")

    def _named(self, part: str | None) -> Iterator[Any]:
        return (row for name, value in self._entries(part) for row in named_rows(name or "", value, self.options))

    def _values(self, part: str) -> Iterator[Any]:
        return (value for _, value in self._entries(part))

    def _entries(self, part: str | None) -> Iterator[tuple[str | None, Any]]:
        """What one part holds, or with None the file's own entries."""
        with self._stream() as stream:
            if part is None:
                while stream.peek() == "{":  # two such files may have been joined
                    yield from stream.entries()
                if stream.peek():
                    yield None, stream.value()
                return
            for name in stream.names():
                if name == part:
                    yield from stream.entries()
                    return
                stream.skip()

    @contextmanager
    def _stream(self) -> Iterator[JsonStream]:
        with self.file.text() as text:
            yield JsonStream(text, self.file.name, self.options)


def _outline(stream: JsonStream) -> Part:
    """Reads the next value, and keeps only its shape."""
    bracket = stream.peek()
    if bracket not in ("{", "["):
        return Part(first_value=stream.value())
    entries = stream.entries()
    for name, value in entries:
        return Part(bracket, 1 + sum(1 for _ in entries), name or "", value)
    return Part(bracket)
