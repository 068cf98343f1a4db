"""What a transformers model's weight files tell of its size, wherever they are. No weights are downloaded."""

import contextlib
import json
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from spotfit.errors import SpotfitError
from spotfit.inputs.pipeline_files import text_model_files
from spotfit.inputs.weight_files import safetensors_header
from spotfit.runfolder.folder import RunFolder
from spotfit.specs.model_lookup import folder_of, read_config
from spotfit.specs.model_sources import ModelSource

INDEXES = ("model.safetensors.index.json", "pytorch_model.bin.index.json")
HEADERS_AT_ONCE = 8

Tensors = Mapping[str, list[int]]


@dataclass(frozen=True)
class StoredWeights:
    """As much as could be learnt, from the most exact to the least. What is unknown is empty or 0."""

    tensors: Tensors = field(default_factory=dict)
    """Each tensor's shape by its name, from the files' headers."""
    parameters: int = 0
    """As the index states it."""
    size: int = 0
    """In bytes, as the files have it or else as the index states it."""


def stored_weights(model: ModelSource) -> StoredWeights:
    sizes = _file_sizes(model)
    index = next((_index(model, name) for name in INDEXES if name in sizes), {})
    weight_map, stated = (
        part if isinstance(part := index.get(key), dict) else {} for key in ("weight_map", "metadata")
    )
    files = sorted(set(map(str, weight_map.values())))
    files = files or [name for name in text_model_files(list(sizes)) if name.endswith((".safetensors", ".bin"))]
    is_whole = all(name in sizes for name in files)
    has_headers = is_whole and all(name.endswith(".safetensors") for name in files)
    size_of_files = sum(sizes[name] for name in files) if is_whole else 0
    return StoredWeights(
        tensors=_tensors(model, files) if has_headers else {},
        parameters=_whole_number(stated.get("total_parameters")),
        size=size_of_files or _whole_number(stated.get("total_size")),
    )


def _file_sizes(model: ModelSource) -> dict[str, int]:
    if model.kind == "hub":
        from huggingface_hub import HfApi

        # The config may come from the Hub's cache, and can be enough. So a Hub that is out of reach is no error.
        with contextlib.suppress(Exception):
            entries = HfApi().list_repo_tree(model.location, revision=model.revision)
            return {entry.path: getattr(entry, "size", 0) for entry in entries}
        return {}
    if folder_of(model).is_absolute():
        return {path.name: path.stat().st_size for path in folder_of(model).iterdir() if path.is_file()}
    manifest = RunFolder(model.location).read_manifest("model")
    return {name: file.size for name, file in manifest.files.items()} if manifest else {}


def _index(model: ModelSource, name: str) -> dict[str, Any]:
    with contextlib.suppress(json.JSONDecodeError, UnicodeDecodeError):
        if isinstance(index := read_config(model, name), dict):
            return index
    raise SpotfitError(f"model: {model.location} has a damaged {name}.\nDownload the model again.")


def _whole_number(stated: Any) -> int:
    try:
        return max(0, int(stated))  # some indexes hold a float or a string
    except (TypeError, ValueError, OverflowError):
        return 0


def _tensors(model: ModelSource, files: list[str]) -> Tensors:
    if model.kind == "hub":
        with contextlib.suppress(Exception):  # a mirror may serve no ranges; the index and the config remain
            return _tensors_on_hub(model.location, model.revision, tuple(files))
    elif (folder := folder_of(model)).is_absolute():
        return {name: shape for file in files for name, shape in _tensors_in(folder / file).items()}
    return {}


def _tensors_in(file: Path) -> Tensors:
    return {name: entry["shape"] for name, entry in safetensors_header(file).items() if name != "__metadata__"}


@cache  # each run of a sweep asks
def _tensors_on_hub(repository: str, revision: str | None, files: tuple[str, ...]) -> Tensors:
    from huggingface_hub import HfApi

    def header(file: str) -> Any:
        return HfApi().parse_safetensors_file_metadata(repository, file, revision=revision)

    with ThreadPoolExecutor(HEADERS_AT_ONCE) as pool:
        return {name: tensor.shape for each in pool.map(header, files) for name, tensor in each.tensors.items()}
