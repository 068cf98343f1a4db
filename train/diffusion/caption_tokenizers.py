"""The tokenizers of a family's text encoders, with which `inspect` measures captions. No weights are fetched."""

from functools import cached_property
from pathlib import Path
from typing import Any

from spotfit.recipe.schema import Recipe
from spotfit.specs.diffusers_pipelines import official_model
from spotfit.specs.families.family_registry import family_of
from spotfit.specs.model_lookup import find_model
from spotfit.storage.temporary import temporary_folder
from train.diffusion.pipeline_folder import assemble


class FamilyTokenizers:
    """The limits and the tokenizers of the recipe's model, by the encoders' names."""

    def __init__(self, recipe: Recipe, scratch: Path) -> None:
        self.recipe, self.scratch = recipe, scratch

    @cached_property
    def encoders(self) -> dict[str, tuple[str, int]]:
        """Each encoder's tokenizer folder and limit."""
        return family_of(official_model(self.recipe.model) or find_model(self.recipe)).caption_limits(self.recipe)

    def limits(self) -> dict[str, int]:
        return {encoder: limit for encoder, (_, limit) in self.encoders.items()}

    def load(self) -> dict[str, Any]:
        from transformers import AutoTokenizer

        parts = {encoder: part for encoder, (part, _) in self.encoders.items()}
        with temporary_folder(self.scratch) as temporary:
            folder = temporary / "model"
            assemble(find_model(self.recipe), list(parts.values()), folder, self.scratch)
            return {
                encoder: AutoTokenizer.from_pretrained(folder / part)
                for encoder, part in parts.items()
                if (folder / part).exists()
            }
