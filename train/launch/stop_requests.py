"""Requests to stop: signals, and the file through which an eviction notice arrives."""

import os
import signal
import time
from pathlib import Path

from spotfit.errors import TransientError

DEFAULT_GRACE_SECONDS = 600  # whoever stops the machine sets the real limit


class StopRequests:
    """Collects the requests to stop, and times the grace that follows the first."""

    def __init__(self) -> None:
        self.signals: list[str] = []
        self.asked_at: float | None = None
        self.interrupts_at_once = True
        """Before training begins there is nothing to save."""
        self.notice = Path(named) if (named := os.environ.get("SPOTFIT_STOP_FILE")) else None

    def on_signal(self, received: signal.Signals) -> None:
        self.signals.append(received.name)
        if self.interrupts_at_once:
            self.interrupts_at_once = False
            raise StoppedEarly

    def reason(self) -> str | None:
        reason = self.signals[0] if self.signals else None
        if not reason and self.notice and self.notice.exists():
            reason = self.notice.read_text().strip()[:200] or "an eviction notice"
        if reason and self.asked_at is None:
            self.asked_at = time.monotonic()
        return reason

    def is_out_of_time(self) -> bool:
        grace = float(os.environ.get("SPOTFIT_STOP_SECONDS", DEFAULT_GRACE_SECONDS))
        return self.signals.count("SIGINT") > 1 or (
            self.asked_at is not None and time.monotonic() - self.asked_at > grace
        )


class StoppedEarly(BaseException):
    """A stop before training began. Like KeyboardInterrupt, it passes through every retry."""

    def as_error(self) -> TransientError:
        return TransientError("Stopped before training began.\nRun the same command again to go on.")
