"""Joins the lines that a script logs with the GPU's figures, in the run's metrics.jsonl."""

import contextlib
import json
import time
from typing import Any

from spotfit.runfolder.records import METRICS
from train.gpu.telemetry import GpuSampler
from train.session import Session

TELEMETRY_SECONDS = 10


class ScriptMetrics:
    """Follows the file that a script logs to, and copies its new lines into the run."""

    def __init__(self, session: Session) -> None:
        self.own, self.joined = session.work / "script-metrics.jsonl", session.logs / METRICS
        self.own.touch()
        self.read_to, self.written_at = 0, time.monotonic()
        self.step = self.resumed_from = session.progress.step
        self.gpu = GpuSampler(session.gpus[0].uuid) if session.gpus else None

    def collect(self) -> int:
        """How many lines the script has added."""
        with self.own.open("rb") as file:
            file.seek(self.read_to)
            added = file.read()
        text = added[: added.rfind(b"\n") + 1]  # whole lines only
        self.read_to += len(text)
        lines: list[dict[str, Any]] = []
        for line in text.splitlines():
            with contextlib.suppress(ValueError, TypeError, AttributeError, OverflowError):
                figures = json.loads(line, parse_constant=lambda _: None)
                if (step := int(figures.get("step", self.step + 1))) > self.resumed_from:  # else it is there already
                    self.step = step
                    lines.append(figures | {"step": step})
        if not lines and self.gpu and time.monotonic() - self.written_at > TELEMETRY_SECONDS:
            lines = [{"step": self.step}]
        if lines:
            telemetry = self.gpu.since_last_step() if self.gpu else {}
            self.written_at = time.monotonic()
            with self.joined.open("a") as joined:
                joined.writelines(
                    json.dumps(line | telemetry | {"time": round(time.time(), 3)}) + "\n" for line in lines
                )
        return text.count(b"\n")
