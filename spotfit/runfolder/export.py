"""`export`: one snapshot, with the frozen parts that make it loadable."""

import math
import os
import stat
from pathlib import Path

from spotfit.console import log
from spotfit.errors import SpotfitError, first_few
from spotfit.runfolder.commits import Damaged
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.layouts import contents
from spotfit.runfolder.manifests import Entry, Manifest


def export_snapshot(run: RunFolder, step: str, out: str | None) -> Path:
    """Copies the snapshot that `step` names (a number, `best` or `latest`) to a folder, and returns that."""
    name, manifest = _chosen(run, step.strip().lower())
    folder = Path(out or f"exports/{run.location.rpartition('/')[2]}-step-{manifest.step}").expanduser()
    # `base` holds the frozen parts until the run has finished, and `model` afterwards.
    frozen: dict[str, Manifest] = {}
    if not manifest.details.get("is_whole"):
        for holder in ("model", "base"):
            if found := run.read_manifest(holder):
                frozen[holder] = found
    wanted = {file: entry for each in (*frozen.values(), manifest) for file, entry in each.files.items()}
    _refuse_other_files(folder, wanted, manifest.layout.links if manifest.layout else {})
    run.fetch(name, folder, copy=True)
    if frozen:
        try:
            run.fetch(next(iter(frozen)), folder, copy=True, leave_out=manifest.files)
        except Damaged:
            if "model" in frozen or not run.read_manifest("model"):
                raise
            run.fetch("model", folder, copy=True, leave_out=manifest.files)  # the run finished meanwhile
    log.info("Exported step %d of %s.", manifest.step, run.location)
    return folder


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
            raise SpotfitError(f"{folder} already holds other files, such as {name}.\nName another folder with --out.")


def _chosen(run: RunFolder, step: str) -> tuple[str, Manifest]:
    """The name and the manifest of the snapshot that `step` means. The finished model counts as one."""
    found = ((name, run.read_manifest(name)) for name in (*run.committed("snapshots"), "model"))
    by_step = {manifest.step: (name, manifest) for name, manifest in found if manifest}
    if not by_step:
        raise SpotfitError(f"{run.location} has no snapshot yet.\nWait for one, or lower checkpoint.snapshot_every.")
    if step == "latest":
        return by_step[max(by_step)]
    if step == "best":
        has_validation = any("eval_loss" in manifest.details for _, manifest in by_step.values())
        score = "eval_loss" if has_validation else "train_loss"
        if not has_validation:
            log.info("The run has no data.validation, so best means the lowest training loss. See its samples/ too.")
        losses = {at: manifest.details.get(score, math.inf) for at, (_, manifest) in by_step.items()}
        return by_step[min(by_step, key=lambda at: (losses[at], -at))]  # of equals, the later
    if not step.isdecimal() or int(step) not in by_step:
        steps = first_few(map(str, sorted(by_step)), 20)
        raise SpotfitError(f"--step: {run.location} has no snapshot {step}.\nUse best, latest or one of {steps}.")
    return by_step[int(step)]
