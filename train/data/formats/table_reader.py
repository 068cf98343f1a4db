"""The one place that opens a table, for `data.metadata` and for rows of text alike.

A new format is a `Table` and a place in one of the lists below. For a folder of text to offer such files too, add
their extension in `spotfit/inputs/text_layouts.py`.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

from spotfit.errors import SpotfitError
from train.data.formats.columnar import Columnar
from train.data.formats.delimited import Delimited, QuotesAreText, find_header
from train.data.formats.json_tables import JsonDocument, JsonLines
from train.data.formats.table_file import TableFile
from train.data.formats.table_format import ReadOptions, Table
from train.data.formats.workbook import Workbook

T = TypeVar("T")
# The first that recognises a file reads it. `Delimited` comes after them all, since it takes any text.
BINARY_FORMATS: list[type[Table]] = [Columnar, Workbook]
TEXT_FORMATS: list[type[Table]] = [JsonDocument, JsonLines]

_TAR_MARKS = (b"ustar\0", b"ustar  \0")
_TAR_MARK_OFFSET = 257
_STAND_INS = ("version https://git-lfs", "<!DOCTYPE", "<html")  # what a failed download leaves


def read_table(
    file: TableFile, options: ReadOptions, consume: Callable[[Table], T], own_formats: Sequence[type[Table]] = ()
) -> T:
    """Hands the file's table to `consume`, and returns its result. `own_formats` are for this caller alone.

    `consume` must start afresh at each call: any row of a tab-separated file may show that its quotes are plain text,
    and the file is then read a second time.
    """
    table = _format_of(file, options, own_formats)(file, options)
    try:
        return consume(table)
    except QuotesAreText:
        return consume(Delimited(file, options, plain_quotes=True))


def _format_of(file: TableFile, options: ReadOptions, own_formats: Sequence[type[Table]]) -> type[Table]:
    for binary_format in BINARY_FORMATS:
        if binary_format.recognises(file, options):
            return binary_format
    _check_is_text(file, options)
    formats: list[type[Table]] = [*TEXT_FORMATS, *own_formats, Delimited]
    return next(each for each in formats if each.recognises(file, options))


def _check_is_text(file: TableFile, options: ReadOptions) -> None:
    if file.first_bytes.startswith(_TAR_MARKS, _TAR_MARK_OFFSET):
        raise SpotfitError(f"{file.name} is a tar archive.\nUnpack it, and name the table itself.")
    start = file.first_text
    # A few zero bytes, as a crash leaves them, do not condemn a file that starts like a table.
    is_binary = "\0" in start and not start.startswith(("{", "[")) and not find_header(file, options).is_recognised
    if is_binary or start.startswith(_STAND_INS):
        raise file.not_text()
