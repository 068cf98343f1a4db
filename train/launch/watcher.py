"""While the workers train: the progress line, the heartbeat, and the logs on their way to a bucket."""

import contextlib
import os
import threading
import time
from collections import deque
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from spotfit.console import duration_text, log
from spotfit.errors import SpotfitError
from spotfit.inputs.folder_contents import walk
from spotfit.report.history import History
from spotfit.report.page import REPORT_PAGE, report_page
from spotfit.runfolder.folder import RunFolder, Superseded
from spotfit.runfolder.metrics_log import read_metrics
from spotfit.runfolder.records import LOGS, METRICS, State, Status
from spotfit.specs.task_spec import spec_of
from spotfit.storage.store import replacing
from train.session import REPORT, Report, Session

HEARTBEAT_SECONDS = {"folder": 1, "bucket": 10}
FIRST_PAGE_SECONDS, PAGE_SECONDS = 5, 30
# The time that one page may spend on fetching previews. A new start has them all to fetch, and heartbeats wait.
PREVIEW_SECONDS, LAST_PREVIEW_SECONDS = 3, 60
_SHOWN = {"epoch", "samples", "step_seconds", "data_wait"}


class SignOfLife(BaseModel):
    """What a remote machine's supervisor learns of the run. While it stays the same, the run counts as stalled."""

    step: int
    total_steps: int | None = None
    seconds_left: float | None = None
    activity: int | None = None
    """Of a script, which need not count steps."""


def tell_supervisor(sign: SignOfLife) -> None:
    """Leaves the progress where a remote machine's supervisor looks for signs of life."""
    if folder := os.environ.get("SPOTFIT_SUPERVISOR"):
        with contextlib.suppress(OSError), replacing(Path(folder, "progress.json")) as partial:
            partial.write_text(sign.model_dump_json(exclude_none=True))


