"""The scratch disk as a bounded cache of shards, shared by every process and run on the machine."""

import contextlib
import os
import shutil
from pathlib import Path
from typing import IO

from spotfit.console import log, size_text
from spotfit.storage.locks import locked, take_lock


class ShardDisk:
    """A folder for each staged shard, with its copy and its indexes. The least recently used are evicted."""

    def __init__(self, scratch: Path, disk_gb: float | str) -> None:
        self.root = scratch / "shards"
        self.locks = scratch / "shard-locks"
        self.root.mkdir(parents=True, exist_ok=True)
        if isinstance(disk_gb, str):
            self.capacity = (shutil.disk_usage(self.root).free + sum(map(_footprint, self.root.iterdir()))) // 2
        else:
            self.capacity = int(disk_gb * 1e9)
        self.has_warned = False

    def hold(self, name: str) -> tuple[Path, IO[bytes] | None]:
        """An entry's folder, and a lock that keeps it from eviction until it is closed."""
        lock = take_lock(self.locks / f"{name}.use", shared=True)
        folder = self.root / name
        folder.mkdir(exist_ok=True)
        os.utime(folder)  # marks it as just used
        return folder, lock

    def building(self, folder: Path) -> contextlib.AbstractContextManager[None]:
        """The lock under which one process at a time fills an entry."""
        return locked(self.locks / f"{folder.name}.build")

    def settle(self, folder: Path) -> None:
        """Reserves just what an entry holds."""
        if (size := _stored_bytes(folder)) != _footprint(folder):
            self.reserve(folder, size)

    def _evict(self, folder: Path) -> bool:
        """Removes an entry, unless it is in use."""
        if not (lock := take_lock(self.locks / f"{folder.name}.use", wait=False)):
            return False
        with lock:
            shutil.rmtree(folder, ignore_errors=True)
        return True

    def discard(self, folder: Path) -> None:
        """Evicts an entry that has been refused."""
        with locked(self.locks / "all"):
            self._evict(folder)

    def reserve(self, folder: Path, size: int) -> None:
        """Evicts the entries that were used longest ago until `size` bytes fit for this one."""
        with locked(self.locks / "all"):
            (folder / "reserved").write_text(str(size))
            footprints = {entry: _footprint(entry) for entry in self.root.iterdir()}
            used = sum(footprints.values())
            for entry in sorted(footprints, key=lambda entry: entry.stat().st_mtime_ns):
                if used <= self.capacity:
                    return
                if self._evict(entry):
                    used -= footprints[entry]
        if used > self.capacity and not self.has_warned:
            self.has_warned = True
            log.warning("The shards in use need %s, more than data.disk_gb.", size_text(used))


def _footprint(entry: Path) -> int:
    """The bytes that an entry has reserved."""
    with contextlib.suppress(FileNotFoundError, ValueError):
        return int((entry / "reserved").read_text())
    return 0


def _stored_bytes(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.iterdir() if file.name != "reserved")
