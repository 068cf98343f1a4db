"""What `train.lora.targets` means for a text model. The checks, the planner and the trainer all go by it."""

from collections.abc import Iterable

from spotfit.errors import SpotfitError, did_you_mean
from spotfit.recipe.schema import Lora

ALL_LINEAR = "all-linear"
# transformers fuses a layer's experts into these tensors. A target may also name one as a single expert's layers do.
EXPERT_MATRICES = {
    "gate_up_proj": ("gate_up_proj", "gate_proj", "up_proj", "w1", "w3"),
    "up_proj": ("up_proj",),
    "down_proj": ("down_proj", "w2"),
}
_PEFTS_MAMBAS = ("falcon_h1", "falcon_mamba", "mamba", "mamba2", "nemotron_h")


def takes_usual_layers(lora: Lora) -> bool:
    return lora.targets == "auto" or ALL_LINEAR in lora.targets


def named_targets(lora: Lora) -> list[str]:
    return [] if lora.targets == "auto" else [target for target in lora.targets if target != ALL_LINEAR]


def is_named(name: str, targets: Iterable[str]) -> bool:
    return any(f".{name}".endswith(f".{target}") for target in targets)


def names_of_matrix(experts: str, matrix: str) -> list[str]:
    """The names by whose endings a target means this matrix of the module `experts`."""
    return [experts, *(f"{experts}.{name}" for name in EXPERT_MATRICES[matrix])]


def adapts_experts(lora: Lora) -> bool:
    """Whether the targets reach routed experts, as far as that shows without the model."""
    endings = [".".join(target.split(".")[-2:]) for target in named_targets(lora)]
    names = [name for matrix in EXPERT_MATRICES for name in names_of_matrix("experts", matrix)]
    return takes_usual_layers(lora) or is_named_any(names, endings) or is_named_any(endings, ["experts"])


def is_named_any(names: Iterable[str], targets: list[str]) -> bool:
    return any(is_named(name, targets) for name in names)


def why_not_adaptable(model_type: str, layer: str) -> str | None:
    """Why a linear layer can take no LoRA. None if it can."""
    if is_named(layer, ["dt_proj"]):
        return "Mamba reads its weight and never calls it"
    if model_type in _PEFTS_MAMBAS and is_named(layer, ["out_proj"]):
        return "peft loads no adapter with Mamba's out_proj"
    return None


def check_adaptable(model_type: str, target: str) -> None:
    if reason := why_not_adaptable(model_type, target):
        raise SpotfitError(f"train.lora.targets: {target} can take no LoRA, since {reason}.\nRemove it.")


def no_such_target(target: str, choices: Iterable[str]) -> SpotfitError:
    hint = did_you_mean(target, [ALL_LINEAR, *choices])
    return SpotfitError(
        f"train.lora.targets: the model has no layer {target} that a LoRA can adapt.{hint}\n"
        "Set it to auto, or give the endings of the names of linear layers in its text part."
    )
