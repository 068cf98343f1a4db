"""Tables to read, and a plain way to read them."""

import io
from pathlib import Path

from train.data.formats.table_file import TableFile
from train.data.formats.table_format import ReadOptions
from train.data.formats.table_reader import read_table


def workbook(**sheets):
    """An .xlsx file with these rows on each sheet. A cell may be a pair of its value and its number format."""
    from openpyxl import Workbook

    book = Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row, cells in enumerate(rows, 1):
            for column, cell in enumerate(cells, 1):
                value, number_format = cell if isinstance(cell, tuple) else (cell, None)
                written = sheet.cell(row, column, value)
                written.number_format = number_format or written.number_format
    book.save(content := io.BytesIO())
    return content.getvalue()


def rows_and_warnings(content):
    """What the reader makes of a table that is joined on `name`. Like an uploaded one, it has no extension."""
    Path("table").write_bytes(content if isinstance(content, bytes) else content.encode())
    file = TableFile(Path("table"), "table")
    options = ReadOptions(lambda cells: "name" in cells, key_column="name", numbers_as_stored=True)
    rows = read_table(file, options, lambda table: [row for _, row, _ in table])
    return rows, " ".join(file.remarks.sentences())
