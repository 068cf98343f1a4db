"""What a format of tables must provide. `table_reader.py` lists the formats, and chooses one for a file."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from train.data.formats.table_file import TableFile

Row = tuple[int, Any, str | None]
"""A row's number, counted from 1; its content; and what is wrong with it, or None.

The content is a list of cells, one for each name in the header, if the table `gives_cells`. Otherwise it is a dict
by column, or whatever other value a JSON file holds there, or None if the row cannot be read at all.
It is a plain tuple because a table may have ten million.
"""


@dataclass(frozen=True)
class ReadOptions:
    """What the caller knows of the table that it expects, and how it wants the values."""

    is_header: Callable[[Sequence[str]], bool]
    """Whether these are the names of the table's columns, and not a title or a row of data."""
    wants_column: Callable[[str], bool] = lambda name: True
    """A format that stores its columns apart reads only these."""
    key_column: str | None = None
    """For a table that is joined on a key: the column that gets the names of a JSON object such as `{"a.png": ...}`."""
    numbers_as_stored: bool = False
    """Keeps a JSON number as the text that was written, and a class as its number in place of its name."""
    keeps_spaces: bool = False
    """Keeps the space that starts a cell, unless the header shows that one follows every separator."""


class Table(ABC):
    """A file, read in one format. Iterating gives its rows, in bounded memory."""

    unit = "line"
    """What a row's number counts, for messages: `line` or `row`."""
    gives_cells = False
    """Whether a row is a list of texts in the header's order, which allows two columns of one name."""
    header: list[str] | None = None
    """The columns' names. None if each row brings its own, as in JSON."""
    separator: str | None = None
    """What stands between cells, in a format that has such a thing."""

    def __init__(self, file: TableFile, options: ReadOptions) -> None:
        self.file = file
        self.options = options

    @classmethod
    @abstractmethod
    def recognises(cls, file: TableFile, options: ReadOptions) -> bool:
        """Whether the file is in this format."""

    @abstractmethod
    def __iter__(self) -> Iterator[Row]: ...
