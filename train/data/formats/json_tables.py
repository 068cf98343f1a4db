"""Tables in JSON: one object on each line, or one document that holds them all."""

import re
from collections.abc import Iterator
from typing import Any

from train.data.formats.delimited import find_header
from train.data.formats.json_objects import JsonObject, is_picture_name, named_rows
from train.data.formats.json_stream import JsonStream, cause_of, json_decoder
from train.data.formats.table_file import TableFile
from train.data.formats.table_format import ReadOptions, Row, Table

LINE_EXTENSIONS = ("jsonl", "ndjson")
JSON_EXTENSIONS = ("json", *LINE_EXTENSIONS)


class JsonLines(Table):
    """One value on each line. A line that is not JSON costs only its own row."""

    @classmethod
    def recognises(cls, file: TableFile, options: ReadOptions) -> bool:
        if re.match(r'(\{\s*\}\s*)*\{\s*"', file.first_text):
            return True
        return file.extension in JSON_EXTENSIONS and not _is_misnamed_csv(file, options)

    def __iter__(self) -> Iterator[Row]:
        decode = json_decoder(self.options).decode
        for number, line in enumerate(self.file.lines(), 1):
            text = line.strip("\ufeff\r\n").strip()
            if not text:
                continue
            try:
                value = decode(text.removesuffix(","))
            except (ValueError, RecursionError) as error:
                yield number, None, f"not JSON: {cause_of(error)}"
            else:
                yield number, value, None


class JsonDocument(Table):
    """A list of rows, one object that holds them all, or objects that each span several lines."""

    unit = "row"

    @classmethod
    def recognises(cls, file: TableFile, options: ReadOptions) -> bool:
        start = file.first_text
        if re.match(r"[{\[][ \t]*[\r\n]\s*[\"{]", start):  # indented
            return True
        if file.extension in LINE_EXTENSIONS:
            return False
        is_list = re.match(r"\[\s*[{\]]", start)
        first_line_is_open = re.match(r'\{\s*"[^\r\n]*[{\[][ \t]*[\r\n]', start)
        is_json = start[:1] in "{[" if file.extension == "json" else re.match(r'\{\s*"', start)
        is_one_value = is_json and not re.search(r"[\r\n]\{", start)
        return bool(is_list or first_line_is_open or is_one_value)

    def __iter__(self) -> Iterator[Row]:
        rows = JsonObject(self.file, self.options).rows() if self.file.first_text.startswith("{") else None
        for number, row in enumerate(rows or self._listed_rows(), 1):
            yield number, row, None

    def _listed_rows(self) -> Iterator[Any]:
        """The rows of the values between the outer brackets and commas."""
        with self.file.text() as text:
            stream = JsonStream(text, self.file.name, self.options)
            while start := stream.peek():
                if start in "[]":
                    stream.step()
                else:
                    yield from self._unwrapped(stream.value())

    def _unwrapped(self, value: Any) -> list[Any]:
        """The rows inside a small wrapper such as `{"data": [...]}`, or else the value itself as the only row."""
        if not isinstance(value, dict) or self.options.is_header(list(value)):
            return [value]
        if self.options.key_column and value and all(map(is_picture_name, value)):
            return [row for name, each in value.items() for row in named_rows(name, each, self.options)]
        lists = [each for each in value.values() if isinstance(each, list) and each and isinstance(each[0], dict)]
        return lists[0] if len(lists) == 1 else [value]


def _is_misnamed_csv(file: TableFile, options: ReadOptions) -> bool:
    """Whether a file with a JSON extension starts with no object or list, but with a header of several columns."""
    if any(line.lstrip().startswith(("{", "[")) for line in file.first_lines):
        return False
    header = find_header(file, options)
    return header.is_recognised and header.width > 1
