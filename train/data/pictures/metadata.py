"""The table of `data.metadata`, loaded into DuckDB on the scratch disk so that samples can be looked up by key.

One process of the machine reads it at a time, in bounded memory.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import xxhash

from spotfit.console import counted, log
from spotfit.errors import SpotfitError
from spotfit.storage.files import File
from spotfit.storage.locks import locked
from spotfit.storage.seals import is_sealed, seal
from spotfit.storage.transfers import changed_under_run, download
from train.data.formats.table_file import TableFile
from train.data.formats.table_format import Table
from train.data.formats.table_reader import read_table
from train.data.pictures.metadata_rows import KeyedRow, KeyedRows, read_options

DUCKDB_SETTINGS: dict[str, Any] = {
    "memory_limit": "384MB",
    "threads": 1,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}
BATCH_ROWS = 50_000
BATCH_CHARACTERS = 16 << 20
# Numbers that can be read in one way only, unlike 1,234.
_SHOWS_DECIMAL_COMMA = r"[-+]?(0,\d+|[\d.]+,(\d{1,2}|\d{4,})|\d{4,},\d+|\d+(\.\d{3})+,\d+)"
_SHOWS_DECIMAL_POINT = r"[-+]?(0\.\d+|[\d,]+\.(\d{1,2}|\d{4,})|\d{4,}\.\d+|\d+(,\d{3}){2,})"


class Cell(str):
    """A cell's text, with its table's decimal mark, which a filter needs to read it as a number."""

    decimal_mark: str | None = None


class Match(NamedTuple):
    """A sample's row in the table: its number, its wanted cells, and why it cannot be used, if so."""

    row: int
    cells: dict[str, str | None]
    problem: str | None


class Metadata:
    """A table that is ready for look-ups. The first process to ask for it downloads and loads it."""

    def __init__(self, file: File, key: str, wanted: Sequence[str], numeric: Sequence[str], scratch: Path) -> None:
        """`key` and `wanted` are the columns to keep. `numeric` are those of them that a filter compares."""
        self.file = file
        self.key = key
        self.wanted = list(wanted)
        self.numeric = numeric
        self.identity = xxhash.xxh3_64_hexdigest(
            repr((file.name, file.size, file.stamp, key, wanted, numeric)).encode()
        )
        self.home = scratch / "tables" / self.identity
        stored = self.home / "about.json", self.home / "rows.duckdb"
        with locked(self.home / "lock"):
            if not is_sealed(*stored):
                self._build()
                seal(*stored)
            about = json.loads((self.home / "about.json").read_text())
        self.rows: int = about["rows"]
        self.columns: list[str] = about["columns"]
        self.found: list[str] = about["found"]
        """The wanted columns that the table has."""
        self.first_keys: list[str] = about["first_keys"]
        self.decimal_mark: str | None = about["decimal_mark"]

    def _build(self) -> None:
        """Loads the table, and describes it in `about.json`."""
        path = Path(self.file.url)
        if not self.file.is_local:
            path = self.home / "download"
            download(self.file, path)
        elif not path.exists() or path.stat().st_size != self.file.size:
            raise changed_under_run(self.file.name)
        try:
            about = read_table(TableFile(path, self.file.name), read_options(self.key, self.wanted), self._load)
        except SpotfitError:
            self._remove_database()
            raise
        finally:
            (self.home / "download").unlink(missing_ok=True)
        (self.home / "about.json").write_text(json.dumps(about))
        log.info("Read %s from %s.", counted(about["rows"], "row"), self.file.name)

    def _remove_database(self) -> None:
        for stale in self.home.glob("rows.duckdb*"):
            if stale.is_file():
                stale.unlink()

    def _load(self, table: Table) -> dict[str, Any]:
        """Fills a new database with the table's rows, and returns the content of `about.json`."""
        self._remove_database()
        keyed = KeyedRows(table, self.key, self.wanted)
        # Columns go by number, so that no name of the user's ever reaches SQL.
        names = ["key", *(f"c{number}" for number in range(len(self.wanted))), "problem"]
        with self._database(read_only=False) as database:
            database.execute(f"CREATE TABLE rows ({', '.join(f'{name} VARCHAR' for name in names)})")
            for rows in _batches(keyed):
                columns = [pa.array(column, pa.string()) for column in zip(*rows, strict=True)]
                database.from_arrow(pa.table(columns, names)).insert_into("rows")
            return {
                "rows": database.execute("SELECT count(*) FROM rows").fetchall()[0][0],
                "columns": keyed.columns,
                "found": sorted(keyed.found),
                "first_keys": [key for (key,) in database.execute("SELECT key FROM rows LIMIT 3").fetchall()],
                "decimal_mark": self._find_decimal_mark(database, table.separator),
            }

    def _find_decimal_mark(self, database: Any, separator: str | None) -> str | None:
        """The mark that the table's numbers show, else the one that its format implies. None if it is in doubt."""
        marks = set()
        for field in self.numeric:
            query = f"FROM rows WHERE regexp_full_match(c{self.wanted.index(field)}, ?) LIMIT 1"
            for mark, pattern in ((",", _SHOWS_DECIMAL_COMMA), (".", _SHOWS_DECIMAL_POINT)):
                if database.execute(query, [pattern]).fetchall():
                    marks.add(mark)
        if len(marks) == 1:
            return marks.pop()
        return "." if separator in (",", None) else None

    @contextmanager
    def _database(self, read_only: bool = True) -> Iterator[Any]:
        import duckdb

        try:
            with duckdb.connect(self.home / "rows.duckdb", read_only, DUCKDB_SETTINGS) as database:
                database.execute("SET enable_progress_bar = false")
                yield database
        except duckdb.IOException as error:
            raise SpotfitError(f"{self.home}: {error}\nFree some disk, or set compute.scratch.") from None

    def look_up(self, keys: Iterable[str]) -> dict[str, Match]:
        """The row of each of these keys that has one."""
        with locked(self.home / "lock"), self._database() as database:
            database.register("asked", pa.table({"key": pa.array(set(keys), pa.string())}))
            rows = database.execute("SELECT rowid, * FROM rows SEMI JOIN asked USING (key) ORDER BY rowid").fetchall()
        matches: dict[str, Match] = {}
        for number, key, *values, problem in rows:
            cells = {
                field: self._cell(value)
                for field, value in zip(self.wanted, values, strict=True)
                if field in self.found
            }
            if key not in matches:
                matches[key] = Match(number, cells, problem)
            elif matches[key].cells != cells:
                matches[key] = matches[key]._replace(problem="the table has several rows for it that differ")
        return matches

    def _cell(self, value: str | None) -> str | None:
        if value is None:
            return None
        cell = Cell(value)
        cell.decimal_mark = self.decimal_mark
        return cell

    def unmatched(self, matched_rows: pa.Array, limit: int = 20) -> list[str]:
        """The first keys whose rows no sample used."""
        with locked(self.home / "lock"), self._database() as database:
            database.register("matched", pa.table({"number": matched_rows}))
            query = "SELECT key FROM rows WHERE rowid NOT IN (SELECT number FROM matched) LIMIT ?"
            return [key for (key,) in database.execute(query, [limit]).fetchall()]


def _batches(keyed: KeyedRows) -> Iterator[list[KeyedRow]]:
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
