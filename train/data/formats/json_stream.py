"""A JSON document, read a piece at a time so that a large one needs little memory."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

from spotfit.errors import SpotfitError
from spotfit.inputs.limits import MAX_TABLE_LINE_BYTES
from train.data.formats.table_format import ReadOptions

CHUNK_CHARACTERS = 1 << 18
MAX_VALUE_CHARACTERS = 16 * MAX_TABLE_LINE_BYTES
_LONGEST_NUMBER_TAIL = 3  # `1.5e-7` that is cut before its last digit still reads as a number
_AFTER_SEPARATORS = re.compile(r"[^\s,\ufeff]")


def json_decoder(options: ReadOptions) -> json.JSONDecoder:
    """Python's own decoder. Streaming parsers refuse what it takes and people have: NaN, and raw line breaks."""
    if options.numbers_as_stored:
        return json.JSONDecoder(parse_int=str, parse_float=str, strict=False)
    return json.JSONDecoder(strict=False)


def cause_of(error: Exception) -> str:
    return getattr(error, "msg", "nested too deep" if isinstance(error, RecursionError) else "a number is too long")


class JsonStream:
    """A place in a JSON text. The caller either takes the value there whole, or steps into it."""

    def __init__(self, text: IO[str], name: str, options: ReadOptions) -> None:
        self._text = text
        self._name = name
        self._decode = json_decoder(options).raw_decode
        self._buffer = ""
        self._position = 0
        self._lines_before_buffer = 0

    def peek(self) -> str:
        """The next character that is no blank or comma. It is empty at the end of the text."""
        while not (found := _AFTER_SEPARATORS.search(self._buffer, self._position)):
            self._position = len(self._buffer)
            if not self._read_more():
                return ""
        self._position = found.start()
        return found[0]

    def step(self) -> None:
        """Goes past the character that `peek` gave."""
        self._position += 1

    def value(self) -> Any:
        """The next value, whole."""
        self.peek()
        while True:
            try:
                value, end = self._decode(self._buffer, self._position)
            except (ValueError, RecursionError) as error:
                if not self._read_more():  # the value may only be cut off by the buffer's end
                    raise self._not_json(cause_of(error), getattr(error, "pos", self._position)) from None
            else:
                if end + _LONGEST_NUMBER_TAIL < len(self._buffer) or not self._read_more():
                    self._position = end
                    return value

    def entries(self) -> Iterator[tuple[str | None, Any]]:
        """The names and values in the next object, or the values in the next list, with None for their names."""
        if self.peek() == "{":
            for name in self.names():
                yield name, self.value()
            return
        self.step()
        while self.peek() != "]":
            yield None, self.value()
        self.step()

    def names(self) -> Iterator[str]:
        """The names in the next object. After each, the caller must read its value."""
        self.peek()
        self.step()
        while (start := self.peek()) != "}":
            if start != '"':
                raise self._not_json("Expecting a name in double quotes", self._position)
            name = self.value()
            if self.peek() != ":":
                raise self._not_json("Expecting ':' delimiter", self._position)
            self.step()
            yield name
        self.step()

    def skip(self) -> None:
        """Goes past the next value, without holding all of a list or an object."""
        if self.peek() in ("{", "["):
            for _ in self.entries():
                pass
        else:
            self.value()

    def _read_more(self) -> bool:
        """Doubles what is still unread in the buffer. False if there is no more, or a value is too long."""
        pending = len(self._buffer) - self._position
        more = self._text.read(max(CHUNK_CHARACTERS, pending)) if pending < MAX_VALUE_CHARACTERS else ""
        if more:
            self._lines_before_buffer += self._buffer.count("\n", 0, self._position)
            self._buffer = self._buffer[self._position :] + more
            self._position = 0
        return bool(more)

    def _not_json(self, cause: str, position: int) -> SpotfitError:
        line = self._lines_before_buffer + self._buffer.count("\n", 0, position) + 1
        return SpotfitError(
            f"{self._name}, line {line}: this is not JSON ({cause}).\n"
            "Correct it, or save the file as JSONL, with one object on each line."
        )
