"""Reads a plain tar's members where they lie. A member is the patched `datasets`' `RawMember`."""

import io
import os
from typing import IO, Any

from spotfit.errors import BadSample
from spotfit.inputs.members import LIMITS, Role, check_size
from train.data.formats.compression import STREAM_ERRORS, decompressed

_COMPRESSED = ("gz", "bz2", "xz", "lz4", "zst")


class _Span(io.RawIOBase):
    """A member of a tar as a file of its own."""

    def __init__(self, descriptor: int, offset: int, size: int) -> None:
        self.descriptor = descriptor
        self.offset = offset
        self.size = size
        self.position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, to: int, whence: int = io.SEEK_SET, /) -> int:
        if whence == io.SEEK_CUR:
            to += self.position
        elif whence == io.SEEK_END:
            to += self.size
        self.position = max(0, to)
        return self.position

    def readinto(self, buffer: Any, /) -> int:
        count = max(0, min(len(buffer), self.size - self.position))
        data = os.pread(self.descriptor, count, self.offset + self.position)
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)


def open_member(tar: IO[bytes], member: Any) -> IO[bytes]:
    """The member's bytes as they are stored."""
    return io.BufferedReader(_Span(tar.fileno(), member.offset, member.size), 16 << 10)


def read_member(tar: IO[bytes], member: Any, role: Role) -> bytes:
    """A member's whole content, with a sparse one's holes filled and a compressed one unpacked."""
    check_size(member.size, role)
    if member.extents is None:
        content = os.pread(tar.fileno(), member.size, member.offset)
    else:
        whole = bytearray(member.size)
        stored = member.offset
        for start, length in member.extents:
            run = os.pread(tar.fileno(), max(0, min(length, member.size - start)), stored)
            whole[start : start + len(run)] = run
            stored += length
        content = bytes(whole)
    if is_compressed(member.name):
        try:
            content = decompressed(io.BytesIO(content)).read(LIMITS[role] + 1)
        except STREAM_ERRORS:
            raise BadSample(f"{role} is damaged") from None
        check_size(len(content), role)
    return content


def is_compressed(name: str) -> bool:
    return name.rpartition(".")[2].lower() in _COMPRESSED


def unpacked_name(name: str) -> str:
    """A name without its compression's ending: `caption.txt` for `caption.txt.gz`."""
    return (name.rpartition(".")[0] or name) if is_compressed(name) else name
