"""Indexes for a job of several nodes. One node indexes each shard; the others read only their own samples of it."""

import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import xxhash

from spotfit.inputs.shards import Shard
from spotfit.storage.files import File, list_files
from spotfit.storage.seals import checksum
from spotfit.storage.store import open_store

INDEXES = "index"
POLL_SECONDS = 0.25


@dataclass
class Traffic:
    """The bytes of data that this process has fetched, or read in place from a shared disk."""

    total: int = 0


class Published(NamedTuple):
    """What a node has stored of a shard."""

    checksum: str
    """Of the index."""
    beside: dict[str, File]
    """`spill`, if any sample was written out, and `tar`, if the shard had to be unpacked."""

    def is_complete(self) -> bool:
        """Whether those have their sizes. They are read by range, which no checksum covers."""
        return all([found.size for found in list_files(file.url, {})] == [file.size] for file in self.beside.values())


class SharedIndexes:
    """The `index/` folder of a run, through which its nodes hand each other their shards' indexes."""

    def __init__(self, run_location: str, node: int, nodes: int) -> None:
        self.location = f"{run_location}/{INDEXES}"
        self.node = node
        self.nodes = nodes
        self.store = open_store(self.location)

    def name_of(self, shard: Shard, settings: object) -> str:
        """The name of a shard's index. It leaves out the time of change, which differs between nodes' copies."""
        return xxhash.xxh3_64_hexdigest(repr((shard.name, shard.part, shard.file.size, settings)).encode())

    def is_mine(self, shard: Shard) -> bool:
        """Whether this node is the one that indexes the shard."""
        return xxhash.xxh3_64_intdigest(ascii((shard.name, shard.part)).encode()) % self.nodes == self.node

    def find(self, name: str, *, wait: bool) -> Published | None:
        """What was published under this name, or None if it is not there yet."""
        while (listed := self.store.read(f"{name}.json")) is None:
            if not wait:
                return None
            time.sleep(POLL_SECONDS)  # if its node dies, the launcher ends this one
        try:
            listing = json.loads(listed)
            urls = {kind: (f"{self.location}/{name}.{kind}", size) for kind, size in listing["sizes"].items()}
            return Published(
                listing["checksum"], {kind: File(url, url, size, "") for kind, (url, size) in urls.items()}
            )
        except (ValueError, KeyError, TypeError):  # it is damaged, or from an earlier release
            return Published("", {})

    def fetch(self, name: str, published: Published, index: Path) -> bool:
        """Downloads a published index, and says whether it is whole."""
        try:
            self.store.download(f"{name}.arrow", index)
        except FileNotFoundError:
            return False
        return checksum(index) == published.checksum

    def publish(self, name: str, index: Path, beside: dict[str, Path]) -> None:
        """Uploads an index and the files beside it. Their list goes last, and is what `find` waits for."""
        beside = {kind: path for kind, path in beside.items() if path.exists() and path.stat().st_size}
        for kind, path in ({"arrow": index} | beside).items():
            self.store.upload(path, f"{name}.{kind}", may_link=True)
        sizes = {kind: path.stat().st_size for kind, path in beside.items()}
        self.store.write(f"{name}.json", json.dumps({"checksum": checksum(index), "sizes": sizes}).encode())