class Watcher:
    """Follows the workers' logs, and publishes the run's status and report from a background thread."""

    def __init__(self, session: Session, run: RunFolder) -> None:
        self.session, self.run = session, run
        step = session.progress.step
        self.status = Status(
            state="running", step=step, resumed_from=step if session.checkpoint else None, attempt=session.attempt
        )
        self.status.processes = session.processes
        self.metrics = session.logs / METRICS
        self.read_to = self.metrics.stat().st_size if self.metrics.exists() else 0
        self.recent: deque[dict[str, Any]] = deque(maxlen=20)
        self.total_steps = session.frozen.schedule_steps
        self.supervisor = Path(named) if (named := os.environ.get("SPOTFIT_SUPERVISOR")) else None
        is_remote = self.supervisor or "SLURM_JOB_ID" in os.environ
        self.history = History(run, session.recipe.name if is_remote else None)
        self.page_due = time.monotonic() + FIRST_PAGE_SECONDS
        self.told = (-1, -1)
        self.shipped: dict[str, int] = {}
        self.superseded: Superseded | None = None
        self.ended = threading.Event()
        if not run.path:  # a bucket may hold what a killed start logged past its checkpoint
            for name in LOGS:
                if not (session.logs / name).exists():
                    run.store.remove(name)
        self._publish()
        self.thread = threading.Thread(target=self._beat, daemon=True)
        self.thread.start()

    def progress_line(self) -> str | None:
        """The line for the user's terminal. None unless there is a new step."""
        if report := Report.read(self.session.work / REPORT):
            self.total_steps, self.status.processes = report.total_steps, report.processes
            self.status.skipped, self.status.verdict = report.skipped, report.verdict
            self.status.cut, self.status.cut_share = report.cut, report.cut_share
        if spec_of(self.session.recipe).has_own_loop:
            self._follow_script(report)
            return None
        # Someone else's lines in the log must not end a run.
        steps = [line for line in read_metrics(self._new_lines()).steps if line.keys() >= _SHOWN]
        if not steps:
            return None
        self.recent.extend(steps)
        last = self.recent[-1]
        self.status.step = last["step"]
        seconds = sum(each["step_seconds"] for each in self.recent) or 1e-6
        losses = [each["loss"] for each in self.recent if "loss" in each]
        seconds_left = max(0, self.total_steps - last["step"]) * seconds / len(self.recent)
        tell_supervisor(SignOfLife(step=last["step"], total_steps=self.total_steps, seconds_left=seconds_left))
        parts = [
            f"step {last['step']:,}/{max(self.total_steps, last['step']):,}",
            f"epoch {last['epoch'] + 1}",
            f"loss {sum(losses) / len(losses):.4f}" if losses else "no loss",
            f"{sum(each['samples'] for each in self.recent) / seconds:.1f} samples/s",
            f"data wait {sum(each['data_wait'] for each in self.recent) / seconds:.0%}",
        ]
        if self.session.recipe.train.optimizer == "prodigy" and "lr" in last:  # no recipe says what it is
            parts.append(f"lr {last['lr']:.2e}")
        if "gpu_utilization" in last:
            parts.append(f"GPU {last['gpu_utilization']}%")
        parts.append(f"{duration_text(seconds_left)} left")
        return " | ".join(parts)

    def _follow_script(self, report: Report | None) -> None:
        """Passes on a script's signs of life. It prints its own progress, and need not count steps."""
        if report and (report.step, report.activity) != self.told:
            self.status.step, self.told = report.step, (report.step, report.activity)
            tell_supervisor(SignOfLife(step=report.step, activity=report.activity))

    def _new_lines(self) -> bytes:
        if not self.metrics.exists():
            return b""
        with self.metrics.open("rb") as file:
            file.seek(self.read_to)
            whole = file.read().rpartition(b"\n")[0]
        if whole:
            self.read_to += len(whole) + 1  # and the last line's end
        return whole

    def _beat(self) -> None:
        pause = float(HEARTBEAT_SECONDS["folder" if self.run.path else "bucket"])
        shortest, is_failing = pause, False
        while not self.ended.wait(pause):
            started = time.monotonic()
            try:
                self._publish()
                is_failing = False
            except Superseded as error:
                self.superseded = error
                return
            except (SpotfitError, OSError) as error:
                if not is_failing:
                    log.warning("The status cannot be written, but training goes on: %s", error)
                is_failing = True
            pause = min(60, max(shortest, 10 * (time.monotonic() - started)))

    def _publish(self) -> None:
        self.run.check_latest(self.session.attempt)
        if not self.run.path:
            self._upload_logs()
        if self.supervisor:
            with contextlib.suppress(OSError, ValueError):
                self.status.spend = round(float((self.supervisor / "spend").read_text()), 4)
        self.run.write_status(self.status)
        if self.status.state != "running" or time.monotonic() > self.page_due:
            self._write_page()

    def _upload_logs(self) -> None:
        for name in walk(str(self.session.logs)):
            path: Path = self.session.logs / name
            if path.is_file() and path.stat().st_size != self.shipped.get(name):
                content = path.read_bytes()
                self.run.store.write(name, content[: content.rfind(b"\n") + 1] if name in LOGS else content)
                self.shipped[name] = len(content)

    def _write_page(self) -> None:
        started = time.monotonic()
        try:
            metrics = self.metrics.read_bytes() if self.metrics.exists() else b""
            seconds = LAST_PREVIEW_SECONDS if self.status.state == "finished" else PREVIEW_SECONDS
            self.run.store.write(REPORT_PAGE, report_page([self.history.read(metrics, self.status, seconds)]))
        except Exception as error:  # a page is never worth a run
            log.warning("%s cannot be written: %s", REPORT_PAGE, error)
        self.page_due = time.monotonic() + max(PAGE_SECONDS, 50 * (time.monotonic() - started))

    def end(self, state: State, reason: str | None) -> None:
        self.ended.set()
        self.thread.join()
        self.progress_line()
        self.status.state, self.status.reason = state, reason
        self._publish()
