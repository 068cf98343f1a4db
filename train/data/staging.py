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
from spotfit.storage.download import changed_under_run, download, read_range
from spotfit.storage.listing import File, local_file
from spotfit.storage.store import Store, replacing
from train.data.captions import Captioner
from train.data.disk import ShardDisk, stored_bytes
from train.data.index import INDEX_VERSION, Notes, index_rows, read_index, write_index
from train.data.metadata import Metadata
from train.data.records import SPILL, TarRecords, folder_records
from train.data.sharing import SharedIndexes, Traffic
from train.data.unpacking import is_plain_tar, unpack

_INDEXED_SETTINGS = {"key", "caption", "trigger", "tags", "filter", "blocklist", "min_size"}


class StagedShard:
    """Stays on the disk for as long as anything refers to it."""

    def __init__(
        self,
        shard: Shard,
        source: Source,
        content: Path | File,
        spill: Path | File,
        index: Path,
        lock: IO[bytes] | None,
        traffic: Traffic,
    ) -> None:
        """A `File` is elsewhere, and is read by range."""
        self.shard, self.weight, self.content, self.spill, self.traffic = shard, source.weight, content, spill, traffic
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
        place = self.spill if container == SPILL else self.content
        self.traffic.total += row["size"] * isinstance(place, File)
        if isinstance(place, File) and not place.is_local:
            return read_range(place, row["offset"], row["size"])
        path = Path(place.url) if isinstance(place, File) else place
        if container not in (None, SPILL):
            path /= os.fsdecode(container.encode("latin-1"))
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
        self.table, self.traffic = None, Traffic()
        self.shared: SharedIndexes | None = None
        if table_file:
            self.table = Metadata(table_file, data.key, self.captioner.fields, self.captioner.filter_fields, scratch)
        self.settings: tuple[object, ...] = (
            INDEX_VERSION,
            data.model_dump(include=_INDEXED_SETTINGS),
            self.table and self.table.identity,
        )

    @property
    def indexed_settings(self) -> object:
        """Without the table's identity, which has a time of change in it."""
        return self.settings[:2] if self.table else self.settings

    def stage(self, shard: Shard, *, indexes_here: bool = False) -> StagedShard:
        """`indexes_here` takes the work of another node, for a shard that this one holds already."""
        file, source = shard.file, self.sources[shard.source]
        folder, lock = self.disk.hold(_digest(file.name, file.size, file.stamp, self.data.key))
        index, shared = folder / f"{_digest(self.settings, source.caption)}.arrow", self.shared
        name = shared.name_of(shard, (self.indexed_settings, source.caption)) if shared else ""
        try:
            # The wait comes before the lock, which a node that shares this disk may need.
            found = shared.find(name, wait=not (indexes_here or shared.is_mine(shard))) if shared else None
            with self.disk.building(folder):
                if shared and found is not None:
                    return self._borrowed(shard, found, shared.store, name, folder, lock)
                content = Path(file.url) if shard.pictures else self._plain_tar(file, folder)
                if not index.exists():
                    with index.with_suffix(".spill").open("wb") as spill:
                        rows, notes = self.index(shard, source, content, spill)
                    with replacing(index, durable=True) as partial:
                        write_index(rows, notes, partial)
                    self.disk.reserve(folder, stored_bytes(folder))
                if shared and shared.find(name, wait=False) is None:
                    was_unpacked = content.parent == folder and content.stat().st_size != file.size
                    shared.publish(
                        name, index, {"spill": index.with_suffix(".spill")} | ({"tar": content} if was_unpacked else {})
                    )
        except BaseException:
            if lock:
                lock.close()
            raise
        in_place = file if content == Path(file.url) else content
        return StagedShard(shard, source, in_place, index.with_suffix(".spill"), index, lock, self.traffic)

    def _borrowed(
        self, shard: Shard, beside: dict[str, File], store: Store, name: str, folder: Path, lock: IO[bytes] | None
    ) -> StagedShard:
        if not (index := folder / f"{name}.arrow").exists():
            store.download(f"{name}.arrow", index)
            self.traffic.total += index.stat().st_size
            self.disk.reserve(folder, stored_bytes(folder))
        content = folder / "shard.tar" if (folder / "shard.tar").exists() else beside.get("tar", shard.file)
        spill = beside.get("spill", index.with_suffix(".spill"))
        return StagedShard(shard, self.sources[shard.source], content, spill, index, lock, self.traffic)

    def _plain_tar(self, file: File, folder: Path) -> Path:
        tar, fetched = folder / "shard.tar", Path(file.url) if file.is_local else folder / "download"
        if tar.exists():
            return tar
        if file.is_local and (not fetched.exists() or local_file(file.url) != file):
            raise changed_under_run(file.name)
        if not file.is_local and not fetched.exists():
            self.disk.reserve(folder, file.size)
            download(file, fetched)
            self.traffic.total += file.size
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
