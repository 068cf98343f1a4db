"""A LoRA on a text model: adding it, storing it as peft does, and merging it."""

import json
import math
import warnings
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig
from safetensors.torch import load_file, save_file
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
from transformers.pytorch_utils import Conv1D

from spotfit.console import count_text, counted, log
from spotfit.errors import SpotfitError
from spotfit.recipe.schema import Lora
from spotfit.specs.text_targets import is_named, is_named_any, takes_usual_layers
from train.language.expert_lora import adapt_experts, by_expert, expert_matrices
from train.language.lora_targets import Targets, chosen_targets, first_release_targets, left_out
from train.language.trained_embeddings import ROWS, TrainedEmbeddings
from train.language.weights import Weights, text_modules
from train.models.lora import continue_lora, wrap_layers

ADAPTER = "adapter_model.safetensors"
ADAPTER_CONFIG = "adapter_config.json"
_PREFIX = "base_model.model."  # before each name in peft's files
_TEXT_PART = "model.language_model."  # of a model with a vision tower


class StoredAdapter:
    """The files of an adapter for this model, with the tensors under the names that the model has."""

    def __init__(self, model: Any, folder: Path) -> None:
        self.model, self.config = model, json.loads((folder / ADAPTER_CONFIG).read_text())
        modules, text = dict(model.named_modules()), text_modules(model)
        self.tensors: Weights = {}
        for key, tensor in load_file(folder / ADAPTER).items():
            layer, mark, rest = key.removeprefix(_PREFIX).partition(".lora_")
            if mark and (module := layer.removesuffix(".base_layer")) not in modules:
                # It is named for the text part alone, which is all that the first release loaded of some models.
                whole = next((name for name in text if is_named(name, [module.removeprefix("model.")])), module)
                layer = whole + layer.removeprefix(module)
            self.tensors[layer + mark + rest] = tensor
        fused = [f"{name}.{matrix}" for name, module in text.items() for matrix in expert_matrices(module)]
        matrices = [name for name in fused if is_named(name, self.config.get("target_parameters") or ())]
        self.targets = Targets([name for name in modules if _is_adapted(name, self.tensors, matrices)], matrices)

    @torch.no_grad()
    def merge(self) -> None:
        for layer, ids, rows in self.rows():
            layer.weight[ids] = rows.to(layer.weight)
        scale = self.config["lora_alpha"] / self.config["r"]
        for name, stored in _stored_names(self.targets).items():
            owner, _, key = name.rpartition(".")
            layer = self.model.get_submodule(owner)
            if layer is self.model.get_output_embeddings():  # it may share its weights with the input's
                self.model.config.tie_word_embeddings = self.model.config.get_text_config().tie_word_embeddings = False
                layer.weight = torch.nn.Parameter(layer.weight.clone())
            down, up = (self.tensors[f"{stored}.lora_{side}.weight"] for side in "AB")
            _add_change(layer, getattr(layer, key), down, up, scale)

    def with_alpha(self, alpha: float) -> Weights:
        """The LoRA's tensors that make the same change at another alpha."""
        factor = self.config["lora_alpha"] / alpha
        matrices = {name: each for name, each in self.tensors.items() if ".lora_" in name}
        return {name: each * factor if ".lora_B" in name else each for name, each in matrices.items()}

    def rows(self) -> Iterator[tuple[Any, list[int], torch.Tensor]]:
        """The embeddings and the head, if they were trained: each layer, the tokens, and their rows."""
        for name, layer in self.model.named_modules():  # a classifier has no such head
            if (rows := self.tensors.get(name + ROWS)) is not None:
                yield layer, self.config["trainable_token_indices"][name.rpartition(".")[2]], rows
            elif ".lora_" not in name and (rows := self.tensors.get(f"{name}.weight")) is not None:
                yield layer, list(range(len(rows))), rows


