"""The table of `data.metadata`, or those among a source's pictures, in DuckDB on the scratch disk.

One process of the machine reads it at a time, in bounded memory.
"""

import json
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import xxhash

from spotfit.console import counted, log
from spotfit.errors import SpotfitError
from spotfit.inputs.folder_contents import printable
from spotfit.inputs.shards import FolderTable
from spotfit.storage.files import File
from spotfit.storage.locks import locked
from spotfit.storage.seals import is_sealed, seal
from spotfit.storage.transfers import changed_under_run, download
from train.data.pictures.metadata_loading import About, TableLoader
from train.data.pictures.metadata_rows import TableRequest, stored_value

# Part of a database's folder name: raise it when the same tables would give another database.
DATABASE_VERSION = 3
DUCKDB_SETTINGS: dict[str, Any] = {
    "memory_limit": "384MB",
    "threads": 1,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}
# Any number of keys may end alike, as `1/a.png` and `2/a.png` do. Two are enough to show that none is the one.
# Finding the rowids first lets DuckDB skip the cells of the rest, where a shard's rows lie close together.
_LOOK_UP = """
    WITH ends AS (
        SELECT min(number) AS one, max(number) AS other FROM tails SEMI JOIN asked USING (tail) GROUP BY tail
    ),
    numbers AS (SELECT tail AS number FROM asked UNION SELECT one FROM ends UNION SELECT other FROM ends)
    SELECT rowid, * EXCLUDE (file, number, spelling) FROM rows
    WHERE rowid IN (SELECT rowid FROM rows SEMI JOIN numbers USING (number)) ORDER BY rowid
"""
_UNMATCHED = """
    FROM rows
    ANTI JOIN (SELECT coalesce(spelling, key) AS used FROM rows WHERE rowid IN (SELECT row FROM matched))
    ON coalesce(spelling, key) = used
    WHERE role IS NULL
"""


class Cell(str):
    """A cell's text, with its table's decimal mark, which a filter needs to read it as a number."""

    decimal_mark: str | None = None


class TableRow(NamedTuple):
    number: int
    key: str
    folder: str
    """That of its table, within the source."""
    role: str | None
    """As in `KeyedRow`."""
    problem: str | None
    cells: dict[str, Any]


def short_name(table: FolderTable) -> str:
    """A table's name within its source, as in `train/metadata.csv`."""
    return printable(posixpath.join(table.folder, posixpath.basename(table.file.name)))


class Metadata:
    """Tables that are ready for look-ups. The first process to ask for them downloads and loads them."""

    def __init__(
        self, tables: Sequence[FolderTable], request: TableRequest, scratch: Path, is_found: bool = False
    ) -> None:
        """Tables `is_found` if they lie among the pictures, and were not named by the recipe."""
        self.tables = tables
        self.request = request
        self.is_found = is_found
        files = [(table.file.name, table.file.size, table.file.stamp, table.folder) for table in tables]
        self.identity = xxhash.xxh3_64_hexdigest(ascii((DATABASE_VERSION, files, request, is_found)).encode())
        self.home = scratch / "tables" / self.identity
        stored = self.home / "about.json", self.home / "rows.duckdb"
        with locked(self.home / "lock"):
            if not is_sealed(*stored):
                self._build()
                seal(*stored)
            self.about = About(**json.loads((self.home / "about.json").read_text()))
        self.folders = frozenset(self.about.folders)

    @property
    def name(self) -> str:
        return self.tables[0].file.name + self._others

    @cached_property
    def short_name(self) -> str:
        return short_name(self.tables[0]) + self._others

    @property
    def _others(self) -> str:
        return f" and {counted(len(self.tables) - 1, 'other table')}" if len(self.tables) > 1 else ""

    def _build(self) -> None:
        """Loads the tables, and describes them in `about.json`."""
        self._remove_database()
        try:
            with self._database(read_only=False) as database:
                loader = TableLoader(database, self.request, self.is_found)
                for table in self.tables:
                    loader.load(table, self._local_path(table.file))
                about = loader.finish()
        except SpotfitError:
            self._remove_database()
            raise
        finally:
            (self.home / "download").unlink(missing_ok=True)
        (self.home / "about.json").write_text(json.dumps(vars(about)))
        log.info("Read %s from %s.", counted(about.rows, "row"), self.name)

    def _local_path(self, file: File) -> Path:
        if not file.is_local:
            (self.home / "download").unlink(missing_ok=True)
            download(file, self.home / "download")
            return self.home / "download"
        path = Path(file.url)
        if not path.exists() or path.stat().st_size != file.size:
            raise changed_under_run(file.name)
        return path

    def _remove_database(self) -> None:
        for stale in self.home.glob("rows.duckdb*"):
            if stale.is_file():
                stale.unlink()

    @contextmanager
    def _database(self, read_only: bool = True) -> Iterator[Any]:
        import duckdb

        try:
            with duckdb.connect(self.home / "rows.duckdb", read_only, DUCKDB_SETTINGS) as database:
                database.execute("SET enable_progress_bar = false")
                yield database
        except duckdb.IOException as error:
            raise SpotfitError(f"{self.home}: {error}\nFree some disk, or set compute.scratch.") from None

    def look_up(self, tails: Iterable[int]) -> list[TableRow]:
        """The rows whose keys are one of these `tail_numbers`, and for each of them up to two keys that end in it."""
        with locked(self.home / "lock"), self._database() as database:
            database.register("asked", pa.table({"tail": pa.array(set(tails), pa.uint64())}))
            rows = database.execute(_LOOK_UP).fetchall()
        kept = [(at, field) for at, field in enumerate(self.about.wanted) if field in self.about.found]
        return [
            TableRow(number, key, folder, role, problem, {field: self._cell(values[at]) for at, field in kept})
            for number, key, folder, role, problem, *values in rows
        ]

    def _cell(self, stored: str | None) -> Any:
        value = stored_value(stored)
        if isinstance(value, str) and self.request.numeric:
            value = Cell(value)
            value.decimal_mark = self.about.decimal_mark
        return value

    def key_of(self, row: int) -> str:
        with locked(self.home / "lock"), self._database() as database:
            return database.execute("SELECT key FROM rows WHERE rowid = ?", [row]).fetchall()[0][0]

    def unmatched(self, matched_rows: pa.Array, limit: int = 20) -> tuple[int, list[str]]:
        """How many rows no sample used, and the first of their keys. A matched row stands for all with its key."""
        with locked(self.home / "lock"), self._database() as database:
            database.register("matched", pa.table({"row": matched_rows}))
            count = database.execute(f"SELECT count(*) {_UNMATCHED}").fetchall()[0][0]
            first = database.execute(f"SELECT key {_UNMATCHED} ORDER BY rows.rowid LIMIT ?", [limit]).fetchall()
        return count, list(dict.fromkeys(key for (key,) in first))
