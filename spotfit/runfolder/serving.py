"""`compute.serving`: a copy of the finished model where a server can load it."""

from pathlib import Path

from spotfit.console import log
from spotfit.recipe.schema import Recipe
from spotfit.runfolder.commits import Commits
from spotfit.runfolder.manifests import Manifest
from spotfit.storage.store import clear_partials
from spotfit.storage.temporary import temporary_folder


def serve(run: Commits, recipe: Recipe, scratch: Path) -> None:
    """Copies the model to compute.serving, under a new name each time: a mount may never notice a replaced file."""
    if not (recipe.compute.serving and (manifest := run.read_manifest("model"))):
        return
    serving, name = Commits(recipe.compute.serving), f"{recipe.name}-step-{manifest.step}"
    served = serving.read_manifest(name)
    if served and _content(served) != _content(manifest):  # a changed script can end at the same step
        name = f"{name}-{manifest.digest[:8]}"
    if serving.quick_fault(name):
        if serving.path:
            clear_partials(serving.path / name)
        with temporary_folder(scratch) as copy:
            manifest, folder = run.fetch("model", copy, copy=True)
            files = {file: folder / file for file in manifest.files}
            serving.commit(name, files, manifest.step, {}, lambda: None, layout=manifest.layout)
    log.info("The model is also in %s/%s.", serving.location, name)


def _content(manifest: Manifest) -> object:
    return manifest.files, manifest.layout.links if manifest.layout else {}
