"""Progress lines and messages stay apart, on a terminal and through a pipe."""

import contextlib
import importlib
import os
import pty
import re
import sys
import threading
import time

import pytest
from tqdm import tqdm

from spotfit import terminal as terminal_module
from spotfit.console import live_line, log, start_logging
from spotfit.terminal import terminal
from train.models.downloads import _bars_as_live_line

STEP = "step 1/2"


def screen_of(output):
    """The lines that a terminal shows after this output. It knows the few codes that rich and tqdm use."""
    lines, row, column = [""], 0, 0
    for piece in re.findall(r"\x1b\[\d*[A-Z]|[\r\n]|[^\x1b\r\n]+", output):
        if piece == "\r":
            column = 0
        elif piece == "\n":
            row, column = row + 1, 0
            lines.append("")
        elif piece == "\x1b[2K":
            lines[row] = ""
        elif piece in ("\x1b[1A", "\x1b[A"):
            row -= 1
        else:
            lines[row] = lines[row][:column].ljust(column) + piece + lines[row][column + len(piece) :]
            column += len(piece)
    return "\n".join(line.rstrip() for line in lines).rstrip().splitlines()


class Stderr:
    """A terminal or a pipe in place of this process's stderr, and all that has reached it."""

    def __init__(self, is_terminal):
        self.is_terminal = is_terminal
        self.reading, self.writing = pty.openpty() if is_terminal else os.pipe()
        self.output = b""
        self.reader = threading.Thread(target=self._read, daemon=True)
        self.reader.start()

    def _read(self):
        with contextlib.suppress(OSError):  # how a terminal ends
            while chunk := os.read(self.reading, 4096):
                self.output += chunk
        os.close(self.reading)

    def wait_for(self, text):
        while text.encode() not in self.output:
            time.sleep(0.005)

    def lines(self):
        sys.stderr.close()
        self.reader.join()
        return screen_of(self.output.decode())


@pytest.fixture(params=["terminal", "pipe"])
def start(request, monkeypatch):
    """Replaces stderr. That must happen within the test, since pytest puts its own back after each fixture."""
    monkeypatch.setattr(terminal_module, "REDRAW_SECONDS", 0.005)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "40")

    def replace_stderr():
        stderr = Stderr(request.param == "terminal")
        terminal.free_line()
        monkeypatch.setattr(sys, "stdout", sys.stdout)
        monkeypatch.setattr(sys, "stderr", os.fdopen(stderr.writing, "w"))
        start_logging()
        return stderr

    return replace_stderr


WRITERS = {
    "a message": lambda stderr: log.info("Saved."),
    "a library": lambda stderr: sys.stderr.write("Saved.\n"),
    "a worker": lambda stderr: terminal.relay(b"Saved.\n", stderr.writing),
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("step", [STEP, f"{STEP} | {'x' * 35}"])
def test_output_stays_clear_of_a_live_line_even_if_that_is_wrapped(start, writer, step):
    stderr = start()
    with live_line() as show:
        show(step)
        stderr.wait_for(STEP)
        WRITERS[writer](stderr)
        show("step 2/2")
    log.info("Done.")
    earlier = [] if stderr.is_terminal else [step]
    assert stderr.lines() == [*earlier, "Saved.", "step 2/2", "Done."]


@pytest.mark.parametrize("writer", WRITERS)
def test_output_stays_clear_of_a_librarys_bar(start, writer):
    stderr = start()
    with tqdm(total=2, bar_format="Loading {n}/{total}", mininterval=0, ncols=40, nrows=9) as bar:
        bar.update()
        WRITERS[writer](stderr)
        bar.update()
    assert stderr.lines() == ["Loading 1/2", "Saved.", "Loading 2/2"]


def test_another_programs_unfinished_line_is_ended_only_for_someone_else(start):
    stderr = start()
    for chunk in (b"\r1/3", b"\r2", b"/3"):
        terminal.relay(chunk, stderr.writing)
    log.warning("Full.")
    terminal.relay(b"\r3/3", stderr.writing)
    log.error("Killed.")
    assert stderr.lines() == ["2/3", "Warning: Full.", "3/3", "Killed."]


def test_the_hubs_stacked_bars_become_one_line(start, monkeypatch):
    hubs_bars = importlib.import_module("huggingface_hub.utils.tqdm")
    monkeypatch.setattr(hubs_bars, "progress_bar_states", {})  # an earlier test's worker may have turned them off
    stderr = start()
    with _bars_as_live_line("owner/name") as bar:
        received, written, files = bar(total=9000, unit="B"), bar(total=4000, unit="B"), bar(total=3)
        log.info("Data is ready.")
        for each, count in ((received, 2000), (written, 1000), (files, 1)):
            each.update(count)
        written.refresh()
    assert stderr.lines() == ["Data is ready.", "Downloading owner/name: 2.0 kB of 4.0 kB"]
