"""The task of training a diffusion model on captioned pictures. The model decides the family."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from spotfit.errors import SpotfitError
from spotfit.inputs.pipeline_files import INDEX, chosen_files
from spotfit.inputs.weight_files import safetensors_header
from spotfit.recipe.schema import BASE_MODEL_KEY, Recipe
from spotfit.specs.cost_model import Shape
from spotfit.specs.data_specs import PictureFiles
from spotfit.specs.families.family_registry import all_families, family_of
from spotfit.specs.host_costs import DiffusionHostCosts
from spotfit.specs.model_lookup import find_model, is_on_hub, original_of, unknown_offline
from spotfit.specs.model_sources import ModelFormat, ModelSource
from spotfit.specs.setting_scopes import Ignored, Scope, ignored_for_pictures
from spotfit.specs.task_spec import TaskSpec

TINY_RESOLUTION = 1024
# For the message about a single file that no family claims: a part of a tensor's name, and what it shows.
_OTHER_MODELS = {
    "double_blocks.": "FLUX",
    "conditioner.embedders.": "Stable Diffusion XL",
    "label_emb.": "Stable Diffusion XL",
    "input_blocks.": "Stable Diffusion 1 or 2",
}


class DiffusersPipelines(ModelFormat):
    """diffusers' folders and single files, of any family in the registry."""

    index = INDEX
    noun = "diffusers pipeline"

    def weights_in(self, folder: Path, family: str | None) -> list[Path]:
        return sorted(folder.glob(f"{all_families()[str(family)].denoiser}/*.safetensors"))

    @property
    def advice(self) -> str:
        families = list(all_families().values())
        titles, example = ", ".join(each.title for each in families), next(iter(families[0].official_models))
        return f"`task: sd3` trains {titles}, such as {example}."

    def family_in(self, model: str, index: dict[str, Any]) -> str:
        class_name = str(index["_class_name"])
        for name, family in all_families().items():
            if family.claims_pipeline(class_name):
                return name
        raise self._not_trained(model, f"a {class_name}")

    def files_used(self, recipe: Recipe, model: ModelSource, names: list[str]) -> list[str]:
        return chosen_files(names, family_of(model).parts_used(recipe))

    def tiny(self, model: str) -> ModelSource | None:
        named = (name for name, family in all_families().items() if family.tiny_name == model)
        return next((ModelSource("tiny", model, family=name) for name in named), None)

    def in_single_file(self, path: Path) -> tuple[str, str]:
        header = safetensors_header(path)
        if any("lora_" in key for key in header):
            raise self._not_trained(str(path), "a LoRA")
        for name, family in all_families().items():
            if base := family.base_of_single_file(header):
                return name, base
        others = (title for part, title in _OTHER_MODELS.items() if any(part in key for key in header))
        raise self._not_trained(str(path), next(others, "not a known diffusion model"))

    def _not_trained(self, model: str, what: str) -> SpotfitError:
        return SpotfitError(f"model: {model} is {what}, which Spotfit does not train.\n{self.advice}")


def official_model(recipe: Recipe) -> ModelSource | None:
    """The recipe's model, if its family is known from its name alone. That takes no network and no login."""
    repository = recipe.model.partition("@")[0]
    named = (name for name, family in all_families().items() if repository in family.official_models)
    return next((ModelSource("hub", repository, family=name) for name in named), None)


class TextToImage(TaskSpec):
    """`task: sd3`, for every family in the registry."""

    data = PictureFiles("train.data.pictures.picture_kind:Pictures")
    models: ModelFormat = DiffusersPipelines()
    trainer = "train.diffusion.diffusion_task:DiffusionTask"
    fetcher = "train.diffusion.pipeline_folder:fetch_pipeline"
    tokenizer = "train.diffusion.caption_tokenizers:FamilyTokenizers"
    scopes = (Scope.LOOP, Scope.PICTURES, Scope.DIFFUSION, Scope.PREVIEWS)
    can_shard = True
    can_quantize = True
    has_frozen_encoders = True
    host_costs = DiffusionHostCosts()
    validation_samples = 64
    fewest_useful_steps = 100
    loader_work = "decoding"
    lighter_data_advice = "Smaller pictures help too: `pack --max-side`."

    def conflicts(self, recipe: Recipe) -> Iterator[str]:
        yield from super().conflicts(recipe)
        if self.models.tiny(recipe.model) and recipe.data.resolution > TINY_RESOLUTION:
            yield f"data.resolution is above {TINY_RESOLUTION}, the most that the tiny model takes. Lower it."
        if recipe.data.holdout:
            yield "data.holdout is for text. Name held-out pictures in data.validation."

    def ignored_keys(self, recipe: Recipe) -> Iterator[Ignored]:
        yield from super().ignored_keys(recipe)
        yield from ignored_for_pictures(recipe)
        if recipe.data.crop == "random" and recipe.data.tags.vary:
            yield Ignored(("data.cache",), "random crops and varied tags turn both caches off")
        if not (recipe.model.endswith(".safetensors") or os.path.isfile(recipe.model)):
            yield Ignored((".".join(BASE_MODEL_KEY),), "model is not a single file")

    def shape(self, recipe: Recipe, offline: bool = False) -> Shape:
        if not (model := official_model(recipe)):
            if offline and is_on_hub(recipe.model, self.models):
                raise unknown_offline(recipe.model)
            model = original_of(find_model(recipe))
        return family_of(model).shape(recipe, model)

    def sample_settings(self, recipe: Recipe) -> tuple[object, ...]:
        own = (setting for family in all_families().values() for setting in family.sample_settings(recipe))
        return (recipe.data.resolution, *own)

    def memory_savings(self, recipe: Recipe, model: ModelSource) -> list[str]:
        savings, resolution = family_of(model).memory_savings(recipe), recipe.data.resolution
        if resolution > 256:
            savings.append(f"data.resolution: {resolution * 3 // 4 // 16 * 16}")
        return savings

    def half_size(self, tokens: float) -> str:
        return "half the pixels"
