"""Tables in Excel's `.xlsx`, with each cell as the text that the user sees."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, time
from itertools import islice
from typing import Any, NamedTuple

from spotfit.console import size_text
from spotfit.errors import SpotfitError
from spotfit.inputs.limits import ALWAYS_UNPACKED_BYTES, MAX_WORKBOOK_BYTES, MAX_WORKBOOK_RATIO
from spotfit.inputs.remarks import Remark
from train.data.formats.cell_rows import filled, note_rows_above, rows_under
from train.data.formats.table_file import LINES_BEFORE_HEADER, SAMPLE_SIZE, TableFile
from train.data.formats.table_format import ReadOptions, Row, Table

ZIP_MAGIC = b"PK\x03\x04"
OLD_OFFICE_MAGIC = b"\xd0\xcf\x11\xe0"  # a workbook with a password is in this format too
MOST_ROWS = 1 << 20  # Excel's own limit

OTHER_SHEETS = Remark("Only one sheet of a workbook is read, and others are not", "sheet", "Save each as a file.")
ERROR_CELLS = Remark("Cells that show an error, such as #N/A, are read as empty", "cell")
UNCALCULATED = Remark(
    "Formulas that have no stored result are read as empty", advice="Open the workbook in Excel, and save it again."
)
_FORMULA_WITHOUT_RESULT = re.compile(rb'(?<!t="str")><f>[^<]*</f>(<v ?/>|<v></v>)?</c>')
_FIXED_DIGITS = re.compile(r"0+(?:\.(0+))?")  # number formats such as `0000` and `0.00`
_ESCAPED_CONTROL = re.compile(r"_x(00[01][0-9A-F])_")


class Sheet(NamedTuple):
    """A sheet that is not empty, with its likeliest header."""

    title: str
    rows_above: list[list[str]]
    header: list[str]
    is_recognised: bool
    is_visible: bool


class Workbook(Table):
    """The first sheet that has the expected header. Formulas give their stored results."""

    unit = "row"
    gives_cells = True
    header: list[str]

    def __init__(self, file: TableFile, options: ReadOptions) -> None:
        super().__init__(file, options)
        with self._naming_damage():
            _check_archive(file)
        with self._opened() as book:
            sheets = [sheet for each in book.worksheets if (sheet := self._outline(each))]
        if not sheets:
            raise SpotfitError(f"{file.name} is an empty workbook.\nPut the table on its first sheet.")
        self.sheet = max(sheets, key=lambda sheet: (sheet.is_recognised, sheet.is_visible))
        self.header = self.sheet.header
        note_rows_above(self.header, self.sheet.rows_above, file)
        for sheet in sheets:
            if sheet is not self.sheet:
                file.remarks.add(OTHER_SHEETS, f"{sheet.title} in {file.name}")

    @classmethod
    def recognises(cls, file: TableFile, options: ReadOptions) -> bool:
        return file.first_bytes.startswith((ZIP_MAGIC, OLD_OFFICE_MAGIC))

    def __iter__(self) -> Iterator[Row]:
        with self._opened() as book:
            rows = islice(enumerate(_rows(book[self.sheet.title]), 1), len(self.sheet.rows_above) + 1, None)
            yield from rows_under(self.header, ((number, self._texts(row)) for number, row in rows), self.file)

    def _outline(self, worksheet: Any) -> Sheet | None:
        rows = [list(map(_shown, row)) for row in islice(_rows(worksheet), LINES_BEFORE_HEADER)]
        if not any(map(filled, rows)):
            return None
        header = max(rows, key=lambda cells: (self.options.is_header(cells), filled(cells)))
        is_visible = worksheet.sheet_state == "visible"
        return Sheet(worksheet.title, rows[: rows.index(header)], header, self.options.is_header(header), is_visible)

    def _texts(self, row: tuple[Any, ...]) -> list[str]:
        for cell in row:
            if cell.data_type == "e":
                self.file.remarks.add(ERROR_CELLS, f"{cell.coordinate} in {self.file.name}")
        return list(map(_shown, row))

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        try:
            from openpyxl import load_workbook
        except ImportError:
            raise SpotfitError(
                f"{self.file.name} is a workbook, and openpyxl is not installed.\nInstall it, or save the table as CSV."
            ) from None

        # They are about styles and extensions that it would lose in saving.
        warnings.filterwarnings("ignore", module="openpyxl")
        # Given a path, openpyxl would go by its extension, which an uploaded table lacks.
        with self.file.path.open("rb") as content, self._naming_damage():
            yield load_workbook(content, read_only=True, data_only=True, keep_links=False)

    @contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            yield
        except SpotfitError:
            raise
        except Exception as error:  # openpyxl has no error of its own for a damaged file
            cause = str(error).partition("\n")[0]
            raise SpotfitError(f"{self.file.name} cannot be read ({cause}).\nSave it again, as .xlsx or CSV.") from None


def _check_archive(file: TableFile) -> None:
    """Refuses what is no `.xlsx` or unpacks too far, and notes formulas that were never calculated."""
    advice = "Save the table as .xlsx or CSV, with no password."
    if file.first_bytes.startswith(OLD_OFFICE_MAGIC):
        raise SpotfitError(f"{file.name} is a workbook in the old .xls format, or has a password.\n{advice}")
    with zipfile.ZipFile(file.path) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise SpotfitError(f"{file.name} is a zip file, or a workbook such as .ods, .numbers or .xlsb.\n{advice}")
        parts = [part for part in archive.infolist() if not part.filename.startswith("xl/media/")]
        packed_bytes = min(sum(part.compress_size for part in parts), file.path.stat().st_size)
        most = min(MAX_WORKBOOK_BYTES, ALWAYS_UNPACKED_BYTES + MAX_WORKBOOK_RATIO * packed_bytes)
        if sum(part.file_size for part in parts) > most:
            raise SpotfitError(
                f"{file.name} unpacks to over {size_text(most)}, the limit for a workbook of its size.\nSave it as CSV."
            )
        # A program that writes formulas calculates none of them, so the start of each sheet tells.
        for part in parts:
            if part.filename.startswith("xl/worksheets/"):
                with archive.open(part) as sheet:
                    if _FORMULA_WITHOUT_RESULT.search(sheet.read(SAMPLE_SIZE)):
                        file.remarks.add(UNCALCULATED, file.name)


def _rows(worksheet: Any) -> Iterator[tuple[Any, ...]]:
    worksheet.reset_dimensions()  # some programs state too small a size, and rows would be lost
    return islice(worksheet.iter_rows(), MOST_ROWS)


def _shown(cell: Any) -> str:
    """A cell's text. The key 7 is not `7.0`, and is `0007` if it is formatted so. Dates are in ISO form."""
    value = cell.value
    if value is None or cell.data_type == "e":
        return ""
    if isinstance(value, str):
        return _ESCAPED_CONTROL.sub(lambda found: chr(int(found[1], 16)), value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        if digits := _FIXED_DIGITS.fullmatch(cell.number_format or ""):
            return f"{value:0{len(digits[0])}.{len(digits[1] or '')}f}"
        return str(int(value)) if value % 1 == 0 else f"{value:.15g}"
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    return str(value)
