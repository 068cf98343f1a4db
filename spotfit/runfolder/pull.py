"""`pull`: a copy of a run's results on this machine."""

from pathlib import Path

from spotfit.console import log
from spotfit.errors import SpotfitError
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.manifests import MANIFEST
from spotfit.runfolder.records import COMPILED, FIRST_CLAIM
from spotfit.storage.store import Folder

# These are fetched by their manifests, or not at all.
_NOT_COPIED = ("checkpoints", "snapshots", "base", "model", "index", COMPILED, ".lock")


def pull_run(run: RunFolder, folder: Path, *, everything: bool) -> Path:
    """Copies a run's logs, previews and model to the folder. `everything` adds its checkpoints and snapshots."""
    if run.path and run.path.resolve() == folder.resolve():
        return folder
    here = Folder(str(folder))
    names = run.store.names()
    if here.names() and here.read(FIRST_CLAIM) != run.store.read(FIRST_CLAIM):
        raise SpotfitError(f"{folder} already holds another run, or other files.\nName another folder with --out.")
    committed = [name.removesuffix(f"/{MANIFEST}") for name in names if name.endswith(f"/{MANIFEST}")]
    for name in sorted(names, key=lambda name: name != FIRST_CLAIM):  # the claim first, so that a cut pull can go on
        if name.partition("/")[0] not in _NOT_COPIED and ".." not in name.split("/"):
            run.store.download(name, folder / name)
    for name in committed:
        if everything or name == "model":
            manifest, _ = run.fetch(name, folder / name, copy=True)
            here.write(f"{name}/{MANIFEST}", manifest.model_dump_json(indent=1).encode())
    if "model" not in committed:
        log.warning("%s has no model yet. `export` fetches a snapshot.", run.location)
    return folder
