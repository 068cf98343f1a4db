"""Which of a text model's layers get a LoRA."""

import re
from typing import Any, NamedTuple

import torch
from transformers.pytorch_utils import Conv1D

from spotfit.recipe.schema import Lora
from spotfit.specs.text_targets import (
    check_adaptable,
    is_named,
    is_named_any,
    named_targets,
    names_of_matrix,
    no_such_target,
    takes_usual_layers,
    why_not_adaptable,
)
from train.language.expert_lora import expert_matrices
from train.language.weights import blocks_of, text_modules
from train.models.lora import targeted_layers

_ROUTERS = ("gate", "router")


class Targets(NamedTuple):
    """The whole names of what is adapted."""

    layers: list[str]
    matrices: list[str]
    """Of fused experts, such as `model.layers.0.mlp.experts.down_proj`."""


def chosen_targets(model: Any, lora: Lora) -> Targets:
    modules, named, is_usual = text_modules(model), named_targets(lora), takes_usual_layers(lora)
    linear = _linear(modules)
    matrices = {
        f"{name}.{matrix}": names_of_matrix(name, matrix)
        for name, module in modules.items()
        for matrix in expert_matrices(module)
    }
    known = [*linear, *(name for names in matrices.values() for name in names)]
    for target in named:
        check_adaptable(model.config.model_type, target)
        if not is_named_any(known, [target]):
            endings = (name.split(".", at)[-1] for name in known for at in range(name.count(".") + 1))
            raise no_such_target(target, endings)
    usual = {name for name in _usual(model, linear) if not why_not_adaptable(model.config.model_type, name)}
    return Targets(
        [name for name in linear if (is_usual and name in usual) or is_named(name, named)],
        [matrix for matrix, names in matrices.items() if is_usual or is_named_any(names, named)],
    )


def first_release_targets(model: Any, lora: Lora) -> Targets:
    """What a run of the first release trains: no fused experts, and a vision tower's layers if a target names them."""
    linear = _linear(dict(model.named_modules()))
    usual = _usual(model, linear)
    if model.config.model_type in ("mamba", "mamba2", "falcon_mamba"):
        usual = [name for name in usual if name.endswith(("in_proj", "x_proj"))]
    return Targets(targeted_layers(lora, linear, usual), [])


def left_out(model: Any, targets: Targets) -> list[str]:
    """The kinds of matrix that the targets do not reach, in a model that has no adapter yet."""
    adapted, modules = {*targets.layers, *targets.matrices}, text_modules(model)
    inside = {module for block in blocks_of(model) for module in block.modules()}
    names = [
        f"{name}.{key}".removesuffix(".weight")
        for name, module in modules.items()
        for key, each in module.named_parameters(recurse=False)
        if module in inside and each.ndim > 1 and not key.endswith("bias")
    ]
    kinds = [re.sub(r"^.*?\.\d+\.", "", name) for name in names if name not in adapted]
    towers = ["all that is not for text"] if len(modules) < len(list(model.modules())) else []
    head = [] if any(modules.get(name) is model.get_output_embeddings() for name in adapted) else ["the head"]
    return ["the embeddings", *head, *dict.fromkeys(kinds), *towers]


def _linear(modules: dict[str, torch.nn.Module]) -> list[str]:
    return [name for name, module in modules.items() if isinstance(module, torch.nn.Linear | Conv1D)]


def _usual(model: Any, linear: list[str]) -> list[str]:
    inside = {module for block in blocks_of(model) for module in block.modules()}
    return [name for name in linear if model.get_submodule(name) in inside and not is_named(name, _ROUTERS)]
