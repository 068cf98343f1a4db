"""`train.lora.init`: the checks that its header allows, before any weights of the model are fetched."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from spotfit.console import counted
from spotfit.errors import SpotfitError
from spotfit.inputs.lora_headers import LoraContents, flat, lora_contents, other_kind
from spotfit.inputs.weight_files import metadata_in, safetensors_header
from spotfit.specs.families.family_registry import all_families, family_of
from spotfit.specs.families.family_spec import width_of
from spotfit.specs.lora_lookup import PEFT_CONFIG, PEFT_FILE, LoraFiles, fetch_lora
from spotfit.specs.model_lookup import original_of
from spotfit.specs.model_sources import ModelSource

KEY = "train.lora.init"
OTHER_MODEL_ADVICE = "Set `model` to the one that it was trained on."


@contextmanager
def about(key: str) -> Iterator[None]:
    """Starts each error's message with the recipe's key."""
    try:
        yield
    except SpotfitError as error:
        error.args = (f"{key}: {str(error).removeprefix('model: ')}",)
        raise


def checked_init(location: str, model: ModelSource) -> tuple[LoraFiles, list[str]]:
    """The LoRA to start from, and a warning for each part of it that is left out. One for another model is refused."""
    with about(KEY):
        if model.kind == "adapter":
            raise SpotfitError(f"`model` is a LoRA too.\nSet it to that LoRA's base, {original_of(model).location}.")
        files = fetch_lora(location)
        header = safetensors_header(files.weights)
        if kind := other_kind(header):
            raise SpotfitError(
                f"{location} is a {kind} adapter, and Spotfit continues only plain LoRAs.\n"
                "Merge it into its model, and name that in `model`."
            )
        if not (contents := lora_contents(header)).layers:
            raise SpotfitError(f"{location} holds no LoRA of a denoiser.\nIf it is a whole model, name it in `model`.")
        if model.family and (misfit := _other_family(header, contents, model) or _other_size(header, contents, model)):
            raise SpotfitError(f"{location} {misfit}.\n{OTHER_MODEL_ADVICE}")
    warnings = [
        f"{KEY}: leaving out {counted(len(keys), 'tensor')} for {part}, such as {keys[0]}. Only the denoiser's linear "
        "layers are continued, so its pictures will differ at first."
        for part, keys in contents.left_out.items()
    ]
    if files.weights.name == PEFT_FILE and not files.config:
        warnings.append(f"{KEY}: {location} comes with no {PEFT_CONFIG}, so its alpha is taken to equal its rank.")
    return files, warnings


def initial_parameters(location: str | None) -> int:
    """How many parameters a local LoRA has, for the planner. 0 for any other, which would take a download."""
    if not (location and os.path.isabs(location)):
        return 0
    try:
        header = safetensors_header(fetch_lora(location).weights)
    except SpotfitError:
        return 0  # a first start says why, and a resume has its own copy
    matrices = (key for keys in lora_contents(header).layers.values() for key in (keys.down, keys.up))
    return sum(math.prod(header[key]["shape"]) for key in matrices)


def _other_family(header: dict[str, Any], contents: LoraContents, model: ModelSource) -> str | None:
    # Other trainers' metadata is not trusted: some name Stable Diffusion 1.5 whatever they have trained.
    families, own = all_families(), family_of(model)
    if (stated := families.get(metadata_in(header).get("family", ""))) and stated is not own:
        return f"is a LoRA for {stated.title}, but the model is {own.title}"
    lists = {found[1] for name in contents.layers if (found := re.match(r"(\D+)_\d", flat(name)))}
    lists &= {name for family in families.values() for name in family.lora_names.block_lists}
    if lists <= set(own.lora_names.block_lists):
        return None
    titles = [family.title for family in families.values() if lists <= set(family.lora_names.block_lists)]
    return f"is a LoRA for {' or '.join(titles) or 'another model'}, as its layers show, but the model is {own.title}"


def _other_size(header: dict[str, Any], contents: LoraContents, model: ModelSource) -> str | None:
    """Compares the inputs of attention with the denoiser's config. The trainer compares every layer."""
    config = family_of(model).denoiser_config(original_of(model))
    # A UNet's blocks differ in width, but all read the same text.
    endings = ("attn2_to_k",) if "cross_attention_dim" in config else ("_to_q", "_qkv")
    width = config.get("cross_attention_dim") or config.get("dim")
    width = width or (config.get("num_attention_heads") and width_of(config))
    for name, keys in contents.layers.items():
        inputs, block = header[keys.down]["shape"][1], re.match(r"transformer_blocks_(\d+)", flat(name))
        if width and flat(name).endswith(endings) and inputs != width:
            return f"is for a model of another size: its {name} takes {inputs} inputs, and the model's {width}"
        if block and int(block[1]) >= config.get("num_layers", int(block[1]) + 1):
            return f"is for a model of another size: it changes {name}, but the model has {config['num_layers']} blocks"
    return None
