"""What users see in the terminal. Messages and progress go to stderr, so that stdout holds only results."""

import io
import logging
import os
import re
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

from spotfit.errors import SpotfitError, explain_os_error
from spotfit.masking import masked
from spotfit.terminal import terminal

log = logging.getLogger("spotfit")
PLAIN_PROGRESS_SECONDS = 10
LONGEST_HELD_BYTES = 16_384
_LAST_WORD = re.compile(rb"(?<!\S)\S*\Z")


class _MaskedStream:
    """A text stream that writes no secret. If progress is shown in the same place, it keeps clear of that."""

    def __init__(self, stream: TextIO, meets_progress: bool) -> None:
        self.unmasked = stream
        self._meets_progress = meets_progress

    def write(self, text: str) -> int:
        if self._meets_progress:
            terminal.write(self.unmasked, masked(text))
        else:
            self.unmasked.write(masked(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.unmasked, name)


class MaskedChunks:
    """Masks another program's output, which comes in chunks that may end in the middle of a secret."""

    def __init__(self) -> None:
        self._held = b""

    def take(self, chunk: bytes) -> bytes:
        """What can be shown now. An unfinished word waits for its end, but not in a progress bar, which has none."""
        text = self._held + chunk
        last_line = text.rpartition(b"\n")[2]
        word = _LAST_WORD.findall(last_line)[0]
        self._held = b"" if b"\r" in last_line or len(word) > LONGEST_HELD_BYTES else word
        return masked_bytes(text.removesuffix(self._held))

    def rest(self) -> bytes:
        """What is still held, once the program has ended."""
        held, self._held = self._held, b""
        return masked_bytes(held)


def masked_bytes(output: bytes) -> bytes:
    return masked(output.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def mask_output() -> None:
    """Masks all that this process prints from now on, be it a result, a traceback or a library's warning."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr does, where the locale is not UTF-8
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) and not isinstance(stream, _MaskedStream):
            setattr(sys, name, _MaskedStream(stream, meets_progress=name == "stderr" or stream.isatty()))


class _Stderr(logging.Handler):
    """Prints to whatever `sys.stderr` is at the time, on a line of the message's own."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        try:
            with terminal.own_line():
                print(prefix + masked(self.format(record)), file=sys.stderr, flush=True)
        except OSError:  # a closed terminal must not end a run
            return


def start_logging(level: int = logging.INFO) -> None:
    """Sends Spotfit's messages to stderr, as plain lines, and masks all output."""
    mask_output()
    log.handlers = [_Stderr()]
    log.setLevel(level)
    log.propagate = False


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turns the faults that users can fix into a message and an exit status."""
    try:
        yield
    except SpotfitError as error:
        log.error("%s", error)
        raise SystemExit(error.exit_status) from None
    except OSError as error:
        log.error("%s", explain_os_error(error))
        raise SystemExit(1) from None


@contextmanager
def live_line() -> Iterator[Callable[[str], None]]:
    """Yields a function that redraws one line on a terminal, and prints it now and then elsewhere."""
    can_redraw = sys.stderr.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")
    with _redrawn_line() if can_redraw else _repeated_line() as show:
        yield show


@contextmanager
def _redrawn_line() -> Iterator[Callable[[str], None]]:
    latest = ""

    def show(text: str) -> None:
        nonlocal latest
        latest = text

    with terminal.live_line(getattr(sys.stderr, "unmasked", sys.stderr), lambda: masked(latest)):
        yield show


@contextmanager
def _repeated_line() -> Iterator[Callable[[str], None]]:
    shown_at = -float("inf")
    latest = shown = ""

    def show(text: str) -> None:
        nonlocal shown_at, latest, shown
        latest = text
        if time.monotonic() - shown_at >= PLAIN_PROGRESS_SECONDS:
            log.info("%s", text)
            shown, shown_at = text, time.monotonic()

    yield show
    if latest != shown:
        log.info("%s", latest)


def count_text(number: float) -> str:
    """A count to three figures, as in 7.24B."""
    for unit, scale in (("T", 1e12), ("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if number >= scale:
            return f"{number / scale:.3g}{unit}"
    return f"{number:.3g}"


def size_text(size: float) -> str:
    """A number of bytes, as in `1.5 GB`."""
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} B"


def duration_text(seconds: float) -> str:
    """A time, as in `1:05:09`."""
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """A number with its noun, as in `1 row` or `1,200 rows`."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def table_text(rows: Sequence[Sequence[str]]) -> str:
    """The rows as indented lines, with their columns aligned."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def confirm(question: str, already: bool) -> None:
    """Asks the user, unless they have `already` agreed by `--yes`. Any answer but yes raises an error."""
    if already:
        return
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise SpotfitError("Nothing was changed.\nAnswer y, or pass --yes.")


@contextmanager
def on_stop_signals(handle: Callable[[signal.Signals], object]) -> Iterator[None]:
    """Calls `handle` for SIGINT, SIGTERM and SIGHUP within the block.

    SIGHUP stays ignored where it is, as under nohup. Only the main thread can listen, so in another this does nothing.
    """
    wanted = []
    if threading.current_thread() is threading.main_thread():
        wanted = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            wanted.append(signal.SIGHUP)
    before = {each: signal.signal(each, lambda number, _: handle(signal.Signals(number))) for each in wanted}
    try:
        yield
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)