class Adapter:
    """Adds a LoRA to the model. It starts from torch's seed, or from the `earlier` one."""

    def __init__(
        self, model: Any, lora: Lora, earlier: StoredAdapter | None = None, as_first_release: bool = False
    ) -> None:
        self.model, self.lora = model, lora
        self.embeddings: TrainedEmbeddings | None = None
        self.targets = _targets(model, lora, earlier, as_first_release)
        self._left_out = left_out(model, self.targets)
        self._endings = _endings(model, self.targets)
        has_towers = model.config.get_text_config() is not model.config
        self._needs_long_names = has_towers or any(map(expert_matrices, model.modules()))
        self.config = self._inject()
        _start(model)
        if earlier:
            trained = {stored: model.get_parameter(name) for name, stored in self._names().items()}
            continue_lora(trained, earlier.with_alpha(lora.alpha))

    def _inject(self) -> LoraConfig:
        config = LoraConfig(r=self.lora.rank, lora_alpha=self.lora.alpha)
        if layers := self.targets.layers:
            is_transposed = any(isinstance(self.model.get_submodule(name), Conv1D) for name in layers)
            with warnings.catch_warnings(action="ignore"):
                config = wrap_layers(self.model, self.lora, self._endings.layers, fan_in_fan_out=is_transposed)
        for experts, matrices in _by_module(self.targets.matrices).items():
            adapt_experts(self.model.get_submodule(experts), matrices, self.lora)
        return config

    @torch.no_grad()
    def train_embeddings(self, ids: list[int] | None, earlier: StoredAdapter | None = None) -> None:
        """Also trains these tokens' rows of the embeddings and the head. None means all. They include `earlier`'s."""
        self.embeddings = TrainedEmbeddings(self.model, ids)
        for layer, tokens, rows in earlier.rows() if earlier else ():
            places = tokens if ids is None else [ids.index(token) for token in tokens]
            layer.trained_rows[places] = rows.to(layer.trained_rows)

    def tell(self) -> None:
        layers, matrices = self.targets
        size = sum(self.model.get_parameter(name).numel() for name in self._names())
        experts = f" and {len(matrices)} matrices of fused experts" if matrices else ""
        said = f"The LoRA has {count_text(size)} parameters, in {len(layers)} linear layers{experts}."
        if takes_usual_layers(self.lora):
            said += f" It leaves out: {', '.join(self._left_out)}."
        if self.embeddings:
            rows = f"{counted(len(self.embeddings.ids), 'row')} of the" if self.embeddings.ids else "the whole"
            said += f" Beside it, the run trains {rows} embeddings and head."
        log.info("%s", said)

    def save(self, weights: Weights, folder: Path, **settings: Any) -> None:
        """Writes peft's two files. `weights` stand in for the model's own, and `settings` go into the config."""
        tensors = {stored: weights[name] for name, stored in self._names().items()}
        config = self.config.to_dict() | {"inference_mode": True} | settings
        if self._needs_long_names:
            # peft shortens them to such as `down_proj`, and on loading takes that to mean the experts too.
            config["target_modules"] = self._endings.layers
        if self.targets.matrices:
            config |= {"target_parameters": self._endings.matrices, "lora_dropout": 0.0}  # peft has none for them
        if self.embeddings:
            tensors |= self.embeddings.stored(weights)
            config |= self.embeddings.settings()
        if _has_class_for_text(self.model):
            # peft passes over the names that a class lacks, so each of the two classes needs a set of its own.
            copies = {name: each for name, each in tensors.items() if name.startswith(_TEXT_PART)}
            tensors |= {name.replace(_TEXT_PART, "model."): each.clone() for name, each in copies.items()}
        save_file({_PREFIX + name: each for name, each in tensors.items()}, folder / ADAPTER, {"format": "pt"})
        (folder / ADAPTER_CONFIG).write_text(json.dumps(config, indent=2, default=sorted))

    def merged_into(self, weights: Weights) -> Weights:
        """All the model's `weights`, with the LoRA's added to copies of the others, and named as without it."""
        merged = {name.replace(".base_layer.", "."): each for name, each in weights.items() if ".lora_" not in name}
        tensors = {stored: weights[name] for name, stored in self._names().items()}
        for name, stored in _stored_names(self.targets).items():
            layer = self.model.get_submodule(name.rpartition(".")[0])
            merged[name] = merged[name].detach().to(torch.float32, copy=True)
            down, up = (tensors[f"{stored}.lora_{side}.weight"] for side in "AB")
            _add_change(getattr(layer, "base_layer", layer), merged[name], down, up, self.lora.alpha / self.lora.rank)
        return merged

    def _names(self) -> dict[str, str]:
        """The name of each of the LoRA's parameters in peft's files, by its name in the model."""
        names = {}
        for name, stored in _stored_names(self.targets).items():
            owner, _, key = name.rpartition(".")
            for side in ("lora_A", "lora_B"):
                own = f"{owner}.{side}.default.weight" if key == "weight" else f"{owner}.{side}_{key}"
                names[own] = f"{stored}.{side}.weight"
        return names


