"""The run that a command means."""

import os
from collections.abc import Sequence

from spotfit.errors import SpotfitError, did_you_mean
from spotfit.recipe import load_recipe
from spotfit.runfolder.folder import RunFolder
from spotfit.storage.locations import scheme_of


def find_run(name: str | None, recipe: str | None, overrides: Sequence[str]) -> RunFolder:
    """`name` is a run's folder or address, or its name under the recipe's `output`."""
    if name and (scheme_of(name) or "/" in name):
        location = name.rstrip("/") if scheme_of(name) else os.path.abspath(os.path.expanduser(name))
    else:
        loaded = load_recipe(recipe, overrides)
        location = f"{loaded.output.rstrip('/')}/{name or loaded.name}"
    if not (run := RunFolder(location)).read_recipe():
        parent, _, last = location.rpartition("/")
        hint = did_you_mean(last, set(os.listdir(parent)) - {last}) if os.path.isdir(parent) else ""
        raise SpotfitError(f"There is no run at {location}.{hint}\nName one with --run or --recipe.")
    return run
