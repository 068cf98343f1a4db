"""Model folders whose weights are random or hollow.

A hollow file is a header and a hole: it reads as zeros, and takes no disk.
"""

import json
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import split_state_dict_into_shards_factory

from spotfit.paths import usable_cores

STORED_AS = {torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16"}
MOST_THREADS = 16


def write_transformers(kind: Any, config: Any, dtype: torch.dtype, folder: Path, is_hollow: bool) -> None:
    with torch.device("meta"):
        model = kind(config)
    config.dtype, config.architectures = dtype, [kind.__name__]
    config.save_pretrained(folder)
    _write_in_parts(_stored_tensors(model), dtype, folder / "model", is_hollow)


def write_diffusers(kind: Any, settings: dict[str, Any], dtype: torch.dtype, folder: Path, is_hollow: bool) -> None:
    with torch.device("meta"):
        model = kind(**settings)
    model.save_config(folder)
    _write_in_parts(_stored_tensors(model), dtype, folder / "diffusion_pytorch_model", is_hollow)


def _write_in_parts(tensors: dict[str, torch.Tensor], dtype: torch.dtype, stem: Path, is_hollow: bool) -> None:
    """As they are published: Linux will not map a file that is larger than its RAM."""
    parts = split_state_dict_into_shards_factory(
        tensors,
        get_storage_size=lambda each: each.numel() * dtype.itemsize,
        filename_pattern=f"{stem.name}{{suffix}}.safetensors",
    )
    for file, names in parts.filename_to_tensors.items():
        _write_weights({name: tensors[name] for name in names}, dtype, stem.with_name(file), is_hollow)
    if parts.is_sharded:
        index = {"metadata": parts.metadata, "weight_map": parts.tensor_to_filename}
        stem.with_suffix(".safetensors.index.json").write_text(json.dumps(index))


def _stored_tensors(model: Any) -> dict[str, torch.Tensor]:
    """Tied ones are stored once."""
    own = dict(model.named_parameters()) | dict(model.named_buffers())
    return {name: each for name, each in model.state_dict().items() if name in own}


def _write_weights(tensors: dict[str, torch.Tensor], dtype: torch.dtype, path: Path, is_hollow: bool) -> None:
    """Writes values for tensors on the meta device, a few at a time."""
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    size = 0
    for name, tensor in tensors.items():
        start, size = size, size + tensor.numel() * dtype.itemsize
        header[name] = {"dtype": STORED_AS[dtype], "shape": list(tensor.shape), "data_offsets": [start, size]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        body = file.tell()
        file.truncate(body + size)

    def fill(name: str) -> None:
        seed = zlib.crc32(name.encode())
        if len(shape := tensors[name].shape) > 1:
            values = torch.randn(shape, generator=torch.Generator().manual_seed(seed)).mul_(0.02)
        else:  # a norm's scale, or a bias
            values = torch.full(shape, float(name.endswith(("weight", "running_var"))))
        with path.open("r+b") as part:
            part.seek(body + header[name]["data_offsets"][0])
            part.write(values.to(dtype).view(torch.uint8).numpy().data)

    if not is_hollow:
        # torch draws on one core, and a GPU that waits for billions of numbers is billed.
        with ThreadPoolExecutor(min(usable_cores(), MOST_THREADS)) as pool:
            list(pool.map(fill, tensors))
