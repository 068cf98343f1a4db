"""Temporary files that do not pile up: a signal removes them at once, and the next command those that a kill left."""

import contextlib
import shutil
import signal
import threading
import uuid
from collections.abc import Iterator
from pathlib import Path

from spotfit.storage.locks import is_abandoned, locked

_PREFIX = "spotfit-temporary-"


@contextlib.contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Lets the block's `finally` clauses run before SIGTERM or SIGHUP ends the process.

    A signal that is ignored or already has a handler is left alone. Only the main thread can listen.
    """
    received: list[int] = []

    def unwind(number: int, _: object) -> None:
        if not received:  # a second signal must not cut the cleaning short
            received.append(number)
            raise SystemExit(128 + number)

    deadly = []
    if threading.current_thread() is threading.main_thread():
        deadly = [each for each in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) == signal.SIG_DFL]
    try:
        for each in deadly:
            signal.signal(each, unwind)
        yield
    finally:
        for each in deadly:
            signal.signal(each, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])


@contextlib.contextmanager
def temporary_folder(parent: Path) -> Iterator[Path]:
    """Yields a private, empty folder in `parent`. It first removes those of processes that were killed."""
    for lock in parent.glob(f"{_PREFIX}*.lock"):
        if is_abandoned(lock):
            _remove(lock)
    # The lock lies beside the folder and comes first, so that no folder in use is ever without one.
    lock = parent / f"{_PREFIX}{uuid.uuid4().hex[:16]}.lock"
    with unwinding_on_signals(), locked(lock):
        try:
            lock.with_suffix("").mkdir(0o700)
            yield lock.with_suffix("")
        finally:
            _remove(lock)


def _remove(lock: Path) -> None:
    shutil.rmtree(lock.with_suffix(""), ignore_errors=True)
    with contextlib.suppress(OSError):  # another user's
        lock.unlink()
