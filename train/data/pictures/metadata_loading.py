"""Fills a DuckDB database with the rows of one or more tables, in bounded memory."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from spotfit.inputs.remarks import Remark, Remarks
from spotfit.inputs.shards import FolderTable
from train.data.formats.table_file import TableFile
from train.data.formats.table_format import Table
from train.data.formats.table_reader import read_table
from train.data.pictures.metadata_rows import Columns, KeyedRow, KeyedRows, NoKeyColumn, TableRequest
from train.data.pictures.table_keys import path_in_source, split_name, stem_number, tail_numbers

BATCH_ROWS = 50_000
BATCH_CHARACTERS = 16 << 20
KEYS_AT_ONCE = 1_000_000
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


@dataclass
class _Batch:
    """Rows that wait to be inserted, from any number of files. A list for each row would slow the garbage collector."""

    cells: list[str | None] = field(default_factory=list)
    """The `KeyedRow`s, end to end."""
    characters: int = 0
    spellings: list[str | None] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)
    files: list[int] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    tails: list[int] = field(default_factory=list)
    leads_to: list[int] = field(default_factory=list)


class TableLoader:
    """Makes two tables in the database.

    `rows` has each row under the `path_number` of its key. `tails` leads from the end of a key with folders to that
    number, so that a picture finds the keys that are longer than its own path. A `spelling` is null if it is the key.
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
        self.batch = _Batch()
        database.execute("CREATE TABLE tails (tail UBIGINT, number UBIGINT)")
        self._create_rows()

    def _create_rows(self) -> None:
        # Columns go by number, so that no name of the user's ever reaches SQL.
        cells = [f"c{number}" for number in range(len(self.columns.wanted))]
        texts = ["spelling", "key", "folder", "role", "problem", *cells]
        columns = ", ".join(f"{name} VARCHAR" for name in texts)
        self.database.execute(f"CREATE OR REPLACE TABLE rows (file INTEGER, number UBIGINT, {columns})")

    def load(self, table: FolderTable, path: Path) -> None:
        """Adds the rows of a table whose file lies at `path`."""
        file = TableFile(path, table.file.name, self.request.encoding, self.request.as_first_read)
        reader = KeyedRows(self.request, self.columns, self.is_found)
        readings = 0

        def insert_all(opened: Table) -> None:
            nonlocal readings
            if readings:  # a file may be read twice
                self._insert_batch()
                self.database.execute("DELETE FROM rows WHERE file = ?", [self.loaded])
            readings += 1
            rows = reader.start(opened)
            if not self.loaded:
                self._create_rows()
            self._add(rows, table.folder)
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

    def _add(self, rows: Iterator[KeyedRow], folder: str) -> None:
        """Adds the rows in batches that are small enough to hold, however long their cells are."""
        for row in rows:
            batch, key = self.batch, row[0]
            spelling, stem, _, _ = split_name(path_in_source(folder, key) if folder else key)
            batch.numbers.append(self._add_path(stem, role=row[-1]) if "/" in stem else stem_number(stem))
            batch.spellings.append(None if spelling == key else spelling)
            batch.files.append(self.loaded)
            batch.folders.append(folder)
            batch.cells += row
            for cell in row:
                if cell:
                    batch.characters += len(cell)
            if len(batch.numbers) == BATCH_ROWS or batch.characters > BATCH_CHARACTERS:
                self._insert_batch()

    def _add_path(self, stem: str, role: str | None) -> int:
        """Notes the tails and the folders of a key with folders, and returns its number."""
        parts = stem.split("/")
        tails = tail_numbers(parts)
        if not role:
            self.batch.tails += tails
            self.batch.leads_to += [tails[-1]] * len(tails)
            if len(self.folders) < MOST_FOLDERS and stem.rpartition("/")[0] not in self.folders:
                deepest = min(len(parts) - 1, DEEPEST_FOLDER)
                self.folders.update("/".join(parts[:depth]) for depth in range(1, deepest + 1))
        return tails[-1]

    def _insert_batch(self) -> None:
        batch, self.batch = self.batch, _Batch()
        if batch.numbers:
            width = len(batch.cells) // len(batch.numbers)
            keys, *cells, problems, roles = (batch.cells[at::width] for at in range(width))
            texts = [
                pa.array(each, pa.string()) for each in (batch.spellings, keys, batch.folders, roles, problems, *cells)
            ]
            self._append("rows", [pa.array(batch.files, pa.int32()), _numbers(batch.numbers), *texts])
        if batch.tails:
            self._append("tails", [_numbers(batch.tails), _numbers(batch.leads_to)])

    def _append(self, table: str, columns: list[pa.Array]) -> None:
        self.database.from_arrow(pa.table(columns, [f"c{at}" for at in range(len(columns))])).insert_into(table)

    def finish(self) -> About:
        """Inserts the last rows, and describes the tables."""
        self._insert_batch()
        columns, run = self.columns, self.database.execute
        rows = run("SELECT count(*) FROM rows WHERE role IS NULL").fetchall()[0][0]
        return About(
            rows=rows,
            keys=self._count_keys(rows),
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

    def _count_keys(self, rows: int) -> int:
        """How many different keys there are. They are counted in shares, since DuckDB holds all that it counts."""
        shares = 1 + rows // KEYS_AT_ONCE
        query = "SELECT count(DISTINCT hash(coalesce(spelling, key))) FROM rows WHERE role IS NULL AND number % ? = ?"
        return sum(self.database.execute(query, [shares, share]).fetchall()[0][0] for share in range(shares))

    def _decimal_mark(self) -> str | None:
        """The mark that the table's numbers show, else the one that its format implies. None if it is in doubt."""
        marks = set()
        for name in self.request.numeric:
            query = f"FROM rows WHERE regexp_full_match(c{self.columns.wanted.index(name)}, ?) LIMIT 1"
            for mark, pattern in ((",", _SHOWS_DECIMAL_COMMA), (".", _SHOWS_DECIMAL_POINT)):
                if self.database.execute(query, [pattern]).fetchall():
                    marks.add(mark)
        if len(marks) == 1:
            return marks.pop()
        return "." if self.cell_separators <= {",", None} else None


def _numbers(values: list[int]) -> pa.Array:
    return pa.array(values, pa.uint64())
