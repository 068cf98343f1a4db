"""Sets of local files on their way to a remote store. Each is named by its content, so it is uploaded only once."""

import hashlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import xxhash

from spotfit.console import counted, live_line, log, size_text
from spotfit.inputs.folder_contents import FolderSample
from spotfit.inputs.packer import pack
from spotfit.paths import cache_folder
from spotfit.storage.store import Store
from spotfit.storage.temporary import temporary_folder

COMPLETE = ".complete"


class PictureFolder(NamedTuple):
    """A plain folder of pictures, and those of its samples that the run uses."""

    root: Path
    samples: list[FolderSample]


@dataclass
class Parcel:
    """The files of one folder in the remote store, by their names there."""

    files: dict[str, Path]
    pictures: PictureFolder | None = None
    """Set if the files are a plain folder of pictures, which is packed into shards on its way."""

    @property
    def key(self) -> str:
        """That folder's name in the store."""
        listed = [(name, sha256_of(path)) for name, path in self.files.items() if path.is_file()]
        return f"uploads/{xxhash.xxh3_128_hexdigest(ascii((listed, bool(self.pictures))).encode())}"

    def send(self, store: Store, store_name: str) -> None:
        """Uploads what the store lacks, so an upload that was cut off goes on. `store_name` is for the log."""
        key = self.key
        there = set(store.names(key))
        if COMPLETE in there:
            return
        with temporary_folder(cache_folder()) as packed, live_line() as show:
            files = self.files
            if self.pictures:
                shards = pack(self.pictures.root, packed, only=self.pictures.samples).shards
                files = {Path(shard).name: Path(shard) for shard in shards}
            size = size_text(sum(path.stat().st_size for path in files.values()))
            log.info("Uploading %s (%s) to %s/%s.", counted(len(files), "file"), size, store_name, key)
            for number, (name, path) in enumerate(files.items(), 1):
                show(f"Uploading: {number:,} of {len(files):,}")
                if name not in there:
                    store.upload(path, f"{key}/{name}")
        store.write(f"{key}/{COMPLETE}", b"complete")


def sha256_of(path: Path) -> str:
    """The file's checksum. It is read again only when its size or time has changed."""
    status = path.stat()
    return _sha256(path, status.st_size, status.st_mtime_ns)


@cache
def _sha256(path: Path, size: int, changed: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
