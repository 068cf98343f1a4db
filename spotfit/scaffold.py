"""`init`: a recipe to edit."""

from pathlib import Path

from spotfit.console import log
from spotfit.errors import SpotfitError, did_you_mean
from spotfit.recipe.loading import DEFAULT_RECIPE, shipped_recipes


def write_recipe(name: str, out: str) -> None:
    shipped, path = shipped_recipes(), Path(out).expanduser()
    if not (template := shipped.get(Path(name).stem)):
        raise SpotfitError(
            f"--recipe: no shipped recipe is called {name}.{did_you_mean(name, shipped)}\n"
            f"Choose {', '.join(shipped)}. To name the file that is written, use --out."
        )
    try:
        with path.open("xb") as file:
            file.write(template.read_bytes())
    except FileExistsError:
        raise SpotfitError(f"{path} already exists.\nName another file with --out, or remove it.") from None
    flag = f" --recipe {path}" * (path != Path(DEFAULT_RECIPE))
    log.info("Wrote %s. Set data.source in it, then see what training will get: invoke inspect%s", path, flag)
