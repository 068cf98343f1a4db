"""Fills a DuckDB database with the rows of one or more tables, in bounded memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from spotfit.inputs.remarks import Remark, Remarks
from spotfit.inputs.shards import FolderTable
from train.data.formats.table_file import TableFile
from train.data.formats.table_format import Table
from train.data.formats.table_reader import read_table
from train.data.pictures.metadata_rows import Columns, KeyedRow, KeyedRows, NoKeyColumn, TableRequest
from train.data.pictures.table_keys import parse_name, path_in_source, path_number, tail_numbers

BATCH_ROWS = 20_000
BATCH_CHARACTERS = 16 << 20
MOST_FOLDERS = 10_000
DEEPEST_FOLDER = 50
NO_KEY = Remark(
    "Tables with no column that names the pictures are not used", "file", "Name that column file_name, or set data.key."
)
# Numbers that can be read in one way only, unlike 1,234.
_SHOWS_DECIMAL_COMMA = r"[-+]?(0,\d+|[\d.]+,(\d{1,2}|\d{4,})|\d{4,},\d+|\d+(\.\d{3})+,\d+)"
_SHOWS_DECIMAL_POINT = r"[-+]?(0\.\d+|[\d,]+\.(\d{1,2}|\d{4,})|\d{4,}\.\d+|\d+(,\d{3}){2,})"


@dataclass
class About:
    """What is known of the loaded tables as a whole. `Columns` describes the fields that have its names."""

    rows: int
    keys: int
    """Fewer than the rows, if a picture has several."""
    first_keys: list[str]
    folders: list[str]
    """Those that the keys name."""
    columns: list[str]
    wanted: list[str]
    found: list[str]
    of_pictures: list[str]
    candidates: list[str]
    is_kohyas: bool
    likelier_key: str | None
    separators: dict[str, tuple[str, bool]]
    """Each wanted column's `Separator`."""
    decimal_mark: str | None
    remarks: list[Any]


class TableLoader:
    """Makes two tables in the database.

    `rows` has each row under the `path_number` of its key. `tails` leads from the end of a key with folders to that
    number, so that a picture finds the keys that are longer than its own path.
    """

    def __init__(self, database: Any, request: TableRequest, is_found: bool) -> None:
        self.database = database
        self.request = request
        self.is_found = is_found
        self.columns = Columns(list(request.wanted))
        self.remarks = Remarks()
        self.folders: set[str] = set()
        self.cell_separators: set[str | None] = set()
        self.loaded = 0
        """How many files have been loaded whole."""
        database.execute("CREATE TABLE tails (tail UBIGINT, number UBIGINT)")
        self._create_rows()

    def _create_rows(self) -> None:
        # Columns go by number, so that no name of the user's ever reaches SQL.
        texts = [
            "spelling",
            "key",
            "folder",
            "role",
            "problem",
            *(f"c{number}" for number in range(len(self.columns.wanted))),
        ]
        columns = ", ".join(f"{name} VARCHAR" for name in texts)
        self.database.execute(f"CREATE OR REPLACE TABLE rows (file INTEGER, number UBIGINT, {columns})")

    def load(self, table: FolderTable, path: Path) -> None:
        """Adds the rows of a table whose file lies at `path`."""
        file = TableFile(path, table.file.name, self.request.encoding, self.request.as_first_read)
        reader = KeyedRows(self.request, self.columns, self.is_found)
        readings = 0

        def insert_all(opened: Table) -> None:
            nonlocal readings
            rows = reader.start(opened)
            if not self.loaded:
                self._create_rows()
            elif readings:  # a file may be read twice
                self.database.execute("DELETE FROM rows WHERE file = ?", [self.loaded])
            readings += 1
            for batch in _batches(rows):
                self._insert(batch, table.folder)
            self.cell_separators.add(opened.separator)

        try:
            read_table(file, reader.options, insert_all)
        except NoKeyColumn:
            if not self.is_found:
                raise
            self.remarks.add(NO_KEY, table.file.name)
            return
        self.loaded += 1
        self.remarks.update(file.remarks)

    def _insert(self, rows: list[KeyedRow], folder: str) -> None:
        keys, *cells, problems, roles = zip(*rows, strict=True)
        names = [parse_name(path_in_source(folder, key) if folder else key) for key in keys]
        numbers = [path_number(name.parts) for name in names]
        texts = [[name.spelling for name in names], keys, [folder] * len(rows), roles, problems, *cells]
        file = pa.repeat(self.loaded, len(rows))
        self._append("rows", [file, _numbers(numbers), *(pa.array(each, pa.string()) for each in texts)])
        tails: list[int] = []
        leads_to: list[int] = []
        for name, number, role in zip(names, numbers, roles, strict=True):
            if len(name.parts) > 1 and not role:
                tails += (ends := tail_numbers(name.parts))
                leads_to += [number] * len(ends)
                self._note_folders(name.parts[:-1])
        self._append("tails", [_numbers(tails), _numbers(leads_to)])

    def _note_folders(self, parts: tuple[str, ...]) -> None:
        if len(self.folders) < MOST_FOLDERS and "/".join(parts) not in self.folders:
            self.folders.update("/".join(parts[:depth]) for depth in range(1, min(len(parts), DEEPEST_FOLDER) + 1))

    def _append(self, table: str, columns: list[pa.Array]) -> None:
        self.database.from_arrow(pa.table(columns, [f"c{at}" for at in range(len(columns))])).insert_into(table)

    def about(self) -> About:
        columns, run = self.columns, self.database.execute
        rows, keys = run("SELECT count(*), count(DISTINCT hash(spelling)) FROM rows WHERE role IS NULL").fetchall()[0]
        return About(
            rows=rows,
            keys=keys,
            first_keys=[key for (key,) in run("SELECT key FROM rows WHERE role IS NULL LIMIT 3").fetchall()],
            folders=sorted(self.folders),
            columns=list(columns.names),
            wanted=columns.wanted,
            found=sorted(columns.found),
            of_pictures=list(columns.of_pictures),
            candidates=columns.candidates,
            is_kohyas=columns.is_kohyas,
            likelier_key=columns.likelier_key,
            separators={name: votes.decide() for name, votes in columns.votes.items()},
            decimal_mark=self._decimal_mark(),
            remarks=self.remarks.to_json(),
        )

    def _decimal_mark(self) -> str | None:
        """The mark that the table's numbers show, else the one that its format implies. None if it is in doubt."""
        marks = set()
        for field in self.request.numeric:
            query = f"FROM rows WHERE regexp_full_match(c{self.columns.wanted.index(field)}, ?) LIMIT 1"
            for mark, pattern in ((",", _SHOWS_DECIMAL_COMMA), (".", _SHOWS_DECIMAL_POINT)):
                if self.database.execute(query, [pattern]).fetchall():
                    marks.add(mark)
        if len(marks) == 1:
            return marks.pop()
        return "." if self.cell_separators <= {",", None} else None


def _numbers(values: list[int]) -> pa.Array:
    return pa.array(values, pa.uint64())


def _batches(keyed: Iterator[KeyedRow]) -> Iterator[list[KeyedRow]]:
    """The rows in lists that are small enough to hold, however long their cells are."""
    rows: list[KeyedRow] = []
    characters = 0
    for row in keyed:
        rows.append(row)
        for cell in row:
            if cell:
                characters += len(cell)
        if len(rows) == BATCH_ROWS or characters > BATCH_CHARACTERS:
            yield rows
            rows = []
            characters = 0
    if rows:
        yield rows
