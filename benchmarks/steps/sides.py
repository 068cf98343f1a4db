"""The two sides of a comparison. Each is imported only in the process that measures it."""

from abc import ABC, abstractmethod
from pathlib import Path
from pkgutil import resolve_name

from spotfit.gpus import Gpu
from spotfit.recipe import Recipe

OWN = "Spotfit"
SIDES = {
    OWN: "benchmarks.steps.own_side:OwnSide",
    "diffusers": "benchmarks.steps.diffusers_step:DiffusersSide",
    "transformers": "benchmarks.steps.transformers_step:TransformersSide",
}


class Side(ABC):
    """A model and its optimizer, which train on the same made-up batch again and again."""

    trained_parameters: int

    @abstractmethod
    def __init__(self, recipe: Recipe, gpus: list[Gpu], folder: Path) -> None:
        """Loads the recipe's model onto the one GPU in `gpus`, or the CPU. `folder` is for its files."""

    @abstractmethod
    def step(self) -> float | None:
        """Takes one optimizer step, and returns its loss. Only the first step encodes pictures and captions."""


def peer_of(recipe: Recipe) -> str:
    return "transformers" if recipe.reads_text else "diffusers"


def side_named(name: str) -> type[Side]:
    return resolve_name(SIDES[name])
