"""The machine's log. It is masked as it is written, and reaches the bucket even if the disk takes none of it."""

from __future__ import annotations

import contextlib
import threading
from pathlib import Path
from typing import Any, Callable

from spotfit.remote.protocol import Heartbeat

from .mask import Mask

PART_CHARACTERS = 256 << 10
MOST_PARTS = 128  # that wait in RAM for the bucket


class Journal:
    """Keeps what the bucket still lacks in RAM, and a copy of all in `file`, for after a restart."""

    def __init__(self, file: Path, mask: Mask) -> None:
        self.file, self.mask, self.lock = file, mask, threading.Lock()
        self.parts, self.sent, self.tail = [""], "", ""
        self.size = 0
        """The file's, in bytes."""
        self.write("")
        self.inherited = self.size
        """How much of the file an earlier supervisor wrote. It is 0 once that has been taken up."""

    def write(self, text: str) -> None:
        """Adds text that is masked. It never fails."""
        with self.lock:
            self._queue(text)
            with contextlib.suppress(OSError), self.file.open("ab", buffering=0) as file:
                self.size = file.tell()
                self.size += file.write(text.encode(errors="replace"))

    def _queue(self, text: str) -> None:
        self.tail = (self.tail + text)[-4000:]
        if len(self.parts[-1]) >= PART_CHARACTERS:
            self.parts.append("")
        self.parts[-1] += text
        if len(self.parts) > MOST_PARTS:
            self.parts[1:3] = ["[vm] A part of the log is left out here, since the bucket could not take it.\n"]

    def copy(self, stream: Any) -> None:
        """Writes a program's output, until it ends."""
        with stream:
            for piece in self.mask.pieces(stream):
                self.write(piece)

    def take_up(self, shipped: int) -> None:
        """Queues what an earlier supervisor did not send. The secrets must be known: others write to the file too."""
        with self.lock:
            with contextlib.suppress(OSError), self.file.open("rb") as file:
                file.seek(shipped)
                text = file.read(max(0, self.inherited - shipped)).decode(errors="replace")
                for line in self.mask.cover(text).splitlines(keepends=True):
                    self._queue(line)
            self.inherited = 0

    def ship(self, heartbeat: Heartbeat, send: Callable[[bytes], None]) -> None:
        """Sends each part as the heartbeat's `log_part`. The last goes again as it grows, as few stores append."""
        with self.lock:
            count, size = len(self.parts), heartbeat.log_shipped if self.inherited else self.size
        for left in reversed(range(count)):
            part = self.parts[0]
            if part != self.sent:
                send(part.encode(errors="replace"))
                self.sent = part
            if left:
                with self.lock:
                    del self.parts[0]
                heartbeat.log_part, self.sent = heartbeat.log_part + 1, ""
        heartbeat.log_shipped = size
