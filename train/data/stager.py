"""Staging: a shard is brought to this machine and indexed once, by whichever process asks first."""

import contextlib
import os
import weakref
from pathlib import Path
from typing import IO, Any

import numpy as np
import xxhash

from spotfit.errors import BadSample, TransientError
from spotfit.inputs.shards import Shard, folder_part
from spotfit.recipe.schema import Data, Source
from spotfit.storage.files import File, local_file
from spotfit.storage.seals import is_sealed, seal
from spotfit.storage.store import Store, replacing
from spotfit.storage.transfers import changed_under_run, download, read_range
from train.data.formats.archives import unpack
from train.data.index import SPILL, Indexer, read_index, write_index
from train.data.shard_disk import ShardDisk, stored_bytes
from train.data.shared_indexes import SharedIndexes, Traffic

CHANGED = "picture has changed since the run started: put the old one back before a resume"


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
        self.shard = shard
        self.weight = source.weight
        self.content = content
        self.spill = spill
        self.traffic = traffic
        self.rows, self.notes = read_index(index)
        is_sound = self.rows["reason"].is_null().to_numpy()
        is_held = self.rows["held_out"].to_numpy() if "held_out" in self.rows.column_names else np.False_
        self.usable = np.flatnonzero(is_sound & ~is_held)
        """The numbers of the rows to train on."""
        self.held_out = np.flatnonzero(is_sound & is_held)
        """Those of the rows that `data.holdout` keeps for validation."""
        if lock:
            weakref.finalize(self, lock.close)

    @property
    def sizes(self) -> np.ndarray:
        """Each row's size in bytes."""
        return self.rows["size"].fill_null(0).to_numpy()

    def row(self, number: int) -> dict[str, Any]:
        return self.rows.slice(number, 1).to_pylist()[0]

    def read(self, row: dict[str, Any]) -> bytes:
        """The bytes of the sample that a row of the index describes."""
        container = row["container"]
        place = self.spill if container == SPILL else self.content
        if isinstance(place, File):
            self.traffic.total += row["size"]
            if not place.is_local:
                return read_range(place, row["offset"], row["size"])
        if container not in (None, SPILL):
            return self._read_from_folder(os.fsdecode(container.encode("latin-1")), row["size"])
        path = Path(place.url) if isinstance(place, File) else place
        is_original = path == Path(self.shard.file.url)
        with contextlib.suppress(FileNotFoundError), path.open("rb", buffering=0) as file:
            content = os.pread(file.fileno(), row["size"], row["offset"])
            has_changed = is_original and str(os.fstat(file.fileno()).st_mtime_ns) != self.shard.file.stamp
            if len(content) == row["size"] and not has_changed:
                return content
        if is_original:
            raise changed_under_run(self.shard.name)
        raise TransientError(f"{path}, a copy of {self.shard.name}, was cut or removed in use.\nRun this again.")

    def _read_from_folder(self, name: str, size: int) -> bytes:
        """A picture that is a file of its own. One that has changed is skipped, since its index no longer fits it."""
        folder = Path(self.shard.file.url)
        try:
            with (folder / name).open("rb") as file:
                content = file.read(size + 1)
        except OSError as error:
            if not folder.exists():
                raise changed_under_run(self.shard.name) from None
            raise BadSample(f"picture cannot be read: {error.strerror}") from None
        if len(content) != size:
            raise BadSample(CHANGED)
        return content


