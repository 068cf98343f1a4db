"""Brings a shard to this machine and indexes it, once, whichever process asks first."""

import os
import weakref
from pathlib import Path
from typing import IO, Any

import numpy as np
import xxhash

from spotfit.errors import BadSample
from spotfit.inputs.shards import Shard
from spotfit.recipe.schema import Data, Source
from spotfit.storage.files import File, local_file
from spotfit.storage.store import Store, replacing
from spotfit.storage.transfers import changed_under_run, download, read_range
from train.data.formats.archives import unpack
from train.data.index import SPILL, Indexer, read_index, write_index
from train.data.shard_disk import ShardDisk, stored_bytes
from train.data.shared_indexes import SharedIndexes, Traffic


class StagedShard:
    """A shard with its index, ready to be read. It stays on the disk for as long as anything refers to it."""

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
        """`content` or `spill` may be a `File` on another machine or disk, which is then read by range."""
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
        if isinstance(place, File):
            self.traffic.total += row["size"]
            if not place.is_local:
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
    """Downloads, unpacks and indexes shards in the scratch folder."""

    def __init__(self, indexer: Indexer, data: Data, sources: list[Source], scratch: Path) -> None:
        self.indexer, self.data, self.sources = indexer, data, sources
        self.disk, self.traffic = ShardDisk(scratch, data.disk_gb), Traffic()
        self.shared: SharedIndexes | None = None

    def stage(self, shard: Shard, *, indexes_here: bool = False) -> StagedShard:
        """`indexes_here` takes the work of another node, for a shard that this one holds already."""
        file, source = shard.file, self.sources[shard.source]
        folder, lock = self.disk.hold(_digest(file.name, file.size, file.stamp, self.data.key))
        index, shared = folder / f"{_digest(self.indexer.settings, source.caption)}.arrow", self.shared
        name = shared.name_of(shard, (self.indexer.portable_settings, source.caption)) if shared else ""
        try:
            # The wait comes before the lock, which a node that shares this disk may need.
            found = shared.find(name, wait=not (indexes_here or shared.is_mine(shard))) if shared else None
            with self.disk.building(folder):
                if shared and found is not None:
                    return self._borrowed(shard, found, shared.store, name, folder, lock)
                content = Path(file.url) if shard.pictures else self._plain_tar(file, folder)
                if not index.exists():
                    with index.with_suffix(".spill").open("wb") as spill:
                        rows, notes = self.indexer.index(shard, source, content, spill)
                    with replacing(index, durable=True) as partial:
                        write_index(rows, notes, partial)
                    self.disk.reserve(folder, stored_bytes(folder))
                if shared and shared.find(name, wait=False) is None:
                    beside = {"spill": index.with_suffix(".spill")}
                    if content.parent == folder and content.stat().st_size != file.size:  # it was unpacked
                        beside["tar"] = content
                    shared.publish(name, index, beside)
        except BaseException:
            if lock:
                lock.close()
            raise
        in_place = file if content == Path(file.url) else content
        return StagedShard(shard, source, in_place, index.with_suffix(".spill"), index, lock, self.traffic)

    def _borrowed(
        self, shard: Shard, beside: dict[str, File], store: Store, name: str, folder: Path, lock: IO[bytes] | None
    ) -> StagedShard:
        """A shard that another node has indexed."""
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
        if not self.indexer.must_unpack(file, fetched):
            return fetched if file.is_local else fetched.replace(tar)
        self.disk.reserve(folder, footprint(file))
        for left_by_a_kill in folder.glob(".*.partial"):
            left_by_a_kill.unlink()
        with replacing(tar, durable=True) as partial:
            unpack(fetched, partial, file.name, self.data.key, self.disk.capacity)
        (folder / "download").unlink(missing_ok=True)
        return tar


def footprint(file: File) -> int:
    """The disk that staging a shard takes at its peak. One that must be unpacked is there twice for a while."""
    is_plain = file.name.lower().endswith(".tar") or os.path.isdir(file.url)
    downloaded = 0 if file.is_local else file.size
    unpacked = 0 if is_plain else file.size
    return downloaded + unpacked


def _digest(*parts: object) -> str:
    return xxhash.xxh3_64_hexdigest(repr(parts).encode())
