"""The size of a JPEG XL picture, from its header (ISO/IEC 18181), so that a huge one is refused undecoded."""

import io
import struct
from typing import IO

from spotfit.errors import BadSample

_CODESTREAM = b"\xff\x0a"
_CONTAINER = b"\0\0\0\x0cJXL \r\n\x87\n"
_RATIOS = {1: (1, 1), 2: (12, 10), 3: (4, 3), 4: (3, 2), 5: (16, 9), 6: (5, 4), 7: (2, 1)}
_HEADER_BYTES = 16
_TO_THE_END = 1 << 40


def is_jpeg_xl(head: bytes) -> bool:
    return head.startswith((_CODESTREAM, _CONTAINER))


def jpeg_xl_size(file: IO[bytes]) -> tuple[int, int]:
    """The upright width and height."""
    stream = int.from_bytes(_codestream_start(file)[2:], "little")

    def bits(count: int) -> int:
        """Takes the header's next bits, which come lowest first."""
        nonlocal stream
        stream, value = divmod(stream, 1 << count)
        return value

    is_small = bits(1)

    def side() -> int:
        if is_small:
            return 8 * (bits(5) + 1)
        length = (9, 13, 18, 30)[bits(2)]
        return bits(length) + 1

    height = side()
    ratio = _RATIOS.get(bits(3))
    width = height * ratio[0] // ratio[1] if ratio else side()
    all_default = bits(1)
    has_orientation = not all_default and bits(1)
    is_sideways = has_orientation and bits(3) >= 4
    return (height, width) if is_sideways else (width, height)


def _codestream_start(file: IO[bytes]) -> bytes:
    """The first bytes of the picture itself. In a container they lie in one chunk, or in several parts."""
    file.seek(0)
    head = file.read(_HEADER_BYTES)
    if head.startswith(_CODESTREAM):
        return head
    file.seek(0)
    stream = b""
    while len(stream) < _HEADER_BYTES and len(chunk_head := file.read(8)) == 8:
        length, kind = struct.unpack(">I4s", chunk_head)
        if length == 0:
            body = _TO_THE_END
        elif length == 1:  # a 64-bit length follows
            body = int.from_bytes(file.read(8), "big") - 16
        else:
            body = length - 8
        if body < 0:
            break
        if kind in (b"jxlc", b"jxlp"):
            read = file.read(min(body, _HEADER_BYTES + 4))
            stream += read[4:] if kind == b"jxlp" else read  # a part starts with its number
            body -= len(read)
        file.seek(min(body, _TO_THE_END), io.SEEK_CUR)
    if not stream.startswith(_CODESTREAM):
        raise BadSample("picture is damaged")
    return stream