class Stager:
    """Downloads, unpacks and indexes shards in the scratch folder."""

    def __init__(self, indexer: Indexer, data: Data, sources: list[Source], scratch: Path) -> None:
        self.indexer = indexer
        self.data = data
        self.sources = sources
        self.disk = ShardDisk(scratch, data.disk_gb)
        self.traffic = Traffic()
        self.shared: SharedIndexes | None = None
        """Set in a job of several nodes, which then share the work of indexing."""

    def stage(self, shard: Shard, *, indexes_here: bool = False) -> StagedShard:
        """The shard, ready to be read. `indexes_here` does another node's indexing, for a shard that is here anyway."""
        file = shard.file
        folder, lock = self.disk.hold(_digest(file.name, file.size, file.stamp, self.data.key))
        try:
            return self._stage_in(folder, lock, shard, indexes_here)
        except BaseException:
            if lock:
                lock.close()
            raise

    def _stage_in(self, folder: Path, lock: IO[bytes] | None, shard: Shard, indexes_here: bool) -> StagedShard:
        """Stages a shard in its folder of the scratch disk, with another node's index if there is one."""
        file = shard.file
        source = self.sources[shard.source]
        shared = self.shared
        if shared:
            name = shared.name_of(shard, (self.indexer.portable_settings, source.caption))
            # The wait comes before the lock, which a node that shares this disk may need.
            published = shared.find(name, wait=not (indexes_here or shared.is_mine(shard)))
            if published is not None:
                with self.disk.building(folder):
                    return self._borrowed(shard, published, shared.store, name, folder, lock)

        index = folder / f"{_digest(self.indexer.settings, source.caption)}.arrow"
        spill = index.with_suffix(".spill")
        with self.disk.building(folder):
            content = Path(file.url) if shard.pictures else self._local_copy(file, folder)
            if not is_sealed(index, spill):
                with replacing(spill) as partial, partial.open("wb") as stream:
                    rows, notes = self.indexer.index(shard, source, content, stream)
                _check_unchanged(shard)  # or the next start would take this for the index of what was listed
                with replacing(index) as partial:
                    write_index(rows, notes, partial)
                seal(index, spill)
                self.disk.reserve(folder, stored_bytes(folder))
            if shared and shared.find(name, wait=False) is None:
                beside = {"spill": spill}
                if content.parent == folder and content.stat().st_size != file.size:  # it was unpacked
                    beside["tar"] = content
                shared.publish(name, index, beside)
        is_read_in_place = content == Path(file.url)
        return StagedShard(shard, source, file if is_read_in_place else content, spill, index, lock, self.traffic)

    def _borrowed(
        self, shard: Shard, beside: dict[str, File], store: Store, name: str, folder: Path, lock: IO[bytes] | None
    ) -> StagedShard:
        """A shard that another node has indexed."""
        index = folder / f"{name}.arrow"
        if not is_sealed(index):
            store.download(f"{name}.arrow", index)
            seal(index)
            self.traffic.total += index.stat().st_size
            self.disk.reserve(folder, stored_bytes(folder))
        content = folder / "shard.tar" if is_sealed(folder / "shard.tar") else beside.get("tar", shard.file)
        spill = beside.get("spill", index.with_suffix(".spill"))
        return StagedShard(shard, self.sources[shard.source], content, spill, index, lock, self.traffic)

    def _local_copy(self, file: File, folder: Path) -> Path:
        """The shard in the form that is indexed: downloaded and unpacked as need be, or else the user's own file."""
        tar = folder / "shard.tar"  # a downloaded table has this name too
        fetched = Path(file.url) if file.is_local else folder / "download"
        if is_sealed(tar):
            return tar
        if file.is_local and (not fetched.exists() or local_file(file.url) != file):
            raise changed_under_run(file.name)
        if not file.is_local:
            self.disk.reserve(folder, file.size)
            download(file, fetched)
            self.traffic.total += file.size
        if self.indexer.must_unpack(file, fetched):
            self.disk.reserve(folder, footprint(file))
            for left_by_a_kill in folder.glob(".*.partial"):
                left_by_a_kill.unlink()
            with replacing(tar) as partial:
                unpack(fetched, partial, file.name, self.data.key, self.disk.capacity)
            (folder / "download").unlink(missing_ok=True)
        elif file.is_local:
            return fetched
        else:
            fetched.replace(tar)
        seal(tar)
        return tar


def footprint(file: File) -> int:
    """The disk that staging a shard takes at its peak. One that must be unpacked is there twice for a while."""
    is_plain = file.name.lower().endswith(".tar") or os.path.isdir(file.url)
    downloaded = 0 if file.is_local else file.size
    unpacked = 0 if is_plain else file.size
    return downloaded + unpacked


def _check_unchanged(shard: Shard) -> None:
    """Refuses a folder's part whose files differ in size from the listing. Their times differ between nodes."""
    if not shard.pictures:
        return
    with contextlib.suppress(FileNotFoundError):
        if folder_part(shard.file.url, shard.part, shard.pictures).file.size == shard.file.size:
            return
    raise changed_under_run(shard.name)


def _digest(*parts: object) -> str:
    return xxhash.xxh3_64_hexdigest(repr(parts).encode())
