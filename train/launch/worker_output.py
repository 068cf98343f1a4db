"""Passes on what the workers print, and finds in it the cause of an abort.

After a kernel has crashed, a worker often dies inside C++, in NCCL's watchdog or in a tensor's destructor. A library's
native code can crash too. The worker then writes no outcome, and only its last words tell it from one that was killed.
"""

import contextlib
import os
import re
import select
import threading
from typing import IO

from spotfit.console import MaskedChunks
from spotfit.terminal import terminal
from train.gpu.gpu_errors import defect_in, is_lost_gpu, reason_for
from train.session import Outcome

CRASHED = "A worker crashed"
_LAST_WORDS = re.compile(rb"what\(\): +(?:.*terminated with exception: )?(.*)\n")
# As faulthandler names each signal. Python 3.12 adds the hyphen.
_FATAL_SIGNAL = re.compile(
    rb"Fatal Python error: (Segmentation fault|Bus error|Illegal instruction|Floating.point exception|Aborted)"
)
_PIPE_BYTES = 1 << 20  # the most that a pipe holds, so one read empties it
_LONGEST_LINE = 4096


class WorkerOutput:
    """Copies the workers' pipe to this process's stderr, from a thread of its own."""

    def __init__(self, pipe: IO[bytes], has_own_loop: bool = False) -> None:
        self.has_own_loop = has_own_loop
        self.chunks = 0
        """It grows whenever they print."""
        self.abort: Outcome | None = None
        """How the first worker ended that crashed, or aborted on a GPU's error."""
        self._pipe, self._open_line, self._lock = pipe, b"", threading.Lock()
        self._masked = MaskedChunks()
        os.set_blocking(pipe.fileno(), False)
        threading.Thread(target=self._relay, daemon=True).start()

    def catch_up(self) -> None:
        """Takes in all that has been printed so far. The pipe's end may never come: a worker's child can hold it."""
        with self._lock, contextlib.suppress(BlockingIOError):
            if not self._pipe.closed and (chunk := os.read(self._pipe.fileno(), _PIPE_BYTES)):
                self._take(chunk)

    def finish(self) -> None:
        """Passes on the last of the output, once the workers have ended."""
        self.catch_up()
        with self._lock:
            _show(self._masked.rest())

    def _relay(self) -> None:
        arrivals = select.poll()
        arrivals.register(self._pipe, select.POLLIN)
        while not any(event & select.POLLHUP for _, event in arrivals.poll()):
            self.catch_up()
        self.finish()
        with self._lock:
            self._pipe.close()

    def _take(self, chunk: bytes) -> None:
        self.chunks += 1
        _show(self._masked.take(chunk))
        text = self._open_line + chunk
        self._open_line = text.rpartition(b"\n")[2][-_LONGEST_LINE:]
        endings = [
            self.abort,
            *(
                _outcome_of_abort(words.decode(errors="replace"), self.has_own_loop)
                for words in _LAST_WORDS.findall(text)
            ),
            *(_outcome_of_signal(name.decode(errors="replace")) for name in _FATAL_SIGNAL.findall(text)),
        ]
        self.abort = min(filter(None, endings), key=lambda each: each.is_secondary, default=None)


def _show(output: bytes) -> None:
    with contextlib.suppress(OSError):  # a closed terminal must not end a run
        terminal.relay(output)


def _outcome_of_abort(words: str, has_own_loop: bool) -> Outcome | None:
    if is_lost_gpu(words):
        return Outcome(state="interrupted", reason=reason_for(words))
    return Outcome(state="failed", reason=reason_for(words, has_own_loop)) if defect_in(words) else None


def _outcome_of_signal(name: str) -> Outcome:
    crashed = f"{CRASHED} in native code ({name}). Its stack is above."
    if name == "Illegal instruction":
        fix = "A library needs an instruction that this processor lacks. Use a newer machine."
        return Outcome(state="failed", reason=f"{crashed}\n{fix}")
    fix = "Run the same command again to resume."
    if name == "Bus error":
        fix = (
            "Check that scratch and /dev/shm have room, and that no model file is being changed, "
            "then run the same command again to resume."
        )
    # NCCL aborts a worker that has lost another, whose own fault is then the one to report.
    return Outcome(state="interrupted", reason=f"{crashed}\n{fix}", is_secondary=name == "Aborted")
