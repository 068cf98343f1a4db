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
from spotfit.runfolder.soundness import REBUILD_ADVICE, lost_snapshots, noting_damage, recorded_status
from spotfit.storage.store import clear_partials


def export_snapshot(run: RunFolder, step: str, out: str | None) -> Path:
    """Copies the snapshot that `step` names (a number, `best` or `latest`) to a folder, and returns that."""
    name, manifest = _chosen(run, step.strip().lower())
    folder = Path(out or f"exports/{run.location.rpartition('/')[2]}-step-{manifest.step}").expanduser()
    try:
        _export(run, name, manifest, folder)
    except Damaged as damage:
        has_damaged_model = recorded_status(run).state == "finished" and run.quick_fault("model")
        advice = REBUILD_ADVICE if has_damaged_model else "Restore it, or name another --step."
        raise Damaged(f"{damage}\n{advice}") from None
    log.info("Exported step %d of %s.", manifest.step, run.location)
    return folder


def _export(run: RunFolder, name: str, manifest: Manifest, folder: Path) -> None:
    # `base` holds the frozen parts until the run has finished, and `model` afterwards.
    frozen: dict[str, Manifest] = {}
    if not manifest.details.get("is_whole") and name != "model":
        frozen = {holder: found for holder in ("model", "base") if (found := run.read_manifest(holder))}
        if not frozen:
            raise run.without_manifest("model" if recorded_status(run).state == "finished" else "base")
    wanted = {file: entry for each in (*frozen.values(), manifest) for file, entry in each.files.items()}
    _refuse_other_files(folder, wanted, manifest.layout.links if manifest.layout else {})
    clear_partials(folder)
    with noting_damage(run, name):
        run.fetch(name, folder, copy=True)
    if frozen:
        try:
            run.fetch(next(reversed(frozen)), folder, copy=True, leave_out=manifest.files)
        except Damaged:
            if not run.read_manifest("model"):
                raise
            with noting_damage(run, "model"):  # the run may have finished meanwhile
                run.fetch("model", folder, copy=True, leave_out=manifest.files)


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


def _chosen(run: RunFolder, step: str) -> tuple[str, Manifest]:
    """The name and the manifest of the snapshot that `step` means. The finished model counts as one."""
    found = ((name, run.read_manifest(name)) for name in run.committed("snapshots"))
    by_step = {manifest.step: (name, manifest) for name, manifest in found if manifest}
    lost, status = lost_snapshots(run), recorded_status(run)
    if model := run.read_manifest("model"):
        by_step[model.step] = _model_or_its_spare(run, model, by_step.get(model.step))
    elif status.state == "finished" and status.step:
        lost[status.step] = "model"
    lost = {at: name for at, name in lost.items() if at not in by_step}
    if not (by_step or lost):
        fix = "Wait for one, or for the run's end. In Spotfit's own loop, checkpoint.snapshot_every sets their pace."
        raise SpotfitError(f"{run.location} has no snapshot yet.\n{fix}")

    steps = first_few(map(str, sorted(by_step)), 20)
    if step == "latest":
        chosen = max(*by_step, *lost, 0)
    elif step == "best":
        chosen = max(lost) if lost else _best(by_step)  # a lost one may have been the best
    elif step.isdecimal() and int(step) in (*by_step, *lost):
        chosen = int(step)
    else:
        raise SpotfitError(f"--step: {run.location} has no snapshot {step}.\nUse best, latest or one of {steps}.")
    if chosen in lost:
        advice = REBUILD_ADVICE if lost[chosen] == "model" else "Restore it."
        others = f" Or set --step to one of {steps}." if by_step else ""
        raise Damaged(f"{run.without_manifest(lost[chosen])}\n{advice}{others}")
    return by_step[chosen]


def _model_or_its_spare(run: RunFolder, model: Manifest, snapshot: tuple[str, Manifest] | None) -> tuple[str, Manifest]:
    """The last snapshot stands in for a damaged model if it has the same files, as it does unless they were merged."""
    if snapshot and all(model.files.get(file) == entry for file, entry in snapshot[1].files.items()):
        has_them_all = not snapshot[1].details.get("is_whole") or snapshot[1].files == model.files
        if has_them_all and (fault := run.quick_fault("model")):
            log.warning("%s %s", fault, REBUILD_ADVICE)
            return snapshot
    return "model", model


def _best(by_step: dict[int, tuple[str, Manifest]]) -> int:
    has_validation = any("eval_loss" in manifest.details for _, manifest in by_step.values())
    score = "eval_loss" if has_validation else "train_loss"
    if not has_validation:
        log.info("The run has no validation data, so best means the lowest training loss. See its report too.")
    losses = {at: manifest.details.get(score, math.inf) for at, (_, manifest) in by_step.items()}
    return min(by_step, key=lambda at: (losses[at], -at))  # of equals, the later
