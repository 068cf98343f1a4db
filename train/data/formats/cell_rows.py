"""Rows of cells under a header, as CSV and workbooks have them."""

from collections.abc import Iterable, Iterator

from spotfit.inputs.remarks import Remark
from train.data.formats.table_file import TableFile
from train.data.formats.table_format import Row

TOO_MANY_CELLS = "more cells than the header"
ROWS_ABOVE_HEADER = Remark(
    "Rows above a table's header are not read", advice="If they are data, move the header to the top."
)
UNNAMED_COLUMNS = Remark("Columns with no name in the header are not read", advice="To use one, give it a name.")


def filled(cells: list[str]) -> int:
    """How many of the cells hold any text."""
    return sum(bool(cell.strip()) for cell in cells)


def note_rows_above(header: list[str], rows: Iterable[list[str]], file: TableFile) -> None:
    """Remarks on rows above the header that may be data. A title, alone in its row, is no loss."""
    for number, cells in enumerate(rows, 1):
        if filled(cells) >= min(2, filled(header)) > 0:
            file.remarks.add(ROWS_ABOVE_HEADER, f"row {number} in {file.name}")


def rows_under(header: list[str], rows: Iterable[tuple[int, list[str]]], file: TableFile) -> Iterator[Row]:
    """Numbered rows, each as wide as the header. Blank ones and repeats of the header are left out."""
    width = len(header)
    unnamed = [at for at, name in enumerate(header) if not name.strip()]
    for number, cells in rows:
        has_text = cells and (cells[0].strip() or "".join(cells).strip())
        if not has_text or cells == header:
            continue
        problem = None
        if len(cells) != width:
            problem = TOO_MANY_CELLS if "".join(cells[width:]).strip() else None
            cells = cells[:width] + [""] * (width - len(cells))
        if unnamed:
            unnamed = _still_empty(unnamed, cells, file)
        yield number, cells, problem


def _still_empty(unnamed: list[int], cells: list[str], file: TableFile) -> list[int]:
    """Those of the unnamed columns that lose nothing in this row either. The others are remarked on."""
    empty = []
    for at in unnamed:
        text = cells[at].strip()
        if not text or (at == 0 and text.isdigit()):  # pandas numbers the rows there
            empty.append(at)
        else:
            file.remarks.add(UNNAMED_COLUMNS, f"column {at + 1} in {file.name}")
    return empty
