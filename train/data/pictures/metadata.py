"""The metadata table, kept on disk in DuckDB. One process of the machine reads it at a time, in bounded memory."""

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
from spotfit.storage.transfers import download
from train.data.formats.delimited import QuotesAreText
from train.data.formats.tables import Row, Table

DUCKDB_SETTINGS: dict[str, Any] = {
    "memory_limit": "384MB",
    "threads": 1,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}
BATCH_ROWS = 50_000
BATCH_CHARACTERS = 16 << 20
_SHOWS_DECIMAL_COMMA = r"[-+]?(0,\d+|[\d.]+,(\d{1,2}|\d{4,})|\d{4,},\d+|\d+(\.\d{3})+,\d+)"
_SHOWS_DECIMAL_POINT = r"[-+]?(0\.\d+|[\d,]+\.(\d{1,2}|\d{4,})|\d{4,}\.\d+|\d+(,\d{3}){2,})"


class Cell(str):
    decimal_mark: str | None = None


class Match(NamedTuple):
    row: int
    cells: dict[str, str | None]
    problem: str | None


class Metadata:
    def __init__(self, file: File, key: str, wanted: Sequence[str], numeric: Sequence[str], scratch: Path) -> None:
        self.file, self.key, self.wanted, self.numeric = file, key, list(wanted), numeric
        self.identity = xxhash.xxh3_64_hexdigest(
            repr((file.name, file.size, file.stamp, key, wanted, numeric)).encode()
        )
        self.home = scratch / "tables" / self.identity
        with locked(self.home / "lock"):
            if not (self.home / "about.json").exists():
                self._build()
        about = json.loads((self.home / "about.json").read_text())
        self.rows: int = about["rows"]
        self.columns: list[str] = about["columns"]
        self.found: list[str] = about["found"]
        self.first_keys: list[str] = about["first_keys"]
        self.decimal_mark: str | None = about["decimal_mark"]

    def _build(self) -> None:
        path = Path(self.file.url) if self.file.is_local else self.home / "download"
        if not self.file.is_local:
            download(self.file, path)
        try:
            about = self._load(Table(path, self.file.name, self.key, self.wanted))
        except QuotesAreText:
            about = self._load(Table(path, self.file.name, self.key, self.wanted, plain_quotes=True))
        (self.home / "download").unlink(missing_ok=True)
        (self.home / "about.new").write_text(json.dumps(about))
        (self.home / "about.new").replace(self.home / "about.json")
        log.info("Read %s from %s.", counted(about["rows"], "row"), self.file.name)

    def _load(self, table: Table) -> dict[str, Any]:
        for stale in self.home.glob("rows.duckdb*"):
            stale.unlink() if stale.is_file() else None
        # Columns go by number, so that no name of the user's ever reaches SQL.
        names = ["key", *(f"c{number}" for number in range(len(self.wanted))), "problem"]
        with self._database(read_only=False) as database:
            database.execute(f"CREATE TABLE rows ({', '.join(f'{name} VARCHAR' for name in names)})")
            for rows in _batches(table):
                columns = [pa.array(column, pa.string()) for column in zip(*rows, strict=True)]
                database.from_arrow(pa.table(columns, names)).insert_into("rows")
            marks = {
                mark
                for mark, pattern in ((",", _SHOWS_DECIMAL_COMMA), (".", _SHOWS_DECIMAL_POINT))
                for column in (f"c{self.wanted.index(field)}" for field in self.numeric)
                if database.execute(f"FROM rows WHERE regexp_full_match({column}, ?) LIMIT 1", [pattern]).fetchall()
            }
            return {
                "rows": database.execute("SELECT count(*) FROM rows").fetchall()[0][0],
                "columns": table.columns,
                "found": sorted(table.found),
                "first_keys": [key for (key,) in database.execute("SELECT key FROM rows LIMIT 3").fetchall()],
                "decimal_mark": marks.pop() if len(marks) == 1 else "." if table.separator in (",", None) else None,
            }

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


def _batches(table: Table) -> Iterator[list[Row]]:
    rows: list[Row] = []
    characters = 0
    for row in table:
        rows.append(row)
        characters += sum(map(len, filter(None, row)))
        if len(rows) == BATCH_ROWS or characters > BATCH_CHARACTERS:
            yield rows
            rows, characters = [], 0
    if rows:
        yield rows
