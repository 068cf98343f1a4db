"""Tells when the folder that a script writes to is worth saving, and holds no half-written file."""

import contextlib
import os
import stat
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from spotfit.console import log
from spotfit.errors import first_few
from spotfit.runfolder.layouts import contents

QUIET_SECONDS = 1.0
STREAM_SECONDS = 5.0  # a text file that stays open or keeps changing for this long is of use at any length
OVERDUE_SECONDS = 60
_TEXT_BYTES_A_SECOND = 10e6  # the most that saves for the sake of text files upload, on average
_TEXTS = (".jsonl", ".tsv", ".csv", ".txt", ".out", ".err", ".lock", ".wandb")
Listing = dict[str, os.stat_result]


def is_log(name: str) -> bool:
    """Whether the file neither causes nor delays a save."""
    return name.endswith(".log") or "tfevents" in name


def is_text(name: str) -> bool:
    """Whether the file may be a log that never comes to rest, or else the script's state."""
    return name.endswith(_TEXTS) and not is_log(name)


def is_hidden(name: str) -> bool:
    return any(part.startswith(".") for part in name.split("/"))


def _version(status: os.stat_result | None) -> tuple[int, ...] | None:
    """What changes when a file or a link does. Folders come with what they hold, so they have none."""
    if status and (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
        return status.st_ino, status.st_mode, status.st_size, status.st_mtime_ns
    return None


def differing(one: Listing, other: Listing) -> set[str]:
    """The files and links that are not the same in two listings, apart from logs."""
    names = (name for name in one.keys() | other.keys() if not is_log(name))
    return {name for name in names if _version(one.get(name)) != _version(other.get(name))}


class Changes:
    """Follows a folder that the children of the process `script` write to."""

    def __init__(self, folder: Path, script: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.folder, self.script, self.clock = folder, script, clock
        self.saved = self.seen = contents(folder)
        self.changed_at: dict[str, float] = {}
        """The names that changed a moment ago."""
        self.open_since: dict[str, float] = {}
        self.unsaved_since: float | None = None
        self.saved_at, self.text_saves, self.has_warned = clock(), 0, False

    def look(self) -> bool:
        """Lists the folder again, and says whether it has changed."""
        listing, now = contents(self.folder), self.clock()
        changed = differing(listing, self.seen)
        for name in changed & listing.keys() & self.seen.keys():
            if listing[name].st_size <= self.seen[name].st_size:  # written anew, and so not one that stays open
                self.open_since.pop(name, None)
        self.seen = listing
        self.changed_at = {name: at for name, at in self.changed_at.items() if now - at < QUIET_SECONDS}
        self.changed_at |= dict.fromkeys(changed, now)
        return bool(changed)

    def due(self) -> Listing | None:
        """What to save, if the last look found a new state that has come to rest."""
        if not (unsaved := differing(self.seen, self.saved)):
            self.unsaved_since = None
            return None
        now = self.clock()
        if self.unsaved_since is None:
            self.unsaved_since = now
        held = self.half_written() | {name for name in self.changed_at if not is_text(name)}
        # A new hidden file that is being written is a draft, which the script will rename.
        drafts = {name for name in (*self.seen, *held) if is_hidden(name) and name not in self.saved}
        drafts = drafts if held & drafts else set()
        if held - drafts or unsaved <= drafts:
            self._warn_if_overdue(held - drafts or held, now - self.unsaved_since)
            return None
        if all(map(is_text, unsaved - drafts)):
            is_changing = not unsaved.isdisjoint(self.changed_at) and now - self.unsaved_since < STREAM_SECONDS
            if is_changing or now - self.saved_at < self._pause_for_text():
                self.unsaved_since = max(self.unsaved_since, now - STREAM_SECONDS)  # this wait is no fault
                return None
            self.text_saves += 1
        return {name: status for name, status in self.seen.items() if name not in drafts}

    def _pause_for_text(self) -> float:
        """Each save uploads the whole folder, so a log's every line must not cause one."""
        size = sum(status.st_size for status in self.seen.values())
        return min(self.text_saves / 2, 30) + min(size / _TEXT_BYTES_A_SECOND, 900)

    def half_written(self) -> set[str]:
        """The files that are open for writing, apart from logs and from text that is added to or stays open."""
        now, modes = self.clock(), self._open_files()
        since = {name: self.open_since.get(name, now) for name in modes}
        self.open_since = dict(since)  # `look` may change it from another thread
        return {
            name
            for name, mode in modes.items()
            if not (is_text(name) and (mode.startswith("a") or now - since[name] > STREAM_SECONDS))
        }

    def _open_files(self) -> dict[str, str]:
        """The mode of each file that is open for writing, apart from logs."""
        modes: dict[str, str] = {}
        root = self.folder.resolve()
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in psutil.Process(self.script).children(recursive=True):
                with contextlib.suppress(psutil.Error):  # one that has ended must not hide the others
                    modes |= {os.path.relpath(file.path, root): file.mode for file in process.open_files()}
        return {name: mode for name, mode in modes.items() if mode != "r" and name in self.seen and not is_log(name)}

    def were_saved(self, listing: Listing) -> None:
        self.saved, self.saved_at, self.unsaved_since, self.has_warned = listing, self.clock(), None, False

    def overtook_a_save(self, names: set[str]) -> None:
        """Notes files that changed while they were being copied."""
        self._warn_if_overdue(names, self.clock() - (self.unsaved_since or self.clock()))

    def _warn_if_overdue(self, names: set[str], seconds: float) -> None:
        if seconds > OVERDUE_SECONDS and not self.has_warned:
            self.has_warned = True
            log.warning(
                "$SPOTFIT_OUTPUT has waited %.0f s to be saved, since the script is still writing %s.\n"
                "Close files, save less often, or keep those that always change in $SPOTFIT_SCRATCH.",
                seconds,
                first_few(sorted(names)),
            )
