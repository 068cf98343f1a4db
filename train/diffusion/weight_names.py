"""A denoiser's weights under the names of its makers' single files, which ComfyUI reads."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file

from spotfit.errors import SpotfitError
from spotfit.inputs.pipeline_files import DENOISER_PREFIX
from train.models.caches import Tensors

_SCALES = (".scale_weight", ".weight_scale")  # ComfyUI's names for what an fp8 weight is multiplied by
_BESIDE_FP8 = (*_SCALES, ".scale_input", ".input_scale", ".comfy_quant", "scaled_fp8")


def renamed(weights: Tensors, names: Mapping[str, str], swapped: Collection[str] = ()) -> Tensors:
    """The weights under new names. `names` maps a pattern for the start of a name to its replacement.

    The first pattern that matches counts. Weights that get one name are joined, in the order of their patterns.
    Those of the `swapped` layers have their halves exchanged, where one side's scale and shift are the other's.
    """
    weights = _with_halves_swapped(weights, swapped)
    return {new: _joined([weights[name] for name in old]) for new, old in _pieces(weights, names).items()}


def named_back(weights: Tensors, like: Tensors, names: Mapping[str, str], swapped: Collection[str] = ()) -> Tensors:
    """Undoes `renamed`. `like` gives the names and shapes that are wanted, and needs no data."""
    restored: Tensors = {}
    for new, old in _pieces(like, names).items():
        rows = [len(like[name]) for name in old]
        if new not in weights or weights[new].shape != (sum(rows), *like[old[0]].shape[1:]):
            raise SpotfitError(
                f"model: the file has no {new} of the shape that its base model's config gives.\n"
                "Set base to the pipeline that it was made from, and use a file in 16 bits or fp8."
            )
        restored |= zip(old, weights[new].split(rows), strict=True)
    return _with_halves_swapped(restored, swapped)


def weights_like(model_class: Any, config: Mapping[str, Any]) -> Tensors:
    """The names and shapes of a diffusers model's weights, with no data."""
    with torch.device("meta"):
        return model_class.from_config(config).state_dict()


def _pieces(old_names: Iterable[str], names: Mapping[str, str]) -> dict[str, list[str]]:
    """For each new name, the old names of what it joins."""
    pieces: dict[str, dict[int, str]] = defaultdict(dict)
    for name in old_names:
        for order, (pattern, replacement) in enumerate(names.items()):
            if match := re.match(rf"(?:{pattern})(?=\.|$)", name):
                pieces[match.expand(replacement) + name[match.end() :]][order] = name
                break
        else:
            pieces[name][0] = name
    return {new: [old[order] for order in sorted(old)] for new, old in pieces.items()}


def _with_halves_swapped(weights: Tensors, layers: Collection[str]) -> Tensors:
    chosen = [name for name in weights if name.rpartition(".")[0] in layers]
    return weights | {name: torch.cat(weights[name].chunk(2)[::-1]) for name in chosen}


def _joined(parts: list[torch.Tensor]) -> torch.Tensor:
    return torch.cat(parts) if len(parts) > 1 else parts[0]


def read_weights(single_file: Path, is_wanted: Callable[[str], bool] = lambda name: True) -> Tensors:
    """Some of a single file's weights. Those in fp8 are widened, and multiplied by their scales."""
    weights = {}
    with safe_open(single_file, "pt") as file:
        names = set(file.keys())
        for name in sorted(each for each in names if is_wanted(each) and not each.endswith(_BESIDE_FP8)):
            tensor = file.get_tensor(name)
            if tensor.is_floating_point() and tensor.dtype.itemsize == 1:
                tensor = tensor.half()
                for scale in names & {name.removesuffix(".weight") + ending for ending in _SCALES}:
                    tensor = (tensor.float() * file.get_tensor(scale)).half()
            weights[name] = tensor
    return weights


def read_under(single_file: Path, prefix: str) -> Tensors:
    """The weights whose names start with the prefix, without it."""
    weights = read_weights(single_file, lambda name: name.startswith(prefix))
    return {name.removeprefix(prefix): tensor for name, tensor in weights.items()}


def read_denoiser(single_file: Path) -> Tensors:
    """The denoiser's weights, with no prefix, from a file that holds it alone or beside other parts."""
    return read_under(single_file, DENOISER_PREFIX) or read_weights(single_file)


def write_part(weights: Tensors, destination: Path) -> None:
    """Writes converted weights. Those that are still mapped from their file take no RAM."""
    save_file({name: tensor.contiguous() for name, tensor in weights.items()}, destination, {"format": "pt"})
