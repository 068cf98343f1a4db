"""The limits on what staging writes to the scratch disk. They are checked as it is written."""

import io
from pathlib import Path
from typing import Any

from spotfit.console import size_text
from spotfit.storage.files import File
from train.data.formats.compression import TooLarge, most_unpacked_bytes, unpacks_too_far
from train.data.shard_disk import ShardDisk

LARGEST_STEP_BYTES = 256 << 20
WindowBytes = dict[str, int]
"""What each shard of one window has taken so far, by its folder's name."""


class Room:
    """What one shard takes of the scratch disk: its download, its unpacked form and its index."""

    def __init__(self, disk: ShardDisk, folder: Path, file: File, window: WindowBytes) -> None:
        self.disk = disk
        self.folder = folder
        self.file = file
        self.window = window
        self.taken = 0
        self.reserved = 0

    def take(self, size: int) -> None:
        """Counts bytes that are about to be written, and evicts older shards for them. Below 0, it gives them back."""
        self.taken += size
        self.window[self.folder.name] = self.taken
        if self.taken > self.reserved:
            # In steps, since each looks at every shard on the disk.
            step = min(self.reserved // 4, LARGEST_STEP_BYTES, self.check())
            self.reserved = self.taken + step
            self.disk.reserve(self.folder, self.reserved)

    def settle(self, *files: Path) -> None:
        """Counts the staged shard's files in place of all that was taken on the way to them."""
        self.taken = self.reserved = sum(file.stat().st_size for file in files)
        self.window[self.folder.name] = self.taken
        self.check()
        self.disk.settle(self.folder)

    def check(self) -> int:
        """Refuses a shard or a window that is too large, and returns the bytes that are left."""
        capacity, name = self.disk.capacity, self.file.name
        if self.taken > capacity:
            raise TooLarge(
                f"{name} unpacks to over {size_text(capacity)}, more than data.disk_gb allows.\n"
                "Raise it, put compute.scratch on a larger disk, or split the file."
            )
        if (left := capacity - sum(self.window.copy().values())) < 0:  # other threads add to it
            raise TooLarge(
                f"{name} and the shards shuffled with it take over {size_text(capacity)}, "
                "more than data.disk_gb allows.\nRaise it, or start a new run with a lower data.window."
            )
        return left


class CountedFile(io.BufferedWriter):
    """A new file in scratch, which takes room as it grows."""

    def __init__(self, path: Path, room: Room) -> None:
        super().__init__(io.FileIO(path, "w"))
        self.room = room
        self.most = most_unpacked_bytes(room.file.size)
        self.written = 0
        self.beside = 0

    def write(self, content: Any, /) -> int:
        self.written += len(content)
        if self.written > self.most:
            raise unpacks_too_far(self.room.file.name, self.most)
        self.room.take(len(content))
        return super().write(content)

    def count_index(self, size: int) -> None:
        """Takes room for rows of the index that will be written beside this file."""
        self.beside += size
        self.room.take(size)

    def start_again(self) -> None:
        self.room.take(-self.written - self.beside)
        self.written = self.beside = 0
        self.truncate(self.seek(0))
