"""The task of training a diffusion model on captioned pictures. The model decides the family."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from spotfit.errors import SpotfitError
from spotfit.inputs.weight_files import safetensors_header
from spotfit.recipe.schema import Recipe
from spotfit.specs.cost_model import Shape
from spotfit.specs.data_specs import PictureFiles
from spotfit.specs.diffusers_pipelines import DiffusersPipelines, official_model
from spotfit.specs.families.family_registry import all_families, family_of
from spotfit.specs.families.model_remarks import remarks_on
from spotfit.specs.families.pipeline_costs import DiffusionHostCosts
from spotfit.specs.lora_lookup import is_lora_here
from spotfit.specs.model_lookup import find_model, is_on_hub, original_of, unknown_offline
from spotfit.specs.model_sources import ModelFormat, ModelSource
from spotfit.specs.setting_scopes import Ignored, Scope, changed_keys, ignored_for_pictures
from spotfit.specs.source_accounts import Told
from spotfit.specs.task_spec import TaskSpec

TINY_RESOLUTION = 1024
USUAL_RESOLUTION = 1024
SMALLER_BASE = {None: "fp8, or nf4", "fp8": "nf4"}


class TextToImage(TaskSpec):
    """`task: text-to-image`, for every family in the registry."""

    data = PictureFiles("train.data.pictures.picture_kind:Pictures")
    models: ModelFormat = DiffusersPipelines()
    trainer = "train.diffusion.diffusion_task:DiffusionTask"
    fetcher = "train.diffusion.pipeline_folder:fetch_pipeline"
    tokenizer = "train.diffusion.caption_tokenizers:FamilyTokenizers"
    scopes = (Scope.LOOP, Scope.PICTURES, Scope.DIFFUSION, Scope.PREVIEWS)
    can_shard = True
    can_quantize = True
    can_quantize_to_fp8 = True
    takes_initial_lora = True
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

    def ignored_keys(self, recipe: Recipe) -> Iterator[Ignored]:
        yield from super().ignored_keys(recipe)
        yield from ignored_for_pictures(recipe)
        if recipe.data.crop == "random" and recipe.data.tags.vary:
            yield Ignored(("data.cache",), "random crops and varied tags turn both caches off")
        if not (recipe.model.endswith(".safetensors") or os.path.isfile(recipe.model)):
            yield Ignored(("base", "sd3.base"), "model is not a single file")
        yield from _keys_of_other_families(recipe)

    def idle_settings(self, recipe: Recipe) -> list[str]:
        sentences, data = super().idle_settings(recipe), recipe.data
        if (data.trigger or "").lower() == "false":
            sentences.append(
                f"data.trigger puts the word `{data.trigger}` into every caption. To have no trigger, remove the key. "
                "For regularisation pictures, give their source `trigger: false`."
            )
        width, height = recipe.preview_size
        if recipe.preview.steps and width * height > 2 * max(data.resolution, USUAL_RESOLUTION) ** 2:
            sentences.append(
                f"preview.size is {width}×{height}, over twice the pixels that are trained, and the plan does not "
                "count its memory or time. If the previews do not fit, the run stops at its start. Lower it to be safe."
            )
        return sentences

    def shape(self, recipe: Recipe, offline: bool = False) -> Shape:
        model = self.planned_model(recipe, offline)
        shape = family_of(model).shape(recipe, original_of(model))
        if model.kind != "file":
            return shape
        tensors = safetensors_header(Path(model.location)).values()
        return replace(
            shape, is_converted=True, is_widened=any("F8" in each.get("dtype", "") for each in tensors if each)
        )

    def planned_model(self, recipe: Recipe, offline: bool = False) -> ModelSource:
        """The recipe's model. An official one, or a single file of one, is found with no network and no login."""
        if official := official_model(recipe.model):
            return official
        if os.path.isfile(recipe.model) and not is_lora_here(recipe.model):
            family, base = self.models.in_single_file(Path(recipe.model))
            if official := official_model(recipe.base_model or base):
                self.models.check(recipe, model := ModelSource("file", recipe.model, base=official, family=family))
                return model
        if offline and is_on_hub(recipe.model, self.models):
            raise unknown_offline(recipe.model)
        return find_model(recipe)

    def told_of_model(self, recipe: Recipe, model: ModelSource) -> Told:
        return remarks_on(recipe, model)

    def plan_notes(self, recipe: Recipe, offline: bool) -> list[str]:
        told = remarks_on(recipe, self.planned_model(recipe, offline))
        return [*told.warnings, *told.sources]

    def sample_settings(self, recipe: Recipe) -> tuple[object, ...]:
        own = (setting for family in all_families().values() for setting in family.sample_settings(recipe))
        return (recipe.data.resolution, *own)

    def memory_savings(self, recipe: Recipe, model: ModelSource) -> list[str]:
        savings, resolution = family_of(model).memory_savings(recipe), recipe.data.resolution
        if recipe.train.method == "lora" and (smaller := SMALLER_BASE.get(recipe.train.lora.quantize)):
            savings.append(f"train.lora.quantize: {smaller}")
        if resolution > 256:
            savings.append(f"data.resolution: {resolution * 3 // 4 // 16 * 16}")
        return savings

    def half_size(self, tokens: float) -> str:
        return "half the pixels"


def _keys_of_other_families(recipe: Recipe) -> Iterator[Ignored]:
    changed = set(changed_keys(recipe))
    for owner in all_families().values():
        if changed & set(owner.own_keys):
            with suppress(SpotfitError):  # a model that cannot be found is refused elsewhere
                family = family_of(official_model(recipe.model) or find_model(recipe))
                if not isinstance(family, type(owner)):
                    yield Ignored(owner.own_keys, f"the model is {family.title}")
