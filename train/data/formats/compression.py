"""Compressed streams, recognised by their first bytes and never by their names."""

import bz2
import gzip
import io
import lzma
import os
import re
import zlib
from collections.abc import Callable
from typing import IO, Any

import pyarrow as pa

from spotfit.console import size_text
from spotfit.errors import SpotfitError
from spotfit.inputs.limits import ALWAYS_UNPACKED_BYTES, MAX_UNPACK_RATIO, MAX_UNPACKED_BYTES

COMPRESSED = re.compile(r"\.(gz|bz2|xz|zstd?|lz4)$")
"""The usual endings of their names."""
STREAM_ERRORS = (EOFError, OSError, zlib.error, lzma.LZMAError, pa.ArrowException)
"""What reading a damaged or cut stream may raise."""
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": lambda file: gzip.GzipFile(fileobj=file),
    b"BZh": lambda file: io.BufferedReader(_Streams(file, bz2.BZ2Decompressor)),
    b"\xfd7zXZ\0": lambda file: io.BufferedReader(_Streams(file, lzma.LZMADecompressor)),
    b"\x28\xb5\x2f\xfd": lambda file: pa.CompressedInputStream(file, "zstd"),
    b"\x04\x22\x4d\x18": lambda file: pa.CompressedInputStream(file, "lz4"),
}
# How the libraries say that a stream is cut, or that other bytes follow its end.
_BREAKS_OFF = re.compile("Truncated|Not a gzipped file|Unknown frame descriptor|frameType_unknown")


class TooLarge(SpotfitError):
    """A file unpacks to more than a limit allows."""


def most_unpacked_bytes(packed_bytes: int) -> int:
    return min(MAX_UNPACKED_BYTES, ALWAYS_UNPACKED_BYTES + MAX_UNPACK_RATIO * packed_bytes)


def unpacks_too_far(name: str, most: int) -> TooLarge:
    return TooLarge(
        f"{name} unpacks to over {size_text(most)}, the limit for a file of its size.\n"
        "Store it uncompressed, or split it. docs/data.md gives the limits."
    )


def breaks_off(error: Exception) -> bool:
    """Whether a stream has only ended badly. After any other fault, what was read from it may be wrong."""
    return isinstance(error, EOFError) or bool(_BREAKS_OFF.search(str(error)))


class _Streams(io.RawIOBase):
    """bzip2 or xz streams, one after another. `BZ2File` and `LZMAFile` take a damaged later one for the file's end."""

    def __init__(self, file: IO[bytes], new_decompressor: Callable[[], Any]) -> None:
        self.file = file
        self.new_decompressor = new_decompressor
        self.decompressor = new_decompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int:
        chunk = b""
        while not chunk:
            if not self.decompressor.eof:
                chunk = self._continue(len(buffer))
            elif start := self._after_padding():
                chunk = self._begin(start, len(buffer))
            else:
                return 0
        buffer[: len(chunk)] = chunk
        return len(chunk)

    def _continue(self, most: int) -> bytes:
        packed = b""
        if self.decompressor.needs_input and not (packed := self.file.read(io.DEFAULT_BUFFER_SIZE)):
            raise EOFError("it is cut short")
        return self.decompressor.decompress(packed, most)

    def _after_padding(self) -> bytes:
        """The first bytes after a stream and the zeros that may follow it."""
        start = self.decompressor.unused_data.lstrip(b"\0")
        while not start and (packed := self.file.read(io.DEFAULT_BUFFER_SIZE)):
            start = packed.lstrip(b"\0")
        return start

    def _begin(self, start: bytes, most: int) -> bytes:
        self.decompressor = self.new_decompressor()
        try:
            return self.decompressor.decompress(start, most)
        except STREAM_ERRORS as error:  # all that came before has passed its checksum
            raise EOFError(f"its end is damaged: {error}") from None


def decompressed(file: IO[bytes]) -> Any:
    """A stream of the file's content. It is the file itself if that is not compressed."""
    head = file.read(6)
    file.seek(0)
    for magic, decompressor in _DECOMPRESSORS.items():
        if head.startswith(magic):
            return decompressor(file)
    return file


class Unpacked(io.RawIOBase):
    """What `decompressed` made of a file. It raises an error rather than grow too large."""

    def __init__(self, stream: Any, file: IO[bytes], name: str) -> None:
        self.name = name
        self.most = most_unpacked_bytes(os.fstat(file.fileno()).st_size)
        self.count = 0
        # `read1` hands over what it has before it meets a fault.
        self.read_some = stream.read if isinstance(stream, pa.NativeFile) else stream.read1

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int:
        chunk = self.read_some(len(buffer))
        self.count += len(chunk)
        if self.count > self.most:
            raise unpacks_too_far(self.name, self.most)
        buffer[: len(chunk)] = chunk
        return len(chunk)
