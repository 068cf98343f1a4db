"""Compressed streams, recognised by their first bytes and never by their names."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable
from typing import IO, Any

import pyarrow as pa

STREAM_ERRORS = (EOFError, OSError, zlib.error, lzma.LZMAError, pa.ArrowException)
"""What reading a damaged or cut stream may raise."""
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": lambda file: gzip.GzipFile(fileobj=file),
    b"BZh": bz2.BZ2File,
    b"\xfd7zXZ\0": lzma.LZMAFile,
    b"\x28\xb5\x2f\xfd": lambda file: pa.CompressedInputStream(file, "zstd"),
    b"\x04\x22\x4d\x18": lambda file: pa.CompressedInputStream(file, "lz4"),
}


def decompressed(file: IO[bytes]) -> Any:
    """A stream of the file's content. It is the file itself if that is not compressed."""
    head = file.read(6)
    file.seek(0)
    for magic, decompressor in _DECOMPRESSORS.items():
        if head.startswith(magic):
            return decompressor(file)
    return file
