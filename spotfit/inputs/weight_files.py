"""What a model's weight files show without being loaded."""

import json
import math
import struct
from pathlib import Path
from typing import Any

import xxhash

from spotfit.errors import SpotfitError

MAX_HEADER_BYTES = 100 << 20
STAMPED_BYTES = 4 << 20


def safetensors_header(path: Path) -> dict[str, Any]:
    """Each tensor's type, shape and place, by name. A damaged or cut file is refused."""
    with path.open("rb") as file:
        (length,) = struct.unpack("<Q", file.read(8).ljust(8, b"\xff"))
        try:
            header = json.loads(file.read(length if length < MAX_HEADER_BYTES else 0))
            end = max(entry["data_offsets"][1] for name, entry in header.items() if name != "__metadata__")
        except (ValueError, AttributeError, KeyError, TypeError):
            raise SpotfitError(f"model: {path} is not a safetensors file.\nUse the .safetensors download.") from None
    if path.stat().st_size < 8 + length + end:
        raise SpotfitError(f"model: {path} is cut short.\nDownload it again.")
    return header


def metadata_in(header: dict[str, Any]) -> dict[str, str]:
    found = header.get("__metadata__")
    return {key: str(value) for key, value in found.items()} if isinstance(found, dict) else {}


def stamp_of(files: list[Path]) -> str:
    """A digest that tells one local model from another: of its files' sizes, and a slice from the end of each."""
    digest = xxhash.xxh3_64()
    for file in files:
        with file.open("rb") as stream:
            start = stream.seek(max(0, file.stat().st_size - STAMPED_BYTES))
            digest.update(str(start).encode())
            digest.update(stream.read())
    return digest.hexdigest()


def count_parameters(folder: Path, buffers: tuple[str, ...] = ()) -> int:
    """The numbers in a folder's tensors, less those whose names end in `buffers`. 0 if they are not on this machine."""
    files = sorted(folder.glob("*.safetensors")) if folder.is_absolute() else []
    tensors = {name: entry for file in files for name, entry in safetensors_header(file).items() if "shape" in entry}
    return sum(math.prod(entry["shape"]) for name, entry in tensors.items() if not name.endswith(buffers))
