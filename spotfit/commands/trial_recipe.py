"""The recipe of `tune`'s trials. They are a run of their own, so every target carries them out as any other."""

import time

from spotfit.errors import SpotfitError
from spotfit.recipe.schema import Recipe
from spotfit.specs.task_spec import spec_of

BOOT_HOURS = 0.75  # what a rented machine is allowed beyond the trials


def trial_recipe(recipe: Recipe, minutes: float) -> Recipe:
    """The recipe under a new name, set to time trials for this long in place of training."""
    if spec_of(recipe).has_own_loop or recipe.compute.nodes > 1:
        raise SpotfitError("`tune` times Spotfit's own loop on one machine.\nSet compute.nodes to 1, and another task.")
    settings = recipe.model_dump()
    settings["name"] = f"{recipe.name[:70]}-tune-{time.time_ns() // 10**6:x}"
    settings["train"]["trial_minutes"] = minutes
    settings["compute"]["max_hours"] = min(recipe.compute.max_hours, minutes / 60 + BOOT_HOURS)
    return Recipe.model_validate(settings)
