"""A denoiser's weights under the names of its makers' single files, which ComfyUI reads."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file

from train.models.caches import Tensors

DENOISER_PREFIX = "model.diffusion_model."
_SCALES = (".scale_weight", ".weight_scale")  # ComfyUI's names for what an fp8 weight is multiplied by
_BESIDE_FP8 = (*_SCALES, ".scale_input", ".input_scale", ".comfy_quant", "scaled_fp8")


def renamed(weights: Tensors, names: Mapping[str, str], swapped: Collection[str] = ()) -> Tensors:
    """The weights under new names. `names` maps a pattern for the start of a name to its replacement.

    The first pattern that matches counts. Weights that get one name are joined, in the order of their patterns.
    Those of the `swapped` layers have their halves exchanged, where one side's scale and shift are the other's.
    """
    pieces: dict[str, dict[int, torch.Tensor]] = defaultdict(dict)
    for name, tensor in weights.items():
        if name.rpartition(".")[0] in swapped:
            tensor = torch.cat(tensor.chunk(2)[::-1])
        for order, (pattern, replacement) in enumerate(names.items()):
            if match := re.match(rf"(?:{pattern})(?=\.|$)", name):
                pieces[match.expand(replacement) + name[match.end() :]][order] = tensor
                break
        else:
            pieces[name][0] = tensor
    return {name: _joined([parts[order] for order in sorted(parts)]) for name, parts in pieces.items()}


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


def read_denoiser(single_file: Path) -> Tensors:
    """The denoiser's weights, with no prefix, from a file that holds it alone or beside other parts."""
    with_prefix = read_weights(single_file, lambda name: name.startswith(DENOISER_PREFIX))
    return {name.removeprefix(DENOISER_PREFIX): each for name, each in with_prefix.items()} or read_weights(single_file)


def write_part(weights: Tensors, destination: Path) -> None:
    """Writes converted weights, of which several may be views of one tensor."""
    save_file({name: tensor.clone().contiguous() for name, tensor in weights.items()}, destination, {"format": "pt"})
