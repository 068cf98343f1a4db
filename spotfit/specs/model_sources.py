"""What a recipe's `model` can name, and what a task must say of the models that it takes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from spotfit.errors import SpotfitError
from spotfit.recipe.schema import Recipe


@dataclass(frozen=True)
class ModelSource:
    """A model that has been found and checked, but not downloaded."""

    kind: Literal["tiny", "hub", "folder", "file", "run", "adapter", "own"]
    """`run` is an earlier run's whole model, and `adapter` a LoRA over `base`. An `own` one is left to its task."""
    location: str
    revision: str | None = None
    base: "ModelSource | None" = None
    family: str | None = None
    """For a task that has several: the model's name in its registry."""
    snapshot: str | None = None
    """Of a `run`: the folder whose trained weights are meant, if not the finished model's."""


class ModelFormat(ABC):
    """The way in which a library lays a model out in files, and which of those models a task takes."""

    index: str
    """The JSON file that shows a folder or a Hub repository to be such a model."""
    noun: str
    """What such a model is called, as in `diffusers pipeline`."""
    weights: str
    """A glob for `weights_in`."""

    @property
    @abstractmethod
    def advice(self) -> str:
        """A sentence for a user who has named another model."""

    @abstractmethod
    def family_in(self, model: str, index: dict[str, Any]) -> str | None:
        """Refuses a model that the task cannot train. A missing key in `index` counts as damage."""

    @abstractmethod
    def files_used(self, recipe: Recipe, model: ModelSource, names: list[str]) -> list[str]:
        """Those of a model's files that a run reads."""

    def weights_in(self, folder: Path, family: str | None) -> list[Path]:
        """The files of weights that tell one local model from another."""
        return sorted(folder.glob(self.weights))

    def tiny_names(self) -> list[str]:
        return ["tiny"]

    def tiny(self, model: str) -> ModelSource | None:
        """The small model of that name that the trainer builds itself, if there is one."""
        return ModelSource("tiny", model) if model == "tiny" else None

    def in_single_file(self, path: Path) -> tuple[str, str]:
        """The family of a model in one file, and the Hub model that supplies what the file lacks."""
        raise self.wrong_kind(str(path))

    def check(self, recipe: Recipe, model: ModelSource) -> None:
        """Refuses a model that has been found, if more than its index shows that it cannot be trained."""
        return

    def check_first_start(self, recipe: Recipe, model: ModelSource) -> None:
        """Like `check`, but not for a run that resumes, which may have begun under an earlier release's rules."""
        return

    def check_listing(self, model: str, listed: dict[str, Any]) -> None:
        """Refuses a model by the config that the Hub lists, which it does even for one that is gated."""
        return

    def find_export(self, model: str) -> ModelSource | None:
        """A snapshot or an export that is only a part of a model, with what completes it."""
        return None

    def wrong_kind(self, model: str, what: str | None = None) -> SpotfitError:
        known_as = f" ({what})" if what else ""
        return SpotfitError(f"model: {model} has no {self.index}, so it is no {self.noun}{known_as}.\n{self.advice}")
