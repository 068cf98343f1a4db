"""LoRA on a denoiser: adding it, continuing an earlier one, and the files that diffusers and ComfyUI read."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from spotfit.console import counted, log
from spotfit.inputs.pipeline_files import ADAPTER_FILE
from spotfit.recipe.schema import Lora, Recipe
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.records import INIT
from spotfit.specs.families.family_registry import family_of
from spotfit.specs.families.initial_lora import KEY, about
from spotfit.specs.lora_lookup import committed_lora, fetch_lora
from train.diffusion.exported_files import comfyui_file, halved, save_weights
from train.diffusion.lora_reading import Changes, read_lora
from train.models.caches import Tensors
from train.models.lora import targeted_layers, wrap_layers
from train.session import Session


def earlier_changes(session: Session, denoiser: Any) -> Changes:
    """Those of the LoRA that the run starts from, be it `train.lora.init` or the model. Empty if there is none."""
    recipe, model = session.recipe, session.model
    if location := recipe.train.lora.init:
        with about(f"{KEY}: {location}"):
            return read_lora(committed_lora(RunFolder(recipe.run_location), INIT), denoiser, family_of(model))
    if model.kind == "adapter":
        with about(f"model: {model.location}"):
            return read_lora(fetch_lora(model.location), denoiser, family_of(model))
    return {}


def add_adapter(denoiser: Any, lora: Lora, usual_targets: Sequence[str], earlier: Changes) -> None:
    """Adds LoRA layers which together make exactly the `earlier` changes.

    Its layers and ranks are kept. `lora.targets` and `lora.rank`, where they are not the defaults, may add to them.
    """
    linear = [name for name, module in denoiser.named_modules() if isinstance(module, torch.nn.Linear)]
    wanted = set() if earlier and lora.targets == "auto" else set(targeted_layers(lora, linear, usual_targets))
    ranks = {name: lora.rank for name in linear if name in wanted or name in earlier}
    least_rank = 1 if lora.rank == Lora().rank else lora.rank
    ranks |= {name: max(len(change.down), least_rank) for name, change in earlier.items()}
    # As a pattern, since peft would take a list as endings, and some layers' names end in another's.
    wrap_layers(denoiser, lora, "|".join(map(re.escape, ranks)))
    for name, rank in ranks.items():
        layer = denoiser.get_submodule(name)
        # Made afresh in fp32, so that the start does not depend on the frozen weights' precision.
        down, up = torch.randn(rank, layer.in_features) / rank, torch.zeros(layer.out_features, rank)
        if change := earlier.get(name):
            down[: len(change.down)], up[:, : len(change.down)] = change.down, change.up / _scale(lora)
        layer.lora_A.default.weight.data, layer.lora_B.default.weight.data = down, up
    if earlier:
        log.info("%s", _what_was_taken(earlier, ranks, lora))


def _what_was_taken(earlier: Changes, ranks: dict[str, int], lora: Lora) -> str:
    theirs = _span([len(change.down) for change in earlier.values()])
    sentence = f"Starting from a LoRA of {counted(len(earlier), 'layer')} at rank {theirs}"
    if any(rank > len(earlier[name].down) for name, rank in ranks.items() if name in earlier):
        sentence += f", widened to train.lora.rank, {lora.rank}"
    elif theirs != str(lora.rank):
        sentence += f", which is kept in place of train.lora.rank, {lora.rank}"
    if added := len(ranks) - len(earlier):
        sentence += f". train.lora.targets adds {counted(added, 'layer')} at rank {lora.rank}"
    return f"{sentence}."


def _span(ranks: list[int]) -> str:
    return f"{min(ranks)} to {max(ranks)}" if min(ranks) < max(ranks) else str(ranks[0])


def _scale(lora: Lora) -> float:
    """Of every layer, whatever its own rank."""
    return lora.alpha / lora.rank


def export_adapter(
    weights: Tensors, part: str, recipe: Recipe, folder: Path, for_comfyui: Callable[[Tensors], Tensors]
) -> None:
    """Writes both files. ComfyUI ignores an alpha in the header, so alpha / rank is folded into the weights."""
    adapter = {
        f"{part}.{name.replace('.default.', '.')}": tensor * (_scale(recipe.train.lora) if "lora_B" in name else 1.0)
        for name, tensor in weights.items()
    }
    save_weights(adapter, folder / ADAPTER_FILE)
    save_weights(for_comfyui(halved(adapter)), folder / comfyui_file(recipe))


@torch.no_grad()
def merge_adapter(denoiser: Any, changes: Changes) -> None:
    for name, change in changes.items():
        denoiser.get_submodule(name).weight += change.up @ change.down
    if changes:
        log.info("Starting from a LoRA of %s, merged into the model.", counted(len(changes), "layer"))
