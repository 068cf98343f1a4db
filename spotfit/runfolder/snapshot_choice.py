"""Which snapshot a `--step` means: a number, `latest` or `best`."""

import math
from collections.abc import Collection, Container, Iterable
from typing import Any

from spotfit.console import log
from spotfit.errors import SpotfitError, first_few
from spotfit.runfolder.commits import Damaged
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.manifests import Manifest
from spotfit.runfolder.metrics_log import read_metrics
from spotfit.runfolder.records import METRICS
from spotfit.runfolder.soundness import REBUILD_ADVICE, lost_snapshots, recorded_status

NOTHING_HELD_OUT = "--step best cannot choose well: nothing was held out, and the training loss is mostly noise."
HOW_TO_CHOOSE = (
    "Compare the previews in the run's report (`spotfit report`), and name a step. "
    "To have the snapshots scored, set data.holdout or data.validation in a new run."
)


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
        chosen = _best_or_last(run, [manifest for _, manifest in by_step.values()], lost)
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


def _best_or_last(run: RunFolder, snapshots: list[Manifest], lost: Collection[int]) -> int:
    """The step that `best` means, with a warning if that may not be the best."""
    steps = [each.step for each in snapshots]
    if (best := best_step(snapshots)) is None:
        if (last := max(*steps, *lost, 0)) not in lost:
            log.warning("%s It takes the last, step %d.\n%s", NOTHING_HELD_OUT, last, HOW_TO_CHOOSE)
        return last
    if lost:
        return max(lost)  # it may have been the best
    if better := better_elsewhere(steps, read_metrics(run.store.read(METRICS) or b"").steps):
        advice = "If that is a copy, export from the run itself, or `pull --all` first."
        log.warning(
            "Step %d scored better than %d, but %s has no snapshot of it.\n%s", better, best, run.location, advice
        )
    return best


def best_step(snapshots: Iterable[Manifest]) -> int | None:
    """The step with the lowest held-out loss, and of equals the later. None if nothing was held out.

    The training loss is no guide: it goes by the samples and the noise that happened to be drawn.
    """
    losses = {each.step: loss for each in snapshots if (loss := held_out_loss(each)) is not None}
    return min(losses, key=lambda step: (losses[step], -step), default=None)


def better_elsewhere(snapshots: Container[int], logged: Iterable[dict[str, Any]]) -> int | None:
    """The trained step with the lowest logged held-out loss, if it has no snapshot, as in a copy that `pull` made."""
    losses = {line["step"]: line["eval_loss"] for line in logged if line["step"] and "eval_loss" in line}
    lowest = min(losses, key=lambda step: (losses[step], step not in snapshots), default=None)
    return None if lowest in snapshots else lowest


def held_out_loss(snapshot: Manifest) -> float | None:
    loss = snapshot.details.get("eval_loss")
    return loss if loss is not None and math.isfinite(loss) else None
