"""Brings a shard to this machine and indexes it, once, whichever process asks first."""

import os
import weakref
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import xxhash

from spotfit.console import counted
from spotfit.errors import BadSample, first_few
from spotfit.inputs.shards import Shard
from spotfit.recipe.schema import Data, Source
from spotfit.storage.download import changed_under_run, download
from spotfit.storage.listing import File, local_file
from spotfit.storage.store import replacing
from train.data.captions import Captioner
from train.data.disk import ShardDisk, stored_bytes
from train.data.index import INDEX_VERSION, Notes, index_rows, read_index, write_index
from train.data.metadata import Metadata
from train.data.records import SPILL, TarRecords, folder_records
from train.data.unpacking import is_plain_tar, unpack

_INDEXED_SETTINGS = {"key", "caption", "trigger", "tags", "filter", "blocklist", "min_size"}


class StagedShard:
    """Stays on the disk for as long as anything refers to it."""

    def __init__(self, shard: Shard, source: Source, content: Path, index: Path, lock: IO[bytes] | None) -> None:
        self.shard, self.weight, self.content, self.spill = shard, source.weight, content, index.with_suffix(".spill")
        self.rows, self.notes = read_index(index)
        is_sound = self.rows["reason"].is_null().to_numpy()
        is_held = self.rows["held_out"].to_numpy() if "held_out" in self.rows.column_names else np.False_
        self.usable, self.held_out = np.flatnonzero(is_sound & ~is_held), np.flatnonzero(is_sound & is_held)
        if lock:
            weakref.finalize(self, lock.close)

    @property
    def sizes(self) -> np.ndarray:
        return self.rows["size"].fill_null(0).to_numpy()

    def row(self, number: int) -> dict[str, Any]:
        return self.rows.slice(number, 1).to_pylist()[0]

    def read(self, row: dict[str, Any]) -> bytes:
        container = row["container"]
        if container is None or container == SPILL:
            path = self.content if container is None else self.spill
        else:
            path = self.content / os.fsdecode(container.encode("latin-1"))
        try:
            with path.open("rb", buffering=0) as file:
                content = os.pread(file.fileno(), row["size"], row["offset"])
                status = os.fstat(file.fileno())
        except FileNotFoundError:
            raise changed_under_run(str(path)) from None
        if path == Path(self.shard.file.url) and str(status.st_mtime_ns) != self.shard.file.stamp:
            raise changed_under_run(str(path))
        if len(content) < row["size"]:
            raise BadSample("cut short")
        return content


class Stager:
    def __init__(self, data: Data, sources: list[Source], table_file: File | None, scratch: Path) -> None:
        self.data, self.sources = data, sources
        self.disk = ShardDisk(scratch, data.disk_gb)
        self.captioner = Captioner(data)
        self.table = None
        if table_file:
            self.table = Metadata(table_file, data.key, self.captioner.fields, self.captioner.filter_fields, scratch)
        self.settings: object = (
            INDEX_VERSION,
            data.model_dump(include=_INDEXED_SETTINGS),
            self.table and self.table.identity,
        )

    def stage(self, shard: Shard) -> StagedShard:
        file, source = shard.file, self.sources[shard.source]
        folder, lock = self.disk.hold(_digest(file.name, file.size, file.stamp, self.data.key))
        index = folder / f"{_digest(self.settings, source.caption)}.arrow"
        try:
            with self.disk.building(folder):
                content = Path(file.url) if shard.pictures else self._plain_tar(file, folder)
                if not index.exists():
                    with index.with_suffix(".spill").open("wb") as spill:
                        rows, notes = self.index(shard, source, content, spill)
                    with replacing(index, durable=True) as partial:
                        write_index(rows, notes, partial)
                    self.disk.reserve(folder, stored_bytes(folder))
        except BaseException:
            if lock:
                lock.close()
            raise
        return StagedShard(shard, source, content, index, lock)

    def _plain_tar(self, file: File, folder: Path) -> Path:
        tar, fetched = folder / "shard.tar", Path(file.url) if file.is_local else folder / "download"
        if tar.exists():
            return tar
        if file.is_local and (not fetched.exists() or local_file(file.url) != file):
            raise changed_under_run(file.name)
        if not file.is_local and not fetched.exists():
            self.disk.reserve(folder, file.size)
            download(file, fetched)
        if self.is_read_as_it_is(file, fetched):
            return fetched if file.is_local else fetched.replace(tar)
        self.disk.reserve(folder, footprint(file))
        for left_by_a_kill in folder.glob(".*.partial"):
            left_by_a_kill.unlink()
        with replacing(tar, durable=True) as partial:
            unpack(fetched, partial, file.name, self.data.key, self.disk.capacity)
        (folder / "download").unlink(missing_ok=True)
        return tar

    def is_read_as_it_is(self, file: File, fetched: Path) -> bool:
        return is_plain_tar(fetched)

    def index(self, shard: Shard, source: Source, content: Path, spill: IO[bytes]) -> tuple[pa.Table, Notes]:
        notes = Notes()
        if shard.pictures:
            pictures = folder_records(content, shard.pictures)
            return index_rows(pictures, self.captioner, self.table, source.caption, notes), notes
        with content.open("rb") as tar:
            records = TarRecords(tar, content, spill)
            rows = index_rows(records, self.captioner, self.table, source.caption, notes)
        notes.warnings = [
            f"{shard.name} is {damage}. Its whole samples are used; copy it again for the rest."
            for damage in records.shard.damage
        ]
        if extra := records.unused_pictures:
            notes.warnings.append(
                f"{shard.name}: {counted(len(extra), 'picture')} not used, because a sample has one: "
                f"{first_few(extra, 3)}."
            )
        return rows, notes


def footprint(file: File) -> int:
    """The disk that staging a shard takes at its peak. One that must be unpacked is there twice for a while."""
    is_plain = file.name.lower().endswith(".tar") or os.path.isdir(file.url)
    return file.size * ((not file.is_local) + (not is_plain))


def _digest(*parts: object) -> str:
    return xxhash.xxh3_64_hexdigest(repr(parts).encode())
