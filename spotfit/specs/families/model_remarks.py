"""What a user is told of a diffusion model before training it."""

from spotfit.recipe.schema import Recipe
from spotfit.specs.families.family_registry import family_of
from spotfit.specs.model_lookup import original_of
from spotfit.specs.model_sources import ModelSource
from spotfit.specs.source_accounts import Told


def remarks_on(recipe: Recipe, model: ModelSource) -> Told:
    whole, family = original_of(model), family_of(model)
    if model.kind == "tiny":
        return Told([], [])
    notes = [f"No real weights of {family.title} have been trained with Spotfit yet, so try a short run first."]
    if model.kind == "file" and not recipe.base_model:
        notes.append(f"{whole.location} supplies the configs and parts that the file lacks. `base` names another.")
    warnings = []
    if distilled := next(
        (each for each in (model, whole) if each.kind != "adapter" and family.is_distilled(each)), None
    ):
        official = family.official_models.get(whole.location)
        better = (official and official.distilled_from) or "the model that it was distilled from"
        warnings.append(
            f"model: {distilled.location} seems to be distilled to draw in a few steps, which training wears away. "
            f"Train on {better}."
        )
    if family.needs_bf16 and recipe.train.precision == "fp16":
        warnings.append(
            f"train.precision is fp16, in which {family.title} is reported to learn nothing. Set it to bf16."
        )
    return Told(notes, warnings)
