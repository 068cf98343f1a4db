"""Tables in JSON: one object on each line, or one document that lists them."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

from spotfit.errors import SpotfitError
from spotfit.inputs.limits import MAX_TABLE_LINE_BYTES
from train.data.formats.delimited import find_header
from train.data.formats.table_file import TableFile
from train.data.formats.table_format import ReadOptions, Row, Table

LINE_EXTENSIONS = ("jsonl", "ndjson")
JSON_EXTENSIONS = ("json", *LINE_EXTENSIONS)
CHUNK_CHARACTERS = 1 << 20
MAX_VALUE_CHARACTERS = 16 * MAX_TABLE_LINE_BYTES
_BETWEEN_VALUES = re.compile(r"[\s,\[\]\ufeff]*")


class JsonLines(Table):
    """One value on each line. A line that is not JSON costs only its own row."""

    @classmethod
    def recognises(cls, file: TableFile, options: ReadOptions) -> bool:
        if re.match(r'(\{\s*\}\s*)*\{\s*"', file.first_text):
            return True
        return file.extension in JSON_EXTENSIONS and not _is_misnamed_csv(file, options)

    def __iter__(self) -> Iterator[Row]:
        decode = _decoder(self.options).decode
        for number, line in enumerate(self.file.lines(), 1):
            text = line.strip("\ufeff\r\n").strip()
            if not text:
                continue
            try:
                value = decode(text.removesuffix(","))
            except (ValueError, RecursionError) as error:
                yield number, None, f"not JSON: {_cause(error)}"
            else:
                yield number, value, None


class JsonDocument(Table):
    """A list of rows, an object that wraps such a list, or objects that each span several lines."""

    unit = "row"

    @classmethod
    def recognises(cls, file: TableFile, options: ReadOptions) -> bool:
        start = file.first_text
        is_list = re.match(r"\[\s*[{\]]", start) and file.extension not in LINE_EXTENSIONS
        is_indented = re.match(r"[{\[][ \t]*[\r\n]\s*[\"{]", start)
        is_one_value = file.extension == "json" and start[:1] in "{[" and not re.search(r"[\r\n]\{", start)
        return bool(is_list or is_indented or is_one_value)

    def __iter__(self) -> Iterator[Row]:
        with self.file.text() as text:
            rows = (row for value in self._values(text) for row in self._unwrapped(value))
            for number, row in enumerate(rows, 1):
                yield number, row, None

    def _values(self, text: IO[str]) -> Iterator[Any]:
        """The values between the outer brackets and commas, read one at a time so that a long list needs no memory."""
        decode = _decoder(self.options).raw_decode
        buffer = ""
        position = 0
        lines_before_buffer = 0
        while True:
            position = _BETWEEN_VALUES.match(buffer, position).end()  # type: ignore[union-attr]
            try:
                value, position = decode(buffer, position)
            except (json.JSONDecodeError, RecursionError) as error:
                # The value may only be cut off by the buffer's end, so try again with twice as much.
                pending = len(buffer) - position
                more = text.read(max(CHUNK_CHARACTERS, pending)) if pending < MAX_VALUE_CHARACTERS else ""
                if more:
                    lines_before_buffer += buffer.count("\n", 0, position)
                    buffer = buffer[position:] + more
                    position = 0
                    continue
                if not pending:
                    return
                line = lines_before_buffer + buffer.count("\n", 0, getattr(error, "pos", position)) + 1
                raise SpotfitError(
                    f"{self.file.name}, line {line}: this is not JSON ({_cause(error)}).\n"
                    "Correct it, or save the file as JSONL, with one object on each line."
                ) from None
            yield value

    def _unwrapped(self, value: Any) -> list[Any]:
        """The rows inside a wrapper such as `{"data": [...]}`, or else the value itself as the only row."""
        if not isinstance(value, dict) or self.options.is_header(list(value)):
            return [value]
        lists = [each for each in value.values() if isinstance(each, list) and each and isinstance(each[0], dict)]
        return lists[0] if len(lists) == 1 else [value]


def _decoder(options: ReadOptions) -> json.JSONDecoder:
    if options.numbers_as_stored:
        return json.JSONDecoder(parse_int=str, parse_float=str, strict=False)
    return json.JSONDecoder(strict=False)


def _cause(error: Exception) -> str:
    return getattr(error, "msg", "nested too deep")


def _is_misnamed_csv(file: TableFile, options: ReadOptions) -> bool:
    """Whether a file with a JSON extension starts with no object or list, but with a header of several columns."""
    if any(line.lstrip().startswith(("{", "[")) for line in file.first_lines):
        return False
    header = find_header(file, options)
    return header.is_recognised and header.width > 1
