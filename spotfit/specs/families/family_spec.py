"""All that Spotfit must know of a family of diffusion models before torch is loaded."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any

from spotfit.recipe.schema import Recipe
from spotfit.specs.cost_model import Shape
from spotfit.specs.model_sources import ModelSource


class FamilySpec(ABC):
    """A family's parts and sizes, and how its models are recognised. `family_registry.py` lists each one."""

    title: str
    """Its name, for users."""
    trainer: str
    """Its `Family` class in the trainer, as `module:class`."""
    pipeline: str
    """diffusers' class for the pipeline that is trained and exported."""
    denoiser: str = "transformer"
    """The part that is trained."""
    parts: tuple[str, ...]
    """Every folder of its pipeline."""
    optional_parts: tuple[str, ...] = ()
    """Parts that a pipeline has all of, or does without."""
    tiny_name: str
    """The value of `model` that means its small pipeline."""
    tiny_builder: str
    """A function that returns that pipeline's folder. With `tokenizers_only`, it builds no weights."""
    single_file_parts: dict[str, str]
    """For each part but the denoiser, the start of its weights' names in a single file."""
    single_file_converter: str
    """A function of a single file, a part, its config and a destination, which writes the part for diffusers."""
    official_models: Collection[str]
    """The Hub ids whose sizes are known without the network. The first is the example in messages."""

    def claims_pipeline(self, class_name: str) -> bool:
        return class_name == self.pipeline

    @abstractmethod
    def base_of_single_file(self, header: dict[str, Any]) -> str | None:
        """The Hub model that a single file with these tensors comes from. None if it is of another family."""

    def parts_used(self, recipe: Recipe) -> list[str]:
        return list(self.parts)

    @abstractmethod
    def caption_limits(self, recipe: Recipe) -> dict[str, tuple[str, int]]:
        """For each text encoder, by its usual name: its tokenizer's folder, and the tokens that it reads."""

    @abstractmethod
    def shape(self, recipe: Recipe, model: ModelSource) -> Shape:
        """The sizes of a whole model, as this recipe uses it."""

    def memory_savings(self, recipe: Recipe) -> list[str]:
        """This family's own settings that would take less memory, as a user would write them."""
        return []

    def sample_settings(self, recipe: Recipe) -> tuple[object, ...]:
        """This family's own settings that decide how long one sample takes."""
        return ()
