"""JPEG and PNG files that lack their last bytes, made whole if next to nothing of the picture is lost.

The file does not say how many bytes it lacks, so the measure is the rows of pixels that depend on them.
"""

import io
import random
import re
import struct
import zlib
from typing import IO

from PIL import Image, ImageChops

LOST_SHARE = 0.02
# A JPEG's last bytes hold a row of blocks, 16 pixels high, whose colour is blended into the row above.
BLOCK_ROWS = 17
_JPEG_START, _JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"
_JPEG_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")  # not those within a scan, which have no length
_BASELINE_FRAMES, _PROGRESSIVE_FRAME, _SCAN, _END = (0xC0, 0xC1), 0xC2, 0xDA, 0xD9
_PNG_START = b"\x89PNG\r\n\x1a\n"
_PNG_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by colour type
_AS_THE_ROW_ABOVE = b"\x02"  # PNG's filter for a row that is stored as its difference from that one


def may_be_cut(file: IO[bytes]) -> bool:
    """Whether the file starts as a JPEG or a PNG, and does not end as one. Little of it is read."""
    file.seek(0)
    if not file.read(8).startswith((_JPEG_START, _PNG_START)):
        return False
    file.seek(-12, io.SEEK_END)
    return not file.read().endswith((_JPEG_END, _png_chunk(b"IEND", b"")))


def made_whole(content: bytes) -> bytes | None:
    """The file with an end put on it. None if it has one, lacks too much, or is of another format."""
    try:
        if content.startswith(_JPEG_START):
            return _whole_jpeg(content)
        if content.startswith(_PNG_START):
            return _whole_png(content)
    except (OSError, ValueError, LookupError, struct.error, zlib.error):  # it is damaged in other ways too
        pass
    return None


def _may_lose(rows: int, height: int) -> bool:
    """Whether a picture is of use without that many rows at its foot."""
    return rows <= max(LOST_SHARE * height, min(BLOCK_ROWS, height // 4 + 1))


def _whole_jpeg(content: bytes) -> bytes | None:
    if not _ends_in_last_scan(content):
        return None
    content = content.rstrip(b"\xff")
    # Decoded with two different endings, the pictures part where the file's own bytes run out. A file that is cut
    # just before a restart marker reads on only after one, so the noise has all eight.
    noise = random.Random(0).randbytes(1024).replace(b"\xff", b"")
    noisy_end = noise + b"".join(bytes([0xFF, restart]) + noise for restart in range(0xD0, 0xD8))
    plain, noisy = (Image.open(io.BytesIO(content + end + _JPEG_END), formats=["JPEG"]) for end in (b"", noisy_end))
    left, top, *_ = ImageChops.difference(plain, noisy).getbbox(alpha_only=False) or plain.size
    lost_rows = plain.height - top
    if lost_rows <= BLOCK_ROWS:  # only the blocks to the right are lost
        lost_rows = lost_rows * (plain.width - left) // plain.width
    return content + _JPEG_END if _may_lose(lost_rows, plain.height) else None


def _ends_in_last_scan(content: bytes) -> bool:
    """Whether a JPEG has no end marker, but all its scans have begun. A progressive one has about ten."""
    unfinished: set[tuple[int, int]] = set()  # the components' coefficients whose last bit no scan has given yet
    is_progressive = has_scan = False
    position = 2
    while marker := _JPEG_MARKER.search(content, position):
        kind, start = marker[0][1], marker.end()
        if kind == _END:
            return False
        position = start + int.from_bytes(content[start : start + 2])
        segment = content[start + 2 : position]
        if kind in (*_BASELINE_FRAMES, _PROGRESSIVE_FRAME):
            is_progressive = kind == _PROGRESSIVE_FRAME
            unfinished = {(component, number) for component in segment[6::3] for number in range(64)}
        elif kind == _SCAN:
            has_scan = True
            first, last, bits = segment[-3:] if is_progressive else (0, 63, 0)
            if bits & 0x0F == 0:
                unfinished -= {(each, number) for each in segment[1:-3:2] for number in range(first, last + 1)}
    return has_scan and not unfinished


def _whole_png(content: bytes) -> bytes | None:
    width, height, depth, colour_type, is_interlaced = struct.unpack_from(">IIBB2xB", content, 16)
    before_pixels, pixels = b"", []
    position = len(_PNG_START)
    while position + 8 <= len(content):
        length, kind = struct.unpack_from(">I4s", content, position)
        if kind == b"IEND":
            return None
        if kind == b"IDAT":
            before_pixels = before_pixels or content[:position]
            pixels.append(content[position + 8 : position + 8 + length])
        position += 12 + length
    if is_interlaced:
        return None
    row_bytes = 1 + (width * depth * _PNG_CHANNELS[colour_type] + 7) // 8
    stored = zlib.decompressobj().decompress(b"".join(pixels), height * row_bytes)
    rows = len(stored) // row_bytes
    if not rows or not _may_lose(height - rows, height):
        return None
    filled = stored[: rows * row_bytes] + _AS_THE_ROW_ABOVE.ljust(row_bytes, b"\0") * (height - rows)
    return before_pixels + _png_chunk(b"IDAT", zlib.compress(filled, level=0)) + _png_chunk(b"IEND", b"")


def _png_chunk(kind: bytes, content: bytes) -> bytes:
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
