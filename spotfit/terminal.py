"""Keeps apart all who write to this process's stderr: messages, live lines, libraries' bars and other programs.

A progress line has no end, so whatever is written next would run into it. Here a live line is rubbed out first, and
drawn again below. Any other unfinished line is ended.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import TextIO

REDRAW_SECONDS = 0.25
UNFINISHED_SECONDS = 5  # a live line waits this long for another writer to go on with its line


class Terminal:
    """What stands on the last line of stderr, be that a terminal or a pipe, and who wrote it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # `write` is called within `own_line`
        self._clear: Callable[[], object] | None = None
        """Frees the last line for another writer. None if the cursor is at the start of an empty one."""
        self._writer: object = None
        """Who may go on with the last line. None if it is a live line."""
        self._is_bar = False
        self._written_at = 0.0

    def write(self, stream: TextIO, text: str) -> None:
        """Writes to one of this process's streams. A library's bar and its warnings share that stream."""
        if not text:
            return
        with self._lock:
            interrupts_bar = self._is_bar and not text.startswith(("\r", "\n", "\x1b"))
            if interrupts_bar or self._writer is not stream:
                self.free_line()
            stream.write(text)
            self._note(stream, text, lambda: _end_line(stream))
            stream.flush()

    def relay(self, output: bytes, descriptor: int = 2) -> None:
        """Passes on another program's output, unchanged."""

        def put(content: bytes) -> None:
            with open(descriptor, "wb", closefd=False) as file:
                file.write(content)

        if not output:
            return
        with self._lock:
            if self._writer != descriptor:
                self.free_line()
            put(output)
            self._note(descriptor, output.decode(errors="replace"), lambda: put(b"\n"))

    def _note(self, writer: object, text: str, end_line: Callable[[], object]) -> None:
        last_line = text.rpartition("\n")[2]
        self._clear = end_line if last_line else None
        self._writer, self._written_at = writer, time.monotonic()
        self._is_bar = "\r" in last_line.rstrip()

    def free_line(self) -> None:
        """Puts the cursor at the start of an empty line."""
        with self._lock:
            clear, self._clear, self._is_bar = self._clear, None, False
            if clear:
                with contextlib.suppress(OSError, ValueError):  # that writer's stream has been closed
                    clear()

    @contextlib.contextmanager
    def own_line(self) -> Iterator[None]:
        """What the block writes starts on an empty line, and nothing comes between its parts."""
        with self._lock:
            self.free_line()
            yield

    @contextlib.contextmanager
    def live_line(self, stream: TextIO, current_text: Callable[[], str]) -> Iterator[None]:
        """Keeps a text below all other output on a terminal, and leaves its last state there."""
        # rich's own `Live` keeps clear only of whole lines that are printed through it.
        from rich.console import Console
        from rich.live_render import LiveRender
        from rich.text import Text

        console, has_ended = Console(file=stream), threading.Event()

        def draw(text: str) -> None:
            render = LiveRender(Text(text))
            with self.own_line(), contextlib.suppress(OSError):  # a closed terminal must not end a run
                console.print(render, end="")
                self._clear, self._writer = lambda: console.control(render.position_cursor()), None

        def keep_drawing() -> None:
            while not has_ended.wait(REDRAW_SECONDS):
                text = current_text()
                with self._lock:
                    if text and not self._is_being_written():
                        draw(text)

        drawer = threading.Thread(target=keep_drawing, daemon=True)
        drawer.start()
        try:
            yield
        finally:
            has_ended.set()
            drawer.join()
            if text := current_text():
                with self.own_line(), contextlib.suppress(OSError):
                    console.print(Text(text))

    def _is_being_written(self) -> bool:
        is_unfinished = self._clear is not None and self._writer is not None
        return is_unfinished and time.monotonic() - self._written_at < UNFINISHED_SECONDS


def _end_line(stream: TextIO) -> None:
    stream.write("\n")
    stream.flush()


terminal = Terminal()
