"""The folder that a script saves into. Each state of it that has come to rest becomes a checkpoint."""

import json
import os
import shutil
import stat
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from spotfit.console import log
from spotfit.errors import SpotfitError, first_few
from spotfit.runfolder.commits import Damaged
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.layouts import Layout, contents, layout_of, leaves
from spotfit.runfolder.records import METRICS
from spotfit.runfolder.saves import Checkpoint
from train.engine.checkpoints import STATE, prune
from train.launch.script.folder_changes import QUIET_SECONDS, Changes, Listing, differing, is_hidden, is_log, is_text
from train.launch.script.metrics import Logged
from train.session import Progress, Session

SAVED = "saved"
LAST_TRIES = 5
MOST_WARNINGS = 5


class StillWritten(SpotfitError):
    """Files changed while they were being copied."""

    def __init__(self, names: set[str]) -> None:
        super().__init__(
            f"Something is still writing {first_few(sorted(names))}.\nLet the script wait for what it has started."
        )
        self.names = names


class SavedFolder:
    """The folder in SPOTFIT_OUTPUT: restored at a start, and committed as checkpoints and as the model.

    `script` is the process whose children write it.
    """

    def __init__(self, session: Session, script: int) -> None:
        self.session, self.run = session, RunFolder(session.recipe.run_location)
        self.path, self.staging = session.work / SAVED, session.work / "saving"
        _remove(self.path)
        self.path.mkdir()
        if session.checkpoint:
            self._restore(session.checkpoint)
        self.resumed_from = self.saves = int(session.checkpoint.name.split("-")[1]) if session.checkpoint else 0
        self.changes = Changes(self.path, script)
        self.warned_of: set[str] = set()
        self.warnings = 0

    def _restore(self, checkpoint: Path) -> None:
        if not (manifest := self.run.read_manifest(f"checkpoints/{checkpoint.name}")):
            raise Damaged(f"{self.run.location} has just lost {checkpoint.name}.\nRun the same command again.")
        for name in manifest.files:
            if name.startswith(f"{SAVED}/"):
                (self.session.work / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(checkpoint / name, self.session.work / name)
        if manifest.layout:
            manifest.layout.apply(self.session.work)

    def checkpoint(self, listing: Listing, logged: Logged) -> None:
        """Commits a copy of what is listed. Raises `StillWritten` if the script changes it meanwhile."""
        try:
            self._commit_checkpoint(self._stage(listing), logged)
        finally:
            _remove(self.staging)

    def finish(self, logged: Logged, model_details: dict[str, Any] | None) -> None:
        """Commits the folder once the script has ended. With `model_details`, it also becomes the model."""
        try:
            self._commit_checkpoint(layout := self._stage_at_last(), logged)
            if model_details:
                files = _files(self.staging / SAVED)
                self.run.commit("model", files, logged.step, model_details, self._guard, layout=layout)
        finally:
            _remove(self.staging)

    def _stage_at_last(self) -> Layout:
        """Copies the whole folder, with some patience for a process that the script has left behind."""
        for _ in range(LAST_TRIES - 1):
            try:
                return self._stage(contents(self.path))
            except StillWritten:
                time.sleep(QUIET_SECONDS)
        return self._stage(contents(self.path))

    def _stage(self, listing: Listing) -> Layout:
        """Copies the listed files to the staging folder, and returns what else the listing holds."""
        _remove(self.staging)
        (self.staging / SAVED).mkdir(parents=True)
        files = [name for name, status in listing.items() if stat.S_ISREG(status.st_mode)]
        # Text goes first. It may change later, and must not be newer than the files that are checked at the end.
        texts = set(filter(is_text, files))
        if torn := self._copy_texts(texts):
            raise StillWritten(torn)
        gone = {name for name in files if name not in texts and not self._copy(name)}
        listing = {name: status for name, status in listing.items() if name not in gone or not is_log(name)}
        try:
            layout = layout_of(self.path, listing)
        except FileNotFoundError as error:  # a link that is being replaced
            raise StillWritten({os.path.relpath(error.filename, self.path)}) from None
        # A new hidden file is a draft, and a new text file may be a log.
        changed = differing(listing, contents(self.path)) | (gone & listing.keys())
        if changed := {name for name in changed if not is_text(name) and (name in listing or not is_hidden(name))}:
            raise StillWritten(changed)
        self._warn(listing.keys() - layout.times.keys(), "Pipes, sockets and devices cannot be saved")
        self._copy_from_scratch(layout)
        outward = (name for name, target in layout.links.items() if leaves(name, target))
        self._warn(outward, "Links that lead out of the folder are saved without what they point to")
        return layout

    def _copy_from_scratch(self, layout: Layout) -> None:
        """Saves what a link into SPOTFIT_SCRATCH points to, in the link's place: that ends with the machine."""
        scratch = (self.session.scratch / "script").resolve()
        for name in list(layout.links):
            if not (target := Path(os.path.realpath(self.path / name))).is_relative_to(scratch):
                continue
            if target.is_dir():
                shutil.copytree(target, self.staging / SAVED / name, ignore_dangling_symlinks=True)
                layout.folders.append(name)
            elif not (target.is_file() and self._copy(name)):
                continue
            del layout.links[name]

    def _copy(self, name: str) -> bool:
        """Whether the file was still there to be copied."""
        (copy := self.staging / SAVED / name).parent.mkdir(parents=True, exist_ok=True)
        try:
            shutil.copyfile(self.path / name, copy)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return False
        return True

    def _copy_texts(self, names: set[str]) -> set[str]:
        """Copies text files, which may be added to meanwhile. Returns those that were caught being rewritten."""
        if not names:
            return set()
        before = contents(self.path)
        torn = {name for name in names if name not in before or not self._copy(name)}
        torn |= names & self.changes.half_written()
        for name in (names - torn) & differing(before, contents(self.path)):
            if not 0 < before[name].st_size <= (self.staging / SAVED / name).stat().st_size:
                torn.add(name)
        return torn

    def _warn(self, names: Iterable[str], fault: str) -> None:
        if (new := set(names) - self.warned_of) and self.warnings < MOST_WARNINGS:
            log.warning("%s: %s in $SPOTFIT_OUTPUT.", fault, first_few(sorted(new)))
            self.warned_of, self.warnings = self.warned_of | new, self.warnings + 1

    def _commit_checkpoint(self, layout: Layout, logged: Logged) -> None:
        (self.staging / STATE).write_text(json.dumps({"progress": Progress(step=logged.step).model_dump()}))
        if logged.size:
            os.truncate(shutil.copyfile(self.session.logs / METRICS, self.staging / METRICS), logged.size)
        checkpoint = Checkpoint(self.session.attempt, self.saves + 1)
        self.run.commit(checkpoint.name, _files(self.staging), logged.step, {}, self._guard, layout=layout.under(SAVED))
        self.saves = checkpoint.step
        prune(self.run, checkpoint, self.session.recipe.checkpoint.keep, self.resumed_from)

    def _guard(self) -> None:
        self.run.check_latest(self.session.attempt)


def _files(folder: Path) -> dict[str, Path]:
    return {name: folder / name for name, status in contents(folder).items() if stat.S_ISREG(status.st_mode)}


def _remove(folder: Path) -> None:
    """Removes a folder, even if a script has made a link of it, or a part of it read-only."""
    if folder.is_symlink() or folder.is_file():
        folder.unlink()
    elif folder.exists():
        folder.chmod(0o700)
        for inner in folder.iterdir():
            if inner.is_dir() and not inner.is_symlink():
                _remove(inner)
            else:
                inner.unlink()
        folder.rmdir()
