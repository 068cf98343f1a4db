"""A run whose project was moved or copied: its stored paths, as they are in the new place."""

from pathlib import PurePosixPath
from typing import Any

from spotfit.recipe.changes import altering_changes
from spotfit.recipe.schema import Recipe
from spotfit.runfolder.records import Frozen


def followed_to(recipe: Recipe, stored: Recipe, frozen: Frozen) -> tuple[Recipe, Frozen]:
    """The stored recipe and frozen files, with their paths moved to where `recipe` now has the project.

    Each folder above the output is tried as the one that moved. If none explains the differences, nothing is changed.
    The data's content is checked later, as at every resume.
    """
    old, new = PurePosixPath(stored.output), PurePosixPath(recipe.output)
    if (
        old == new
        or not (old.is_absolute() and new.is_absolute())
        or not altering_changes(stored, recipe, frozen.free_keys)
    ):
        return stored, frozen
    for before, after in zip((old, *old.parents), (new, *new.parents), strict=False):
        moved = Recipe.model_validate(_replaced(stored.model_dump(mode="json"), before, after))
        if not altering_changes(moved, recipe, frozen.free_keys):
            files = _replaced(frozen.model_dump(include={"shards", "metadata", "tables"}), before, after)
            return moved, Frozen.model_validate(frozen.model_dump() | files)
    return stored, frozen


def _replaced(value: Any, before: PurePosixPath, after: PurePosixPath) -> Any:
    """The value, with every path in it that lies under `before` moved under `after`."""
    if isinstance(value, dict):
        return {key: _replaced(each, before, after) for key, each in value.items()}
    if isinstance(value, list):
        return [_replaced(each, before, after) for each in value]
    if isinstance(value, str) and PurePosixPath(value).is_relative_to(before):
        return str(after / PurePosixPath(value).relative_to(before))
    return value
