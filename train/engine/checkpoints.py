"""Which checkpoint a run resumes from, and which ones it no longer needs. This side needs no torch."""

import json
from pathlib import Path

from spotfit.console import log
from spotfit.runfolder.commits import Damaged
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.manifests import MANIFEST
from spotfit.runfolder.records import LOGS
from spotfit.runfolder.saves import Checkpoint, list_checkpoints, write_last_save
from spotfit.runfolder.soundness import expected_checkpoints, refuse_start_over
from spotfit.storage.store import Folder
from train.session import Progress

WEIGHTS = "weights.safetensors"
OPTIMIZER = "optimizer.safetensors"
STATE = "state.json"


def fetch_newest(run: RunFolder, into: Path) -> tuple[Path | None, Progress]:
    """The newest whole checkpoint's folder on this machine, and its progress. No folder, for a run that never saved.

    An outage is an error, not damage: it must not send the run back to an older checkpoint.
    """
    faults = []
    for checkpoint in expected_checkpoints(run):
        try:
            _, folder = run.fetch(checkpoint.name, into / checkpoint.name)
        except Damaged as damage:
            faults.append(str(damage))
            continue
        for fault in faults:
            log.warning("%s Falling back to an earlier checkpoint.", fault)
        write_last_save(run.store, checkpoint)
        return folder, Progress.model_validate(json.loads((folder / STATE).read_text())["progress"])
    refuse_start_over(run, faults)
    if (status := run.read_status()) and status.step:
        log.info("%s stopped at step %d, before its first checkpoint, so it starts again.", run.location, status.step)
    write_last_save(run.store, None)
    return None, Progress()


def restore_logs(checkpoint: Path | None, logs: Path) -> None:
    """Takes the logs back to the checkpoint's step, so that they read as if the run had never stopped."""
    for name in LOGS:
        if checkpoint and (checkpoint / name).exists():
            Folder(str(logs)).upload(checkpoint / name, name)
        else:
            (logs / name).unlink(missing_ok=True)


def prune(run: RunFolder, newest: Checkpoint, keep: int, resumed_from: int) -> None:
    """Records `newest` as saved, and removes all but the newest `keep` checkpoints. Call it once that is committed."""
    write_last_save(run.store, newest)
    kept: list[Checkpoint] = []
    for checkpoint, is_committed in list_checkpoints(run.store).items():
        # One that the resume passed over may yet be restored. It stays until the run has made up its steps.
        if checkpoint > newest or checkpoint.step > newest.step:
            continue
        was_passed_over = checkpoint.attempt < newest.attempt and checkpoint.step > resumed_from
        if is_committed and not was_passed_over and len(kept) < keep:
            kept.append(checkpoint)
        else:
            run.store.remove(f"{checkpoint.name}/{MANIFEST}")  # first, so that a kill leaves no half checkpoint
            run.store.remove(checkpoint.name)
