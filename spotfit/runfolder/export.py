"""`export`: one snapshot, with the frozen parts that make it loadable."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from spotfit.console import log
from spotfit.errors import SpotfitError
from spotfit.inputs.pipeline_files import COMFYUI_ENDING
from spotfit.runfolder.commits import Damaged
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.layouts import contents
from spotfit.runfolder.manifests import Entry, Manifest
from spotfit.runfolder.snapshot_choice import chosen_snapshot
from spotfit.runfolder.soundness import REBUILD_ADVICE, noting_damage, recorded_status
from spotfit.storage.store import clear_partials, replacing


def export_snapshot(run: RunFolder, step: str, out: str | None) -> Path:
    """Copies the snapshot that `step` names (a number, `best` or `latest`) to a folder, and returns that."""
    name, manifest = chosen_snapshot(run, step.strip().lower())
    folder = Path(out or f"exports/{run.location.rpartition('/')[2]}-step-{manifest.step}").expanduser()
    with advising_on_damage(run):
        _export(run, name, manifest, folder)
    log.info("Exported step %d of %s.", manifest.step, run.location)
    return folder


@contextmanager
def advising_on_damage(run: RunFolder) -> Iterator[None]:
    """Adds the fix to the error of a damaged snapshot or model."""
    try:
        yield
    except Damaged as damage:
        has_damaged_model = recorded_status(run).state == "finished" and run.quick_fault("model")
        advice = REBUILD_ADVICE if has_damaged_model else "Restore it, or name another --step."
        raise Damaged(f"{damage}\n{advice}") from None


def frozen_parts_of(run: RunFolder, name: str, manifest: Manifest) -> dict[str, Manifest]:
    """The folders that can complete a snapshot, of which the last is the one to use. Empty if it is whole."""
    if manifest.details.get("is_whole") or name == "model":
        return {}
    # `base` holds the frozen parts until the run has finished, and `model` afterwards.
    frozen = {holder: found for holder in ("model", "base") if (found := run.read_manifest(holder))}
    if not frozen:
        raise run.without_manifest("model" if recorded_status(run).state == "finished" else "base")
    return frozen


def _export(run: RunFolder, name: str, manifest: Manifest, folder: Path) -> None:
    frozen = frozen_parts_of(run, name, manifest)
    wanted = {file: entry for each in (*frozen.values(), manifest) for file, entry in each.files.items()}
    numbered = _numbered_names(manifest)
    wanted |= {new: manifest.files[file] for file, new in numbered.items()}
    _refuse_other_files(folder, wanted, manifest.layout.links if manifest.layout else {})
    clear_partials(folder)
    with noting_damage(run, name):
        run.fetch(name, folder, copy=True)
    for file, new in numbered.items():
        _give_second_name(folder / file, folder / new)
    if frozen:
        try:
            run.fetch(next(reversed(frozen)), folder, copy=True, leave_out=manifest.files)
        except Damaged:
            if not run.read_manifest("model"):
                raise
            with noting_damage(run, "model"):  # the run may have finished meanwhile
                run.fetch("model", folder, copy=True, leave_out=manifest.files)


def _numbered_names(manifest: Manifest) -> dict[str, str]:
    """A name with the step for ComfyUI's file, since users gather several snapshots in one folder there."""
    files = [] if manifest.layout else [file for file in manifest.files if file.endswith(COMFYUI_ENDING)]
    return {file: f"{file.removesuffix('.safetensors')}-step-{manifest.step}.safetensors" for file in files}


def _give_second_name(file: Path, name: Path) -> None:
    if name.exists():  # from an earlier export, and checked since
        return
    try:
        name.hardlink_to(file)
    except OSError:  # a disk without links
        with replacing(name) as partial:
            shutil.copyfile(file, partial)


def _refuse_other_files(folder: Path, files: dict[str, Entry], links: dict[str, str]) -> None:
    """Raises if the folder holds anything but a part of this export."""
    for name, status in contents(folder).items() if folder.exists() else ():
        if name in links:
            is_ours = stat.S_ISLNK(status.st_mode) and os.readlink(folder / name) == links[name]
        elif name in files:
            is_ours = files[name].describes(folder / name)
        else:
            is_ours = stat.S_ISDIR(status.st_mode) or name.endswith(".partial")
        if not is_ours:
            raise SpotfitError(
                f"{folder} already holds other files, such as {name}.\n"
                "Name another folder with --out. If that file is a damaged one from an earlier export, remove it."
            )
