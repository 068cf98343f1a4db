"""Staging: a shard is brought to this machine and indexed once, by whichever process asks first."""

import contextlib
import json
import os
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from spotfit.inputs.remarks import Remarks
from spotfit.inputs.shards import Shard, folder_part
from spotfit.recipe.schema import Data, Source
from spotfit.storage.files import File, local_file
from spotfit.storage.seals import checksum, is_sealed, seal
from spotfit.storage.store import replacing
from spotfit.storage.transfers import changed_under_run, download
from train.data.disk_room import CountedFile, Room, WindowBytes
from train.data.formats.archives import Fault
from train.data.formats.compression import TooLarge
from train.data.index import Indexer, Notes, write_index
from train.data.shard_disk import ShardDisk
from train.data.shared_indexes import Published, SharedIndexes, Traffic
from train.data.staged_shard import StagedShard

COPY = "shard.tar"  # a downloaded table has this name too
UNPACKING = "unpacking.json"  # the fault and the remarks that came of making the copy
SPOILED = "its shard is damaged"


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

    def stage(self, shard: Shard, *, indexes_here: bool = False, window: WindowBytes | None = None) -> StagedShard:
        """The shard, ready to be read. `indexes_here` does another node's indexing, for a shard that is here anyway.

        Shards that are given the same `window` must fit on the disk together.
        """
        file, data = shard.file, self.data
        unpacking = (
            data.key,
            data.image,
            data.encoding,
            data.takes_mask_files,
            self.sources[shard.source].takes_folder_name,
        )
        folder, lock = self.disk.hold(_digest(file.name, file.size, file.stamp, unpacking, shard.reading))
        room = Room(self.disk, folder, file, {} if window is None else window)
        try:
            return self._stage_in(room, lock, shard, indexes_here)
        except BaseException as error:
            if lock:
                lock.close()
            if isinstance(error, TooLarge):
                self.disk.discard(folder)
            raise

    def _stage_in(self, room: Room, lock: IO[bytes] | None, shard: Shard, indexes_here: bool) -> StagedShard:
        """Stages a shard in its folder of the scratch disk, with another node's index if there is one."""
        file, folder = shard.file, room.folder
        source = self.sources[shard.source]
        captioning, shared = (source.caption, source.trigger), self.shared
        if shared:
            settings = (self.indexer.portable_settings, captioning, source.takes_folder_name, shard.reading)
            name = shared.name_of(shard, settings)
            # The wait comes before the lock, which a node that shares this disk may need.
            published = shared.find(name, wait=not (indexes_here or shared.is_mine(shard)))
            if published is not None and published.is_complete():
                with self.disk.building(folder):
                    if borrowed := self._borrowed(shard, published, name, room, lock):
                        return borrowed

        index = folder / f"{_digest(self.indexer.settings, captioning, shard.tables)}.arrow"
        spill = index.with_suffix(".spill")
        with self.disk.building(folder):
            for left_by_a_kill in folder.glob(".*.partial"):
                left_by_a_kill.unlink()
            content = Path(file.url) if shard.pictures else self._local_copy(shard, room)
            copies = [content] if content.parent == folder else []
            if not is_sealed(index, spill):
                room.settle(*copies)
                self._index(shard, content, index, spill, room)
            room.settle(*copies, index, spill)
            if shared and (published is not None or shared.find(name, wait=False) is None):
                beside = {"spill": spill}
                if copies and content.stat().st_size != file.size:  # it was unpacked
                    beside["tar"] = content
                shared.publish(name, index, beside)
        is_read_in_place = content == Path(file.url)
        return StagedShard(shard, source, file if is_read_in_place else content, spill, index, lock, self.traffic)

    def _index(self, shard: Shard, content: Path, index: Path, spill: Path, room: Room) -> None:
        with replacing(spill) as partial, CountedFile(partial, room) as stream:
            rows, notes = self.indexer.index(shard, self.sources[shard.source], content, stream)
        _check_unchanged(shard)  # or the next start would take this for the index of what was listed
        if content.parent == room.folder:
            fault, remarks = json.loads((room.folder / UNPACKING).read_text())
            notes.remarks.update(Remarks.from_json(remarks))
            if fault:
                rows = _with_fault(rows, notes, shard.name, Fault(*fault))
        with replacing(index) as partial:
            write_index(rows, notes, partial)
        seal(index, spill)

    def _borrowed(
        self, shard: Shard, published: Published, name: str, room: Room, lock: IO[bytes] | None
    ) -> StagedShard | None:
        """A shard that another node has indexed. None if what it published is damaged."""
        assert self.shared
        index, tar = room.folder / f"{name}.arrow", room.folder / COPY
        if not (index.exists() and checksum(index) == published.checksum):
            if not self.shared.fetch(name, published, index):
                return None
            self.traffic.total += index.stat().st_size
        room.settle(index)
        content = tar if is_sealed(tar, room.folder / UNPACKING) else published.beside.get("tar", shard.file)
        spill = published.beside.get("spill", index.with_suffix(".spill"))
        return StagedShard(shard, self.sources[shard.source], content, spill, index, lock, self.traffic)

    def _local_copy(self, shard: Shard, room: Room) -> Path:
        """The shard in the form that is indexed: downloaded and unpacked as need be, or else the user's own file."""
        file, tar, note = shard.file, room.folder / COPY, room.folder / UNPACKING
        fetched = Path(file.url) if file.is_local else room.folder / "download"
        if is_sealed(tar, note):
            return tar
        tar.unlink(missing_ok=True)
        if file.is_local and (not fetched.exists() or local_file(file.url) != file):
            raise changed_under_run(file.name)
        if not file.is_local:
            room.take(file.size)
            download(file, fetched)
            self.traffic.total += file.size
        fault, remarks = None, Remarks()
        if self.indexer.must_unpack(file, fetched):
            with replacing(tar) as partial, CountedFile(partial, room) as stream:
                fault = self.indexer.unpack(shard, self.sources[shard.source], fetched, stream, remarks)
            (room.folder / "download").unlink(missing_ok=True)
        elif file.is_local:
            return fetched
        else:
            fetched.replace(tar)
        note.write_text(json.dumps([fault, remarks.to_json()]))
        seal(tar, note)
        return tar


def _with_fault(rows: pa.Table, notes: Notes, name: str, fault: Fault) -> pa.Table:
    """The index of a shard whose compressed stream is damaged. The warning goes into `notes`."""
    if not fault.spoils_all:
        warning = f"{name} breaks off, so its checksum may be unchecked ({fault.cause}). Its whole samples are used."
        notes.warnings = notes.warnings or [warning]
        return rows
    notes.warnings = [f"{name} is damaged ({fault.cause}). Any of its samples may be wrong, so none is used."]
    reasons = pc.if_else(rows["filtered"], rows["reason"], SPOILED)
    return rows.set_column(rows.column_names.index("reason"), "reason", reasons)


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
