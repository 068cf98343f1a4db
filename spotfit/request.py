"""What a command line asks for, checked before any slow work."""

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from spotfit.console import log
from spotfit.errors import SpotfitError, did_you_mean
from spotfit.image.engine import EngineDown, connect
from spotfit.inputs.models import find_model
from spotfit.inputs.shards import find_table, list_shards
from spotfit.recipe import Recipe, load_recipe
from spotfit.recipe.schema import TARGETS
from spotfit.runfolder.folder import RunFolder
from spotfit.storage.locations import MissingLibrary
from spotfit.targets.local import Local
from spotfit.targets.native import Native
from spotfit.targets.target import Target


@dataclass(frozen=True)
class Request:
    recipe: Recipe
    target: Target


def checked_request(
    tasks: Collection[str], recipe_name: str | None, overrides: Sequence[str], on: str | None
) -> Request:
    recipe = load_recipe(recipe_name, overrides)
    target = choose_target(recipe, on, tasks)
    target.check()
    if not target.starts_at_once:  # otherwise the launcher makes these same checks just as soon
        if "train" in tasks or "inspect" in tasks:
            check_data(recipe)
        if "train" in tasks:
            check_run_and_model(recipe)
    return Request(recipe, target)


def choose_target(recipe: Recipe, on: str | None, tasks: Collection[str]) -> Target:
    name = (on or recipe.compute.target or "").strip()
    if name.lower() == "native":
        return Native(recipe, tasks)
    if name.lower() == "local":
        return Local(recipe, tasks, connect())
    if name:
        where = "--on" if on else "compute.target"
        if name.lower() in TARGETS or name.startswith("ssh://"):
            raise SpotfitError(f"{where} is {name}, which this version cannot train on.\nUse native or local.")
        raise SpotfitError(f"{where} is {name}, which is no target.{did_you_mean(name, TARGETS)}\nUse native or local.")
    try:
        return Local(recipe, tasks, connect())
    except EngineDown as error:
        if set(tasks) <= {"build", "push"}:  # the image is all that was asked for
            raise
        log.info("No target is named and %s, so this runs on the native target, without Docker.", error.cause)
        return Native(recipe, tasks)


def check_data(recipe: Recipe) -> None:
    # The trainer's environment has every store's library, and checks again.
    with contextlib.suppress(MissingLibrary):
        revisions: dict[str, str] = {}
        list_shards(recipe.data.source, revisions)
        list_shards(recipe.data.validation, revisions, "data.validation")
        find_table(recipe.data.metadata, revisions)


def check_run_and_model(recipe: Recipe) -> None:
    stored = None
    with contextlib.suppress(MissingLibrary):
        stored = RunFolder(recipe.run_location).continued_by(recipe)
    with contextlib.suppress(MissingLibrary):
        find_model(recipe, stored[1].model_revision if stored else None)
