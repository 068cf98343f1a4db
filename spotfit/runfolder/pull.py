"""`pull`: a copy of a run's results on this machine."""

import contextlib
import re
from pathlib import Path

from spotfit.console import log, masked_bytes
from spotfit.errors import SpotfitError
from spotfit.recipe.changes import public_recipe
from spotfit.runfolder.commits import Damaged, beside, damage_note
from spotfit.runfolder.folder import LOCK, RunFolder
from spotfit.runfolder.layouts import unlinked
from spotfit.runfolder.manifests import Manifest
from spotfit.runfolder.records import COMPILED, INIT
from spotfit.runfolder.soundness import (
    REBUILD_ADVICE,
    expected_checkpoints,
    lost_snapshots,
    model_fault,
    noting_damage,
    recorded_status,
)
from spotfit.storage.store import clear_partials
from spotfit.storage.temporary import temporary_folder

_BY_MANIFEST = ("checkpoints", "snapshots", "base", INIT, "model", beside("model"))
_NOT_COPIED = (damage_note("model"), "index", COMPILED, LOCK)
_CHECKED = ("recipe.yaml", "status.json")


def pull_run(run: RunFolder, folder: Path, *, everything: bool) -> Path:
    """Copies a run's logs, previews and model to the folder. `everything` adds its checkpoints and snapshots.

    Of a damaged run it copies what is whole, and then raises `Damaged`.
    """
    fault = model_fault(run) if recorded_status(run).state == "finished" else None
    if run.path and run.path.resolve() == folder.resolve():
        if fault:
            raise Damaged(f"{fault}\n{REBUILD_ADVICE}")
        return folder
    here = RunFolder(str(folder))
    _refuse_another_run(run, here)
    clear_partials(folder)
    _pull_records(run, here)

    wanted = ["model"] if fault or run.has_manifest("model") else []
    if not wanted:
        log.warning("%s has no model yet. `export` fetches a snapshot.", run.location)
    faults = {}
    for name in wanted + (_saves(run) if everything else []):
        try:
            with noting_damage(run, name):
                _pull_commit(run, here, name, folder)
        except Damaged as damage:
            if name == "model" or name in _saves(run):  # else the run has just pruned it
                faults[name] = str(damage)
    if faults:
        advice = REBUILD_ADVICE if "model" in faults else "Restore those files, or do without them."
        raise Damaged("\n".join([*faults.values(), f"The rest is in {folder}. {advice}"]))
    return folder


def _saves(run: RunFolder) -> list[str]:
    """The checkpoints and snapshots that the run should have, with the frozen parts that go with them."""
    checkpoints = [checkpoint.name for checkpoint in expected_checkpoints(run)]
    snapshots = sorted({*run.committed("snapshots"), *lost_snapshots(run).values()})
    return [*checkpoints, *snapshots, *filter(run.has_manifest, ("base", INIT))]


def _refuse_another_run(run: RunFolder, here: RunFolder) -> None:
    """Lets a pull write only to an empty folder, or to a copy of this run that has not been started on its own."""
    if not here.store.names():
        return
    claims = [f"attempts/{name}" for name in here.store.names("attempts")]
    # A claim's random id tells one run from another. A cut copy holds the start of it.
    pairs = [(here.store.read(claim) or b"", run.store.read(claim) or b"") for claim in claims]
    recipe = here.store.read("recipe.yaml")
    is_a_copy = any(ours and ours == theirs for ours, theirs in pairs)
    if not is_a_copy and not any(all(pair) and not pair[1].startswith(pair[0]) for pair in pairs):
        is_a_copy = recipe is not None and recipe == run.store.read("recipe.yaml")
    if not is_a_copy:
        raise SpotfitError(
            f"{here.location} already holds another run, or other files.\nName another folder with --out."
        )
    if not all(theirs.startswith(ours) for ours, theirs in pairs):
        raise SpotfitError(
            f"{here.location} has been started since it was pulled, or {run.location} has lost files in attempts/.\n"
            "A pull could undo work there. Name another folder with --out."
        )


def _pull_records(run: RunFolder, here: RunFolder) -> None:
    """Copies all that no manifest covers. The first release stored secrets in some of it, which stay behind."""
    names = sorted(run.store.names(), key=lambda name: not name.startswith("attempts/"))  # so that a cut pull can go on
    for name in names:
        if name.partition("/")[0] in (*_BY_MANIFEST, *_NOT_COPIED, *_CHECKED) or ".." in name.split("/"):
            continue
        content, earlier = run.store.read(name), here.store.read(name)
        if content is not None and not (earlier and earlier.startswith(content)):  # never a part for the whole
            here.store.write(name, _public_page(content) if name == "report.html" else content)
    _pull_recipe(run, here)
    if run.read_status():
        here.store.write("status.json", masked_bytes(run.store.read("status.json") or b""))
        return
    log.warning("%s/status.json is missing or damaged.", run.location)
    status, earlier_status = recorded_status(run), here.read_status()
    if status.step > (earlier_status.step if earlier_status else 0):
        here.write_status(status)


def _public_page(page: bytes) -> bytes:
    """The report without secrets. Its pictures are passed over: they are most of its bytes, and hold no text."""
    parts = re.split(rb"(data:image/jpeg;base64,[A-Za-z0-9+/=]*)", page)
    parts[::2] = map(masked_bytes, parts[::2])
    return b"".join(parts)


def _pull_recipe(run: RunFolder, here: RunFolder) -> None:
    content = run.store.read("recipe.yaml") or b""
    try:
        if not (stored := run.read_recipe()):
            raise run.lost_recipe()
    except Damaged as damage:
        log.warning("%s", str(damage).splitlines()[0])
        if content and here.store.read("recipe.yaml") is None:
            here.store.write("recipe.yaml", masked_bytes(content))
        return
    if public_recipe(stored[0]) == stored[0]:
        here.store.write("recipe.yaml", content)
    else:
        here.write_recipe(*stored)


def _pull_commit(run: RunFolder, here: RunFolder, name: str, folder: Path) -> None:
    """Copies one committed folder, in place of what an earlier pull left there."""
    earlier, wanted = here.read_manifest(name), run.read_manifest(name)
    if wanted and earlier and wanted != earlier:
        # The earlier copy goes only once the new files have arrived whole.
        changed = [file for file, entry in wanted.files.items() if earlier.files.get(file) != entry]
        with temporary_folder(folder) as arrivals:
            for number, file in enumerate(changed):
                if not run.obtain(run.key(name, file, wanted), wanted.files[file], arrivals / str(number)):
                    raise run.damage(name, [file])
            here.remove_manifest(name, before=wanted)
            _remove_outdated(folder / name, earlier, wanted)
            for number, file in enumerate(changed):
                (path := unlinked(folder / name, file)).parent.mkdir(parents=True, exist_ok=True)
                (arrivals / str(number)).replace(path)
    elif wanted and not earlier:
        here.remove_manifest(name, before=wanted)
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
