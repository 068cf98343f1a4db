"""Reads any trainer's LoRA as changes to a denoiser's own linear layers."""

import json
import math
from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load

from spotfit.errors import SpotfitError, first_few
from spotfit.inputs.lora_headers import LayerKeys, flat, lora_contents
from spotfit.inputs.weight_files import metadata_in, safetensors_header
from spotfit.specs.families.family_spec import FamilySpec
from spotfit.specs.families.initial_lora import OTHER_MODEL_ADVICE
from spotfit.specs.lora_lookup import LoraFiles
from train.models.caches import Tensors


class Change(NamedTuple):
    """What a LoRA adds to a layer's weight: `up @ down`, with the scale folded into `up`. Both are fp32."""

    down: torch.Tensor
    up: torch.Tensor


Changes = dict[str, Change]


def read_lora(files: LoraFiles, denoiser: Any, spec: FamilySpec) -> Changes:
    """The changes, by the denoiser's names for its layers. A LoRA that does not fit those layers is refused."""
    layers = {name: each for name, each in denoiser.named_modules() if isinstance(each, torch.nn.Linear)}
    by_flat_name = {flat(name): name for name in layers}
    try:
        stored = _changes_in(load(files.weights.read_bytes()), _peft_settings(files, spec.denoiser))
    except (SafetensorError, ValueError, TypeError, AttributeError, RuntimeError) as error:
        raise SpotfitError(f"its weights or its alpha cannot be read ({error}).\nDownload it again.") from None
    convert: Callable[[Any, str, Change], Changes] = partial(_converted_by_diffusers, spec.pipeline)
    if spec.lora_names.converter:
        convert = resolve_name(spec.lora_names.converter)
    changes: Changes = {}
    unknown = []
    # Some files have a layer under both its names. diffusers' own name then wins, as it does in diffusers.
    for name in sorted(stored, key=lambda name: flat(name) in by_flat_name):
        parts = {name: stored[name]} if flat(name) in by_flat_name else convert(denoiser, name, stored[name])
        if parts and all(flat(part) in by_flat_name for part in parts):
            changes |= {by_flat_name[flat(part)]: change for part, change in parts.items()}
        else:
            unknown.append(name)
    if unknown:
        raise SpotfitError(f"it changes layers that the model lacks: {first_few(unknown, 3)}.\n{OTHER_MODEL_ADVICE}")
    for name, change in changes.items():
        _check(name, change, layers[name])
    return changes


def _check(name: str, change: Change, layer: torch.nn.Linear) -> None:
    rank = len(change.down)
    if (change.down.shape, change.up.shape) != ((rank, layer.in_features), (layer.out_features, rank)):
        raise SpotfitError(
            f"it is for a model of another size: its {name} is {change.down.shape[1]} → {len(change.up)}, "
            f"and the model's {layer.in_features} → {layer.out_features}.\n{OTHER_MODEL_ADVICE}"
        )
    if not all(each.isfinite().all() for each in change):
        raise SpotfitError(f"its {name} has weights that are not finite.\nUse an earlier snapshot of it.")


def _peft_settings(files: LoraFiles, part: str) -> dict[str, Any]:
    """peft's config, from its own file or from where diffusers keeps it in the header. Other trainers have none."""
    in_header = metadata_in(safetensors_header(files.weights)).get("lora_adapter_metadata", "{}")
    settings = json.loads(files.config.read_bytes() if files.config else in_header)
    return {key.removeprefix(f"{part}."): value for key, value in settings.items()}


def _changes_in(weights: Tensors, settings: dict[str, Any]) -> Changes:
    """By the file's own names for the layers."""
    from peft.utils.other import get_pattern_key

    def scale(name: str, keys: LayerKeys) -> float:
        rank, alphas = max(1, len(weights[keys.down])), settings.get("alpha_pattern") or {}
        if keys.alpha in weights:
            return weights[keys.alpha].item() / rank
        alpha = alphas.get(name) or alphas.get(get_pattern_key(alphas, name), settings.get("lora_alpha", rank))
        return alpha / (math.sqrt(rank) if settings.get("use_rslora") else rank)

    layers = lora_contents({key: {"shape": each.shape} for key, each in weights.items()}).layers
    return {
        name: Change(weights[keys.down].float(), weights[keys.up].float() * scale(name, keys))
        for name, keys in layers.items()
    }


def _converted_by_diffusers(pipeline: str, denoiser: Any, name: str, change: Change) -> Changes:
    """A layer of the model's original code as diffusers' layers, such as `qkv` as three. Empty if it has none.

    diffusers gets one layer at a time, since some of its converters drop what they do not know.
    """
    if ".processor." in name:  # XLabs' form
        weights = {f"{name}.down.weight": change.down, f"{name}.up.weight": change.up}
    else:
        layer, alpha = f"lora_unet_{flat(name)}", torch.tensor(float(len(change.down)))
        weights = {f"{layer}.lora_down.weight": change.down, f"{layer}.lora_up.weight": change.up}
        weights[f"{layer}.alpha"] = alpha
    try:
        converted = resolve_name(f"diffusers:{pipeline}").lora_state_dict(weights, unet_config=denoiser.config)
    except (ValueError, LookupError, AssertionError, NotImplementedError, RuntimeError):
        return {}
    return _changes_in(converted[0] if isinstance(converted, tuple) else converted, {})
