"""`--sweep key=a,b`: a named run for each combination of values."""

import math
import re
from collections.abc import Sequence
from itertools import product

from spotfit.errors import SpotfitError
from spotfit.masking import masked
from spotfit.recipe.loader import load_recipe
from spotfit.recipe.schema import Recipe

MOST_RUNS = 32
_COMMA_OUTSIDE_LISTS = re.compile(r",(?![^\[\]]*\])")
_SHARED = ("name", "image.", "compute.target", "train.compile", "script.requirements")


def swept_recipes(named: str | None, overrides: Sequence[str], sweeps: Sequence[str]) -> list[Recipe]:
    """A recipe for each combination of the sweeps' values, named as in `NAME-lr-1e-4`."""
    axes = [_axis(sweep) for sweep in sweeps]
    if (count := math.prod(map(len, axes))) > MOST_RUNS:
        raise SpotfitError(f"--sweep makes {count:,} runs, more than {MOST_RUNS}.\nGive fewer values.")
    stem = load_recipe(named, overrides).name
    recipes = {}
    for settings in product(*axes):
        suffixes = (f"{key.rpartition('.')[2]}-{_in_a_name(value)}" for key, value in settings)
        name = re.sub(r"[^\w.+-]+", "-", "-".join([stem, *suffixes]))
        if name in recipes:
            raise SpotfitError(f"--sweep gives two runs the name {name}.\nGive each value once.")
        recipes[name] = load_recipe(named, [*overrides, *(f"{key}={value}" for key, value in settings), f"name={name}"])
    return list(recipes.values())


def _in_a_name(value: str) -> str:
    return masked(value.strip("[]") if "," in value else value)


def _axis(sweep: str) -> list[tuple[str, str]]:
    """The key of `key=a,b` with each of its values. A list in brackets is one value."""
    key, _, listed = (part.strip() for part in sweep.partition("="))
    values = [value.strip() for value in _COMMA_OUTSIDE_LISTS.split(listed)]
    if not key or not all(values):
        raise SpotfitError(f"--sweep {sweep}: this is not key=a,b.\nWrite it as in --sweep train.lr=1e-4,3e-4.")
    if key.startswith(_SHARED):
        raise SpotfitError(f"--sweep {key}: the runs of a sweep share one image and target.\nStart them one by one.")
    return [(key, value) for value in values]
