"""What every family's exported files share."""

import json
import shutil
import struct
from pathlib import Path

import torch
from safetensors.torch import save_file

from spotfit.inputs.pipeline_files import COMFYUI_ENDING
from spotfit.recipe.schema import Recipe
from spotfit.storage.store import replacing
from train.models.caches import Tensors

ROOM_FOR_METADATA = 4096  # bytes in the header, so that `write_metadata` need not move gigabytes
_LENGTH = struct.Struct("<Q")


def comfyui_file(recipe: Recipe) -> str:
    return recipe.name + COMFYUI_ENDING


def save_weights(weights: Tensors, path: Path) -> None:
    save_file(weights, path, {"format": "pt", "room": " " * ROOM_FOR_METADATA})


def write_metadata(path: Path, metadata: dict[str, str]) -> None:
    """Replaces a safetensors file's metadata. The library would write the keys in another order each time."""
    with path.open("r+b") as file:
        (room,) = _LENGTH.unpack(file.read(_LENGTH.size))
        entries = json.loads(file.read(room)) | {"__metadata__": {"format": "pt", **metadata}}
        header = json.dumps(entries, separators=(",", ":"), ensure_ascii=False).encode(errors="replace")
        if len(header) <= room:
            file.seek(_LENGTH.size)
            file.write(header.ljust(room))
            return
        header += b" " * (-len(header) % 8)  # the tensors stay aligned
        with replacing(path) as partial, partial.open("wb") as longer:
            longer.write(_LENGTH.pack(len(header)) + header)
            shutil.copyfileobj(file, longer)


def halved(weights: Tensors) -> Tensors:
    """The weights in fp16, as models are published. bf16's 8 bits of precision would round much of a fine-tune away."""
    return {name: tensor.to(torch.float16).contiguous() for name, tensor in weights.items()}
