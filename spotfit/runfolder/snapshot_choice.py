"""Which snapshot a `--step` means: a number, `latest` or `best`."""

import math

from spotfit.console import log
from spotfit.errors import SpotfitError, first_few
from spotfit.runfolder.commits import Damaged
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.manifests import Manifest
from spotfit.runfolder.soundness import REBUILD_ADVICE, lost_snapshots, recorded_status


def chosen_snapshot(run: RunFolder, step: str) -> tuple[str, Manifest]:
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
