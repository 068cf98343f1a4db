"""The members of one sample (its picture, caption and JSON), read within their limits."""

import json
import stat
from pathlib import Path
from typing import Any, Literal

from spotfit.errors import BadSample
from spotfit.inputs.limits import MAX_CAPTION_BYTES, MAX_JSON_BYTES, MAX_PICTURE_BYTES
from spotfit.inputs.text_encodings import TextDecoder

Role = Literal["picture", "mask", "caption", "JSON"]
LIMITS = {"picture": MAX_PICTURE_BYTES, "mask": MAX_PICTURE_BYTES, "caption": MAX_CAPTION_BYTES, "JSON": MAX_JSON_BYTES}


def check_size(size: int, role: Role) -> None:
    """Raises `BadSample` if a member of this many bytes is over its limit."""
    limit = LIMITS[role]
    if size > limit:
        shown = f"{limit >> 20} MiB" if limit >= 1 << 20 else f"{limit >> 10} KiB"
        raise BadSample(f"{role} is too large: over {shown}")


def checked_size(path: Path, role: Role) -> int:
    """The size of a member's file. It raises `BadSample` unless that is plain, readable and within its limit."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise BadSample(f"{role} is not a plain file")
        path.open("rb").close()
    except OSError as error:
        raise BadSample(f"{role} cannot be read: {error.strerror}") from None
    check_size(status.st_size, role)
    return status.st_size


def read_limited(path: Path, role: Role) -> bytes:
    checked_size(path, role)
    return path.read_bytes()


def parse_json(content: bytes, decoder: TextDecoder, name: str = "") -> Any:
    """The value in the sample's JSON file `name`, in any encoding."""
    try:
        return json.loads(decoder.text(content, name), strict=False)
    except (ValueError, RecursionError):
        raise BadSample("JSON is damaged") from None
