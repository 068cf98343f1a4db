"""Saves a script's folder in the background while it runs, and says when that fails."""

import time
from concurrent.futures import Future

from spotfit.console import log
from spotfit.errors import explain_os_error
from train.launch.script.folder_changes import Listing
from train.launch.script.metrics import Logged
from train.launch.script.saved_folder import SavedFolder, StillWritten
from train.threads import ThreadPool

LONGEST_PAUSE_SECONDS = 60
REMINDER_SECONDS = 600


def cause_of(error: BaseException) -> str:
    """Why a save failed, as text that can be stored."""
    cause = explain_os_error(error) if isinstance(error, OSError) else str(error) or repr(error)
    return cause.encode(errors="backslashreplace").decode()


class Autosave:
    """Makes a checkpoint of each new state of the folder. A failed save is tried again, after longer and longer."""

    def __init__(self, saved: SavedFolder) -> None:
        self.saved, self.changes = saved, saved.changes
        self.uploader = ThreadPool(1)
        self.saving: Future[None] | None = None
        self.listing: Listing = {}
        self.failures, self.next_look, self.next_try, self.next_warning = 0, 0.0, 0.0, 0.0

    def poll(self, logged: Logged, may_save: bool) -> bool:
        """Starts a save if one is due. Returns whether the folder has changed."""
        if self.saving and self.saving.done():
            self.wait()
        if (started := time.monotonic()) < self.next_look:
            return False
        has_changed = False
        try:
            has_changed = self.changes.look()
            if may_save and not self.saving and started >= self.next_try and (due := self.changes.due()) is not None:
                self.listing, self.saving = due, self.uploader.submit(self.saved.checkpoint, due, logged)
        except OSError as error:
            self._failed(error)
        self.next_look = started + 5 * (time.monotonic() - started)  # a folder of many files must not take a core
        return has_changed

    def wait(self) -> None:
        """Waits for the save that is under way, if any, and says how it went."""
        if not self.saving:
            return
        error, self.saving = self.saving.exception(), None
        if isinstance(error, StillWritten):
            self.changes.overtook_a_save(error.names)
        elif error:
            self._failed(error)
        else:
            self.changes.were_saved(self.listing)
            if self.failures:
                log.info("Saving works again.")
            self.failures, self.next_warning = 0, 0.0

    def _failed(self, error: BaseException) -> None:
        now = time.monotonic()
        self.next_try = now + min(2**self.failures, LONGEST_PAUSE_SECONDS)
        self.failures += 1
        if now >= self.next_warning:
            self.next_warning = now + REMINDER_SECONDS
            log.warning("A save failed, and will be tried again.\n%s", cause_of(error))