def _targets(model: Any, lora: Lora, earlier: StoredAdapter | None, as_first_release: bool) -> Targets:
    if as_first_release:
        return first_release_targets(model, lora)
    targets = chosen_targets(model, lora)
    if earlier and earlier.targets != targets:
        with suppress(SpotfitError):  # it did not know these targets
            if earlier.targets == first_release_targets(model, lora):
                return earlier.targets
    return targets


def _endings(model: Any, targets: Targets) -> Targets:
    """The targets for peft's config. They fit the class for text alone too, unless a tower's layers end alike.

    Then they stay whole, and that class refuses the adapter. It would otherwise load it in part, or with no effect.
    """
    text = text_modules(model)
    others = [name for name, _ in model.named_modules() if name not in text]
    short = Targets(*([name.removeprefix(_TEXT_PART) for name in names] for names in targets))
    return targets if is_named_any(others, short.layers) else short


def _has_class_for_text(model: Any) -> bool:
    """Whether AutoModelForCausalLM loads it as another class, with no tower, as it does Qwen3.5."""
    own = type(model).__name__
    return MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(model.config.model_type, own) != own


def _start(model: Any) -> None:
    """peft's own start, made afresh in fp32 so that it is the same on any device."""
    generator = torch.Generator().manual_seed(torch.initial_seed())
    for name, parameter in model.named_parameters():
        if ".lora_" in name:
            start = torch.rand(parameter.shape, generator=generator) * 2 - 1
            if "lora_B" in name:
                start.zero_()
            parameter.data = (start / math.sqrt(parameter.shape[1])).to(parameter.device)


def _by_module(matrices: list[str]) -> dict[str, list[str]]:
    parts = groupby((name.rpartition(".") for name in matrices), key=lambda each: each[0])
    return {module: [each[2] for each in group] for module, group in parts}


def _stored_names(targets: Targets) -> dict[str, str]:
    """For each adapted weight, what stands before `.lora_A` in peft's files."""
    names = {f"{layer}.weight": layer for layer in targets.layers}
    for experts, matrices in _by_module(targets.matrices).items():
        # peft wraps the module once for each matrix, so the first lies deepest.
        names |= {f"{experts}.{each}": experts + ".base_layer" * depth for depth, each in enumerate(matrices[::-1])}
    return names


def _is_adapted(module: str, tensors: Weights, matrices: list[str]) -> bool:
    return f"{module}.lora_A.weight" in tensors and module not in _by_module(matrices)


def _add_change(layer: Any, weight: torch.Tensor, down: torch.Tensor, up: torch.Tensor, scale: float) -> None:
    """Merges in place, and an expert at a time, since the sum is made in fp32."""
    is_transposed = isinstance(layer, Conv1D) or getattr(layer, "is_transposed", False)
    parts = zip(weight, *by_expert(down, up, len(weight)), strict=True) if weight.ndim == 3 else [(weight, down, up)]
    for matrix, first, second in parts:
        change = second @ first * scale
        matrix.copy_(matrix.float() + (change.T if is_transposed else change))
