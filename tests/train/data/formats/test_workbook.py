import io
import zipfile
from datetime import datetime

import pytest

from spotfit.errors import SpotfitError
from tests.support.tables import rows_and_warnings, workbook
from train.data.formats import workbook as workbook_format

HEADER, ROW = ["name", "caption"], ["a.png", "red"]
CELLS = [
    (7, "7"),
    (7.0, "7"),
    ((7, "0000"), "0007"),
    ((1.5, "0.00"), "1.50"),
    (0.1 + 0.2, "0.3"),
    (True, "TRUE"),
    (datetime(2024, 2, 1), "2024-02-01"),
    ("red_x000D_\nwall", "red\r\nwall"),
    (None, ""),
]


def with_part(content, name, change):
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(changed := io.BytesIO(), "w", 8) as new:
        for part in old.namelist():
            new.writestr(part, change(old.read(part)) if part == name else old.read(part))
    return changed.getvalue()


def test_cells_are_the_text_that_the_user_sees():
    rows, warnings = rows_and_warnings(workbook(Sheet=[HEADER, *(["a", cell] for cell, _ in CELLS)]))
    assert rows == [["a", text] for _, text in CELLS]
    assert not warnings


@pytest.mark.parametrize("as_csv", [False, True])
@pytest.mark.parametrize(
    ("rows", "wanted", "warning"),
    [
        ([["My captions"], [], HEADER, [], ROW, HEADER], [ROW], ""),
        ([["b.png", "green"], HEADER, ROW], [ROW], "row 1 in table"),
        ([["", *HEADER], ["0", *ROW]], [["0", *ROW]], ""),
        ([["name", "", "caption"], ["a.png", "lost", "red"]], [["a.png", "lost", "red"]], "column 2 in table"),
    ],
)
def test_only_what_may_be_data_is_warned_of(rows, wanted, warning, as_csv):
    found, warnings = rows_and_warnings("\n".join(map(",".join, rows)) if as_csv else workbook(Sheet=rows))
    assert found == wanted
    assert warning in warnings if warning else not warnings


def test_the_sheet_with_the_header_is_read_and_the_others_are_named():
    rows, warnings = rows_and_warnings(workbook(Notes=[["Read me", "first"]], Empty=[], Captions=[HEADER, ROW]))
    assert rows == [ROW]
    assert "(1 sheet: Notes in table)" in warnings


def test_a_formula_gives_its_stored_result_or_a_warning():
    content = workbook(Sheet=[HEADER, ["a", "=1+1"], ["b", "#N/A"]])
    rows, warnings = rows_and_warnings(content)
    assert rows == [["a", ""], ["b", ""]]
    assert "no stored result" in warnings
    assert "B3 in table" in warnings
    calculated = with_part(content, "xl/worksheets/sheet1.xml", lambda xml: xml.replace(b"<v />", b"<v>2</v>"))
    rows, warnings = rows_and_warnings(calculated)
    assert rows[0] == ["a", "2"]
    assert "no stored result" not in warnings


def test_a_workbook_that_unpacks_too_far_is_refused_unread(monkeypatch):
    monkeypatch.setattr(workbook_format, "ALWAYS_UNPACKED_BYTES", 0)
    content = with_part(workbook(Sheet=[HEADER]), "xl/worksheets/sheet1.xml", lambda xml: b"x" * 2_000_000)
    with pytest.raises(SpotfitError, match="unpacks to over"):
        rows_and_warnings(content)


def test_another_program_s_workbook_is_refused_by_name():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
    with pytest.raises(SpotfitError, match=r"\.ods, \.numbers"):
        rows_and_warnings(content.getvalue())
