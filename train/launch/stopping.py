"""Requests to stop: signals, and the file through which an eviction notice arrives."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from spotfit.errors import PassingError

DEFAULT_GRACE_SECONDS = 600  # whoever stops the machine sets the real limit


class StopRequests:
    def __init__(self) -> None:
        self.signals: list[str] = []
        self.asked_at: float | None = None
        self.interrupts_at_once = True
        """Before training begins there is nothing to save."""
        self.notice = Path(named) if (named := os.environ.get("SPOTFIT_STOP_FILE")) else None

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        wanted = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
        if threading.current_thread() is not threading.main_thread():
            wanted = ()  # type: ignore[assignment]
        # A signal that is ignored, as SIGHUP is under nohup, stays ignored.
        before = {
            each: signal.signal(each, self._on_signal)
            for each in wanted
            if each != signal.SIGHUP or signal.getsignal(each) != signal.SIG_IGN
        }
        try:
            yield
        finally:
            for each, handler in before.items():
                signal.signal(each, handler)

    def _on_signal(self, number: int, _: object) -> None:
        self.signals.append(signal.Signals(number).name)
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
    """Like KeyboardInterrupt, it passes through every retry."""

    def as_error(self) -> PassingError:
        return PassingError("Stopped before training began.\nRun the same command again to go on.")
