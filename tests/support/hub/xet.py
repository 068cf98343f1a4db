"""Xet's storage, after huggingface.co/docs/xet: files arrive as chunks in xorbs, and a shard says how to join them."""

import hashlib
import io
import struct

import pyarrow

PLAIN, LZ4, GROUPED_LZ4 = range(3)
HAS_VERIFICATION, HAS_SHA256 = 1 << 31, 1 << 30
ENTRY = 48
BOOKEND = b"\xff" * 32


def hash_text(raw):
    return "".join(f"{word:016x}" for word in struct.unpack("<4Q", raw))


def chunks_in(xorb):
    stream, chunks = io.BytesIO(xorb), []
    while (header := stream.read(8)) and not header.startswith(b"XETBLOB"):  # a footer may follow
        assert header[0] == 0, "the version of a chunk"
        stored, size = stream.read(int.from_bytes(header[1:4], "little")), int.from_bytes(header[5:], "little")
        chunks.append(_unpacked(stored, header[4], size))
    return chunks


def _unpacked(stored, scheme, size):
    if scheme == PLAIN:
        return stored
    assert scheme in (LZ4, GROUPED_LZ4)
    plain = pyarrow.decompress(stored, size, "lz4", asbytes=True)
    if scheme == LZ4:
        return plain
    groups, chunk = io.BytesIO(plain), bytearray(size)
    for place in range(4):
        chunk[place::4] = groups.read(len(range(place, size, 4)))
    return bytes(chunk)


def files_in(shard, xorbs):
    """Each file that a shard describes, by its SHA-256."""
    stream, files = io.BytesIO(shard), {}
    assert struct.unpack("<32sQQ", stream.read(ENTRY))[1] == 2, "the version of a shard"
    while not (header := stream.read(ENTRY)).startswith(BOOKEND):
        _, flags, count = struct.unpack("<32sII8x", header)
        assert flags & HAS_VERIFICATION and flags & HAS_SHA256
        terms = [struct.unpack("<32s8xII", stream.read(ENTRY)) for _ in range(count)]
        content = b"".join(chunk for xorb, start, end in terms for chunk in xorbs[hash_text(xorb)][start:end])
        stream.read(ENTRY * count)
        digest = hash_text(stream.read(ENTRY)[:32])
        assert hashlib.sha256(content).hexdigest() == digest
        files[digest] = content
    return files
