"""The folder that a script saves into. Each state of it that has come to rest becomes a checkpoint."""

import contextlib
import json
import os
import shutil
import time
from pathlib import Path

import psutil

from spotfit.inputs.folder_contents import walk
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.records import METRICS
from train.engine.checkpoints import STATE, Checkpoint, prune
from train.session import Progress, Session

QUIET_SECONDS = 1.0
_LOGS = (".log", ".jsonl", ".tsv", ".csv", ".txt")
Listing = dict[str, tuple[int, int]]


class SavedFolder:
    """The folder in SPOTFIT_OUTPUT: restored at a start, watched, and committed as checkpoints and as the model."""

    def __init__(self, session: Session) -> None:
        self.session, self.run = session, RunFolder(session.recipe.run_location)
        self.path, self.staging = session.work / "saved", session.work / "saving"
        if session.checkpoint and (session.checkpoint / "saved").exists():
            shutil.copytree(session.checkpoint / "saved", self.path)
        self.path.mkdir(exist_ok=True)
        self.resumed_from = self.saves = int(session.checkpoint.name.split("-")[1]) if session.checkpoint else 0
        self.committed = self.seen = self._listing()
        self.changed_at = time.monotonic()

    def _listing(self) -> Listing:
        """Each file's size and time. Logs are left out: they never come to rest, and are of use at any length."""
        found = {}
        with contextlib.suppress(FileNotFoundError):
            for name in walk(str(self.path)):
                if not name.endswith(_LOGS) and "tfevents" not in name:
                    found[name] = ((status := (self.path / name).stat()).st_size, status.st_mtime_ns)
        return found

    def has_changed(self) -> bool:
        if has_changed := (listing := self._listing()) != self.seen:
            self.seen, self.changed_at = listing, time.monotonic()
        return has_changed

    def is_due(self, script: int) -> bool:
        """Whether there is a new state that has come to rest. `script` is the process whose children write it."""
        if self.seen == self.committed or time.monotonic() - self.changed_at < QUIET_SECONDS:
            return False
        with contextlib.suppress(psutil.Error):
            files = (file for each in psutil.Process(script).children(recursive=True) for file in each.open_files())
            written = {os.path.relpath(file.path, self.path.resolve()) for file in files if file.mode != "r"}
            return written.isdisjoint(self.seen)
        return False

    def checkpoint(self, step: int) -> None:
        """Commits a copy of the folder. If the script writes meanwhile, that is left for later."""
        before = self._listing()
        shutil.rmtree(self.staging, ignore_errors=True)
        with contextlib.suppress(shutil.Error, FileNotFoundError):
            shutil.copytree(self.path, self.staging / "saved", ignore=shutil.ignore_patterns(".*"))
        if self._listing() != before:
            return
        (self.staging / STATE).write_text(json.dumps({"progress": Progress(step=step).model_dump()}))
        if (self.session.logs / METRICS).exists():
            shutil.copyfile(self.session.logs / METRICS, self.staging / METRICS)
        checkpoint = Checkpoint(self.session.attempt, self.saves + 1)
        self.run.commit(checkpoint.name, _files(self.staging), step, {}, self._guard)
        self.committed, self.saves = before, checkpoint.step
        prune(self.run, checkpoint, self.session.recipe.checkpoint.keep, self.resumed_from)

    def commit_model(self, step: int, digest: str) -> None:
        self.run.commit("model", _files(self.path), step, {"script": digest, "is_whole": True}, self._guard)

    def _guard(self) -> None:
        self.run.check_latest(self.session.attempt)


def _files(folder: Path) -> dict[str, Path]:
    return {name: folder / name for name in walk(str(folder))}
