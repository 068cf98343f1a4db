"""`pull`: a copy of a run's results on this machine."""

import contextlib
from pathlib import Path

from spotfit.console import log
from spotfit.errors import SpotfitError
from spotfit.runfolder.commits import Commits, beside
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.layouts import unlinked
from spotfit.runfolder.manifests import Manifest
from spotfit.runfolder.records import COMPILED, FIRST_CLAIM
from spotfit.storage.store import Folder

# These are fetched by their manifests, or not at all.
_NOT_COPIED = ("checkpoints", "snapshots", "base", "model", beside("model"), "index", COMPILED, ".lock")


def pull_run(run: RunFolder, folder: Path, *, everything: bool) -> Path:
    """Copies a run's logs, previews and model to the folder. `everything` adds its checkpoints and snapshots."""
    if run.path and run.path.resolve() == folder.resolve():
        return folder
    here = Folder(str(folder))
    names = run.store.names()
    if here.names() and here.read(FIRST_CLAIM) != run.store.read(FIRST_CLAIM):
        raise SpotfitError(f"{folder} already holds another run, or other files.\nName another folder with --out.")
    committed = [name for name in ("base", "model") if run.has_manifest(name)]
    if everything:
        committed = [*run.committed("checkpoints"), *run.committed("snapshots"), *committed]
    for name in sorted(names, key=lambda name: name != FIRST_CLAIM):  # the claim first, so that a cut pull can go on
        if name.partition("/")[0] not in _NOT_COPIED and ".." not in name.split("/"):
            run.store.download(name, folder / name)
    for name in committed:
        if everything or name == "model":
            _pull_commit(run, name, folder)
    if "model" not in committed:
        log.warning("%s has no model yet. `export` fetches a snapshot.", run.location)
    return folder


def _pull_commit(run: RunFolder, name: str, folder: Path) -> None:
    """Copies one committed folder, in place of what an earlier pull left there."""
    here = Commits(str(folder))
    earlier, wanted = here.read_manifest(name), run.read_manifest(name)
    if wanted and wanted != earlier:
        here.remove_manifest(name, before=wanted)
        if earlier:
            _remove_outdated(folder / name, earlier, wanted)
    manifest, _ = run.fetch(name, folder / name, copy=True)
    here.write_manifest(name, manifest)


def _remove_outdated(folder: Path, earlier: Manifest, wanted: Manifest) -> None:
    """Removes what only the earlier manifest lists, and no file of the user's own."""
    staying = earlier.files.keys() & wanted.files.keys()
    if earlier.layout:
        staying -= set(earlier.layout.executables)  # they may be so no longer
    for name in sorted(earlier.names - staying, reverse=True):
        if (path := unlinked(folder, name)).is_dir():
            with contextlib.suppress(OSError):  # it holds files that stay
                path.rmdir()
        else:
            path.unlink(missing_ok=True)
