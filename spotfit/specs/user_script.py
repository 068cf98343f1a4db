"""The task of running the user's own training script."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from spotfit.errors import SpotfitError
from spotfit.masking import has_mask
from spotfit.recipe.schema import NO_MODEL, Recipe
from spotfit.specs.data_specs import AnyFiles
from spotfit.specs.script_files import digest_with, extra_requirements, script_digest, script_files
from spotfit.specs.setting_scopes import Scope
from spotfit.specs.task_spec import TaskSpec


class UserScript(TaskSpec):
    """`task: script`."""

    data = AnyFiles()
    workers = "train.launch.script.group:ScriptGroup"
    scopes = (Scope.SCRIPTS,)
    methods = ("full", "lora", "head")  # it reads none of them
    rerun_advice = "To run it again, change the script or script.args, or choose another `name`."

    def with_defaults(self, settings: dict[str, Any]) -> dict[str, Any]:
        """A script may find its own model and data."""
        data = settings.get("data", {})
        return {"model": NO_MODEL, **settings, "data": {"source": [], **data} if isinstance(data, dict) else data}

    def with_absolute_paths(self, settings: dict[str, Any], absolute: Callable[[str], str]) -> dict[str, Any]:
        script = settings["script"]
        requirements = [absolute(each) if each.endswith(".txt") else each for each in script["requirements"]]
        return settings | {"script": script | {"file": absolute(script["file"]), "requirements": requirements}}

    def conflicts(self, recipe: Recipe) -> Iterator[str]:
        yield from super().conflicts(recipe)
        if recipe.script.requirements and recipe.image.name:
            yield "script.requirements go into an image that is built here. Remove image.name."

    def program_files(self, recipe: Recipe) -> dict[str, Path]:
        if hidden := next(filter(has_mask, recipe.script.args), None):
            raise SpotfitError(
                f"script.args has {hidden}, since a stored recipe holds no secrets.\n"
                "Use your own recipe, or give the arguments with --set script.args=..."
            )
        return script_files(recipe.script)

    def program_digest(self, recipe: Recipe) -> str:
        return script_digest(recipe.script)

    def made_by_program(self, digest: str | None, stored: Recipe, recipe: Recipe) -> bool:
        # Earlier releases stored and hashed the arguments with their secrets.
        return digest in (script_digest(recipe.script), digest_with(recipe.script, stored.script.args))

    def requirements(self, recipe: Recipe) -> list[str]:
        return extra_requirements(recipe.script)
