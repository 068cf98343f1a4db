"""Joins the lines that a script logs with the GPU's figures, in the run's metrics.jsonl."""

import json
import math
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from spotfit.console import log
from spotfit.runfolder.metrics_log import read_metrics
from spotfit.runfolder.records import METRICS
from train.gpu.telemetry import GpuSampler
from train.session import Session

TELEMETRY_SECONDS = 10
LONGEST_LINE = 1 << 20
_LARGEST_STEP = 2**53  # beyond it, a float cannot count


class Logged(NamedTuple):
    """How far metrics.jsonl has come: its last step, and its size."""

    step: int
    size: int


class ScriptMetrics:
    """Follows the file that a script logs to, and copies its new lines into the run."""

    def __init__(self, session: Session) -> None:
        self.own, self.joined = session.work / "script-metrics.jsonl", session.logs / METRICS
        self.own.touch()
        self.read_to, self.written_at = 0, time.monotonic()
        self.last_line = b""
        self.step = session.progress.step
        self.logged = Logged(self.step, self.joined.stat().st_size if self.joined.exists() else 0)
        self.first_new_step = self.step + 1 if self.logged.size else 0
        earlier = read_metrics(self.joined.read_bytes()).steps if self.logged.size else []
        self.resumed_names = {name for line in earlier if line["step"] == self.step for name in line}
        """The figures that the run has of the step that it resumes at."""
        self.gpu = GpuSampler(session.gpus[0].uuid) if session.gpus else None
        self.warnings: set[str] = set()

    def collect(self, has_ended: bool = False) -> int:
        """How many lines the script has added."""
        count, lines = 0, []
        try:
            for line in self._new_lines(has_ended):
                count += 1
                if line.strip() and (figures := self._figures(line)):
                    lines.append(figures)
            if not lines and self.gpu and time.monotonic() - self.written_at > TELEMETRY_SECONDS:
                lines = [{"step": self.step}]
            if lines:
                self._append(lines)
        except OSError as error:
            self._warn_once(f"Lines are missing from {METRICS}: %s", error)
        return count

    def _new_lines(self, has_ended: bool) -> Iterator[bytes]:
        if not self.own.exists():
            return
        with self.own.open("rb") as file:
            file.seek(self.read_to - len(self.last_line))
            if file.read(len(self.last_line)) != self.last_line:  # the script has begun the file anew
                self.read_to, self.last_line = file.seek(0), b""
            end = self.own.stat().st_size  # a script may write faster than this reads
            while self.read_to < end and (line := file.readline(LONGEST_LINE)):
                if not (line.endswith(b"\n") or len(line) == LONGEST_LINE or has_ended):
                    return
                self.read_to, self.last_line = file.tell(), line
                yield line

    def _figures(self, line: bytes) -> dict[str, Any] | None:
        """A line's figures with their step. None if it is odd, or if the run has it already."""
        try:
            figures = json.loads(line, parse_constant=_finite, parse_float=_finite, parse_int=_integer)
            step = self.step + 1 if figures.get("step") is None else int(figures["step"])
            if not 0 <= step <= _LARGEST_STEP:
                raise ValueError
        except (ValueError, TypeError, AttributeError, RecursionError):
            odd = "A line of $SPOTFIT_METRICS is left out, as others like it will be: %r\nLog JSON objects with a step."
            self._warn_once(odd, line[:80].decode(errors="replace").strip())
            return None
        if step < self.first_new_step and not self._adds_to_resumed_step(step, line):
            return None
        self.step = step
        return figures | {"step": step}

    def _adds_to_resumed_step(self, step: int, line: bytes) -> bool:
        """Whether the line has new figures of that step, such as the scores that follow a script's last one."""
        names = {name for figures in read_metrics(line).steps for name in figures}
        return step == self.step and not names <= self.resumed_names

    def _append(self, lines: list[dict[str, Any]]) -> None:
        added = (self.gpu.since_last_step() if self.gpu else {}) | {"time": round(time.time(), 3)}
        self.written_at = time.monotonic()
        with self.joined.open("ab") as joined:
            if joined.tell() > self.logged.size:  # half a line, from a full disk
                joined.truncate(self.logged.size)
            joined.writelines(json.dumps(line | added).encode() + b"\n" for line in lines)
        self.logged = Logged(self.step, self.joined.stat().st_size)

    def _warn_once(self, message: str, detail: object) -> None:
        if message not in self.warnings:
            self.warnings.add(message)
            log.warning(message, detail)


def _finite(text: str) -> float | None:
    return number if math.isfinite(number := float(text)) else None


def _integer(text: str) -> int | None:
    return None if _finite(text) is None else int(text)
