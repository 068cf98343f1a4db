"""Which tables describe a shard's pictures, and how well their rows and the samples match."""

import os
import posixpath
import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from spotfit.errors import SpotfitError
from spotfit.inputs.shards import FolderTable, Shard
from spotfit.runfolder.findings import TableMatch
from spotfit.storage.files import File
from train.data.index import Notes
from train.data.pictures.caption_remarks import WITHOUT_ROW, tables_in, tallied
from train.data.pictures.metadata import Metadata
from train.data.pictures.metadata_rows import TableRequest
from train.data.pictures.row_matching import ambiguous_key
from train.data.staged_shard import StagedShard


class ShardTables:
    """`data.metadata`, or else the tables that lie among each source's pictures, loaded when they are first needed."""

    def __init__(self, named: File | None, request: TableRequest, scratch: Path) -> None:
        self.request = request
        self.scratch = scratch
        self.named = named
        self._loaded: dict[tuple[tuple[FolderTable, ...], bool], Metadata] = {}
        self._loading = threading.Lock()

    def of(self, shard: Shard, inside: Sequence[FolderTable] = ()) -> Metadata | None:
        """The shard's table. Those that lie `inside` it come first, and are loaded into the folder that they lie in."""
        if self.named:
            return self._load((FolderTable(self.named),), shard.as_first_read)
        if shard.as_first_read:
            return None
        if inside:
            return Metadata(inside, self.request, Path(inside[0].file.url).parent, is_found=True)
        return self._load(_seen_from(shard)) if shard.tables else None

    def temporary_folder(self) -> TemporaryDirectory[str]:
        """A place for the tables inside a shard, while it is indexed."""
        (self.scratch / "tables").mkdir(parents=True, exist_ok=True)
        return TemporaryDirectory(dir=self.scratch / "tables")

    def of_recipe(self) -> Metadata | None:
        """The table of `data.metadata`, for a message that belongs to no shard."""
        if not self.named:
            return None
        if self._loaded:
            return next(iter(self._loaded.values()))
        try:
            return self._load((FolderTable(self.named),))
        except SpotfitError:  # yet the shards have been indexed, so the run must have begun with the first release
            return self._load((FolderTable(self.named),), as_first_read=True)

    def _load(self, tables: tuple[FolderTable, ...], as_first_read: bool = False) -> Metadata:
        with self._loading:
            if (tables, as_first_read) not in self._loaded:
                request = self.request._replace(as_first_read=as_first_read)
                self._loaded[tables, as_first_read] = Metadata(tables, request, self.scratch, is_found=not self.named)
            return self._loaded[tables, as_first_read]

    def unused(self, shard: Shard, inside: Sequence[FolderTable]) -> list[FolderTable]:
        """The found tables that others take the place of."""
        if not self.named:
            return list(shard.tables) if inside else []
        named = os.path.realpath(self.named.url)
        return [table for table in (*shard.tables, *inside) if os.path.realpath(table.file.url) != named]


def _seen_from(shard: Shard) -> tuple[FolderTable, ...]:
    """The tables that may describe a shard. The paths in an archive start from the folder that it lies in."""
    if shard.pictures:
        return shard.tables
    own_folder = posixpath.dirname(shard.name)
    above = [each for each in shard.tables if f"{own_folder}/".startswith(f"{posixpath.dirname(each.file.name)}/")]
    if any(table.folder for table in above):
        return tuple(FolderTable(table.file) for table in above)
    return shard.tables


def check_rows_are_not_shared(indexes: Iterable[tuple[pa.Table, Notes]]) -> None:
    """Refuses a table with a key that pictures of two of these shards have both matched."""
    by_table = defaultdict(list)
    for rows, notes in indexes:
        for table, place in zip(tables_in(notes.remarks), tallied(notes.remarks, "place"), strict=False):
            by_table[table.name].append((place, rows.select(["table_row", "key"]).drop_null()))
    for name, shards in by_table.items():
        numbers = [rows["table_row"].to_numpy() for _, rows in shards]
        if shared := _first_shared(numbers):
            row, holders = shared
            keys = [shards[at][1]["key"][int(np.argmax(numbers[at] == row))].as_py() for at in holders]
            one, other = (f"{key} in {shards[at][0]}" for key, at in zip(keys, holders, strict=True))
            raise ambiguous_key(name, None, one, other)


def _first_shared(row_numbers: Sequence[np.ndarray]) -> tuple[int, list[int]] | None:
    """The first number that two of the arrays hold, with the places of those two."""
    numbers, counts = np.unique(np.concatenate([np.unique(each) for each in row_numbers]), return_counts=True)
    if not (counts > 1).any():
        return None
    row = int(numbers[np.argmax(counts > 1)])
    return row, [at for at, each in enumerate(row_numbers) if row in each][:2]


class MatchedRows:
    """Gathers the rows that shards have matched, for `inspect`."""

    def __init__(self, tables: ShardTables) -> None:
        self.tables = tables
        self.matched: dict[Metadata, list[tuple[Shard, np.ndarray]]] = defaultdict(list)
        self.without_row = 0
        """Pictures that a found table lacks. They are not skipped for that."""

    def add(self, shard: StagedShard) -> None:
        is_shared = any(table.is_shared for table in tables_in(shard.notes.remarks))
        if is_shared and (table := self.tables.of(shard.shard)):
            self.matched[table].append((shard.shard, shard.rows["table_row"].drop_null().to_numpy()))
            self.without_row += shard.notes.remarks.count(WITHOUT_ROW)

    def summary(self, skipped_without_row: int, is_complete: bool) -> TableMatch | None:
        """How well the tables and the samples match. It refuses a key that pictures of two shards have matched."""
        if not self.matched:
            return None
        rows = sum(table.about.rows for table in self.matched)
        found = TableMatch(rows=rows, samples_without_row=skipped_without_row + self.without_row)
        for table, shards in self.matched.items():
            numbers = [each for _, each in shards]
            if (shared := _first_shared(numbers)) and not shards[0][0].as_first_read:
                one, other = (f"a picture in {shards[at][0].name}" for at in shared[1])
                raise ambiguous_key(table.name, table.key_of(shared[0]), one, other)
            if is_complete:
                count, keys = table.unmatched(pa.array(np.unique(np.concatenate(numbers)), pa.int64()))
                found.rows_without_sample = (found.rows_without_sample or 0) + count
                found.first_rows_without_sample = [*found.first_rows_without_sample, *keys][:20]
        return found
