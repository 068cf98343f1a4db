"""Writes the samples of a zip, a Parquet file or an Arrow file as a plain tar, which is what an index reads."""

import tarfile
from collections.abc import Mapping
from typing import IO

_CHUNK_BYTES = 1 << 20


class SampleTar:
    """A tar that is written from start to end. `tarfile` would keep every header in memory."""

    def __init__(self, out: IO[bytes]) -> None:
        self.out = out
        self.samples = 0

    def add_sample(self, members: Mapping[str, bytes | None]) -> None:
        """Adds those of its members that are not None, by extension. Its key in the tar is its number."""
        for kind, content in members.items():
            if content is not None:
                self._write_header(f"{self.samples}.{kind}", len(content))
                self.out.write(content)
                self._pad(len(content))
        self.samples += 1

    def add_file(self, name: str, file: IO[bytes], size: int) -> None:
        self._write_header(name, size)
        written = 0
        while chunk := file.read(_CHUNK_BYTES):
            written += self.out.write(chunk)
        if written != size:
            raise EOFError(f"{name} is cut short")
        self._pad(size)

    def close(self) -> None:
        self.out.write(bytes(2 * tarfile.BLOCKSIZE))

    def _write_header(self, name: str, size: int) -> None:
        info = tarfile.TarInfo(name)
        info.size = size
        self.out.write(info.tobuf(encoding="utf-8"))

    def _pad(self, size: int) -> None:
        self.out.write(bytes(-size % tarfile.BLOCKSIZE))
