"""`--sweep key=a,b`: a named run for each combination of values."""

import math
import re
from collections.abc import Sequence
from itertools import product

from spotfit.errors import SpotfitError
from spotfit.recipe.loader import load_recipe
from spotfit.recipe.schema import Recipe

MOST_RUNS = 32
_SHARED = ("name", "image.", "compute.target", "train.compile", "script.requirements")


def swept_recipes(named: str | None, overrides: Sequence[str], sweeps: Sequence[str]) -> list[Recipe]:
    axes = []
    for sweep in sweeps:
        key, _, values = (part.strip() for part in sweep.partition("="))
        if not key or not all(listed := [value.strip() for value in values.split(",")]):
            raise SpotfitError(f"--sweep {sweep}: this is not key=a,b.\nWrite it as in --sweep train.lr=1e-4,3e-4.")
        if key.startswith(_SHARED):
            raise SpotfitError(
                f"--sweep {key}: the runs of a sweep share one image and target.\nStart them one by one."
            )
        axes.append([(key, value) for value in listed])
    if (count := math.prod(map(len, axes))) > MOST_RUNS:
        raise SpotfitError(f"--sweep makes {count:,} runs, more than {MOST_RUNS}.\nGive fewer values.")
    stem, recipes = load_recipe(named, overrides).name, {}
    for settings in product(*axes):
        name = re.sub(
            r"[^\w.+-]+", "-", "-".join([stem, *(f"{key.rpartition('.')[2]}-{value}" for key, value in settings)])
        )
        if name in recipes:
            raise SpotfitError(f"--sweep gives two runs the name {name}.\nGive each value once.")
        recipes[name] = load_recipe(named, [*overrides, *(f"{key}={value}" for key, value in settings), f"name={name}"])
    return list(recipes.values())
