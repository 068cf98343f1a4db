"""`init`: a recipe to edit, and a GitHub workflow that starts it."""

import json
from pathlib import Path

from spotfit.backends.registry import CLOUDS
from spotfit.console import log
from spotfit.errors import SpotfitError, did_you_mean
from spotfit.paths import BUNDLE
from spotfit.recipe.loader import DEFAULT_RECIPE, load_recipe, shipped_recipes

WORKFLOW = Path(".github/workflows/train.yml")


def write_recipe(name: str, out: str) -> None:
    shipped, path = shipped_recipes(), Path(out).expanduser()
    if not (template := shipped.get(Path(name).stem)):
        raise SpotfitError(
            f"--recipe: no shipped recipe is called {name}.{did_you_mean(name, shipped)}\n"
            f"Choose {', '.join(shipped)}. To name the file that is written, use --out."
        )
    _write_new(path, template.read_text(), "Name another file with --out, or remove it.")
    flag = f" --recipe {path}" * (path != Path(DEFAULT_RECIPE))
    for example in template.with_suffix("").glob("*.py"):
        if not (script := path.with_name(example.name)).exists():  # the user's own may be there already
            script.write_text(example.read_text())
        log.info("Wrote %s, which runs %s. Start it with: spotfit train%s", path, script, flag)
        return
    log.info("Wrote %s. Set data.source in it, then see what training will get: spotfit inspect%s", path, flag)


def write_workflow(recipe_name: str, out: str, on: str | None) -> None:
    """For the recipe at `out`, which is written first if it is not there."""
    if Path(out).is_absolute() or "${{" in out:
        raise SpotfitError(f"--out is {out}.\nName the recipe by its plain path in the repository.")
    if on and on not in CLOUDS:
        raise SpotfitError(f"--on is {on}, but the workflow starts a run in a cloud.\nUse azure, gcp or aws.")
    if not Path(out).exists():
        write_recipe(recipe_name, out)
    cloud = next(name for name in (on, load_recipe(out).compute.target, CLOUDS[0]) if name in CLOUDS)
    template, login = ((BUNDLE / f"infra/github/{name}.yml").read_text() for name in ("train", cloud))
    workflow = (
        template.replace("__LOGIN__\n", login).replace("__CLOUD__", str(cloud)).replace("__RECIPE__", json.dumps(out))
    )
    WORKFLOW.parent.mkdir(parents=True, exist_ok=True)
    _write_new(WORKFLOW, workflow, "Remove it, to have it written again.")
    log.info("Wrote %s, for %s. docs/%s.md says how to set up its login.", WORKFLOW, cloud, cloud)


def _write_new(path: Path, text: str, fix: str) -> None:
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise SpotfitError(f"{path} already exists.\n{fix}") from None
