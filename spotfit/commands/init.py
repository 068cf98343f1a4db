"""`init`: a recipe to edit, and a GitHub workflow that starts it."""

import json
import shlex
from pathlib import Path

from spotfit.backends.backend_registry import BACKENDS
from spotfit.console import log
from spotfit.errors import SpotfitError, did_you_mean
from spotfit.paths import BUNDLE
from spotfit.recipe.loader import DEFAULT_RECIPE, load_recipe, shipped_recipes
from spotfit.specs.task_spec import spec_of
from spotfit.storage.raw_names import require_utf8

WORKFLOW = Path(".github/workflows/train.yml")
TEMPLATES = BUNDLE / "infra/github"  # train.yml, and the login steps of each backend that has some


def write_recipe(name: str, out: str) -> None:
    """Copies a shipped recipe to `out`, with its example script if it has one."""
    shipped, path = shipped_recipes(), Path(out).expanduser()
    if not (template := shipped.get(Path(name).stem)):
        raise SpotfitError(
            f"--recipe: no shipped recipe is called {name}.{did_you_mean(name, shipped)}\n"
            f"Choose {', '.join(shipped)}. To name the file that is written, use --out."
        )
    _write_new(path, template.read_text(), "Name another file with --out, or remove it.")
    flag = "" if path == Path(DEFAULT_RECIPE) else f" --recipe {shlex.quote(str(path))}"
    if example := next(template.with_suffix("").glob("*.py"), None):
        script = path.with_name(example.name)
        if not script.exists():  # the user's own may be there already
            script.write_text(example.read_text())
        log.info("Wrote %s, which runs %s. Start it with: spotfit train%s", path, script, flag)
    else:
        log.info("Wrote %s. Set data.source in it, then see what training will get: spotfit inspect%s", path, flag)
        recipe = load_recipe(template)
        for note in spec_of(recipe).plan_notes(recipe, offline=True):
            log.info("%s", note)


def write_workflow(recipe_name: str, out: str, on: str | None) -> None:
    """Writes a GitHub workflow that starts the recipe at `out`, and first that recipe if it is not there."""
    if Path(out).is_absolute() or "${{" in out:
        raise SpotfitError(f"--out is {out}.\nName the recipe by its plain path in the repository.")
    require_utf8(out, "a workflow", "Name the recipe otherwise, with --out.")
    clouds = [name for name in BACKENDS if (TEMPLATES / f"{name}.yml").exists()]
    if on and on not in clouds:
        choices = f"{', '.join(clouds[:-1])} or {clouds[-1]}"
        raise SpotfitError(f"--on is {on}, but the workflow starts a run in a cloud.\nUse {choices}.")
    if not Path(out).exists():
        write_recipe(recipe_name, out)
    recipes_target = load_recipe(out).compute.target
    cloud = on or (recipes_target if recipes_target in clouds else clouds[0])
    workflow = (
        (TEMPLATES / "train.yml")
        .read_text()
        .replace("__LOGIN__\n", (TEMPLATES / f"{cloud}.yml").read_text())
        .replace("__CLOUD__", cloud)
        .replace("__RECIPE__", json.dumps(out))
    )
    WORKFLOW.parent.mkdir(parents=True, exist_ok=True)
    _write_new(WORKFLOW, workflow, "Remove it, to have it written again.")
    log.info("Wrote %s, for %s. docs/%s.md says how to set up its login.", WORKFLOW, cloud, cloud)


def _write_new(path: Path, text: str, fix: str) -> None:
    """Writes a file that must not exist yet."""
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise SpotfitError(f"{path} already exists.\n{fix}") from None
