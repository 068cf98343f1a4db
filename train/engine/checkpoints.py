"""Which checkpoint a run resumes from, and which ones it no longer needs. This side needs no torch."""

import json
import re
from pathlib import Path
from typing import NamedTuple

from spotfit.console import log
from spotfit.errors import SpotfitError
from spotfit.runfolder.commits import Damaged
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.manifests import MANIFEST
from spotfit.runfolder.records import LOGS
from spotfit.storage.store import Folder
from train.session import Progress

WEIGHTS = "weights.safetensors"
OPTIMIZER = "optimizer.safetensors"
STATE = "state.json"


class Checkpoint(NamedTuple):
    """A checkpoint's identity. The attempt sorts first, so that a start that was taken over is never the newest."""

    attempt: int
    step: int

    @property
    def name(self) -> str:
        return f"checkpoints/step-{self.step:08}-attempt-{self.attempt:04}"


def list_checkpoints(run: RunFolder) -> dict[Checkpoint, bool]:
    """The run's checkpoints, newest first, each with whether it was committed."""
    found: dict[Checkpoint, bool] = {}
    for name in run.store.names("checkpoints"):
        if match := re.match(r"step-(\d+)-attempt-(\d+)/(.*)", name):
            checkpoint = Checkpoint(int(match[2]), int(match[1]))
            found[checkpoint] = found.get(checkpoint, False) or match[3] == MANIFEST
    return dict(sorted(found.items(), reverse=True))


def fetch_newest(run: RunFolder, into: Path) -> tuple[Path | None, Progress]:
    """The newest whole checkpoint's folder on this machine, and its progress.

    An outage is an error, not damage: it must not send the run back to an older checkpoint.
    """
    committed = [checkpoint for checkpoint, is_committed in list_checkpoints(run).items() if is_committed]
    for checkpoint in committed:
        try:
            _, folder = run.fetch(checkpoint.name, into / checkpoint.name)
            return folder, Progress.model_validate(json.loads((folder / STATE).read_text())["progress"])
        except Damaged as damage:
            log.warning("%s Falling back to the checkpoint before it.", damage)
    if committed:
        raise SpotfitError(
            f"{run.location} has no checkpoint that is whole.\n"
            "Restore one, or remove its `checkpoints` folder to train again from the first step."
        )
    return None, Progress()


def restore_logs(checkpoint: Path | None, logs: Path) -> None:
    """Takes the logs back to the checkpoint's step, so that they read as if the run had never stopped."""
    for name in LOGS:
        if checkpoint and (checkpoint / name).exists():
            Folder(str(logs)).upload(checkpoint / name, name)
        else:
            (logs / name).unlink(missing_ok=True)


def prune(run: RunFolder, newest: Checkpoint, keep: int, resumed_from: int) -> None:
    """Removes all but the newest `keep` checkpoints. Call it only once `newest` is committed."""
    kept: list[Checkpoint] = []
    for checkpoint, is_committed in list_checkpoints(run).items():
        if checkpoint > newest:
            continue
        was_passed_over = checkpoint.attempt < newest.attempt and checkpoint.step > resumed_from
        if is_committed and not was_passed_over and len(kept) < keep:
            kept.append(checkpoint)
        else:
            run.store.remove(f"{checkpoint.name}/{MANIFEST}")  # first, so that a kill leaves no half checkpoint
            run.store.remove(checkpoint.name)
