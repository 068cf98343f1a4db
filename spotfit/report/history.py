"""What a run folder tells of a run, gathered for its report."""

import contextlib
import json
import math
import os
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from spotfit.console import counted
from spotfit.errors import SpotfitError
from spotfit.report.preview_files import PreviewFiles
from spotfit.report.timeline import Start, Timeline
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.manifests import Manifest
from spotfit.runfolder.metrics_log import read_metrics
from spotfit.runfolder.records import METRICS, QUOTE, Claim, Quote, Status
from spotfit.runfolder.soundness import checked_status
from spotfit.specs.task_spec import spec_of


class History:
    """A run's recipe, status, metrics, starts, snapshots and previews, as of the last `read`.

    It can be read again while the run goes on, and then fetches only what is new.
    """

    def __init__(self, run: RunFolder, name: str | None = None) -> None:
        """`name` is for a run on another machine, whose location may mean nothing on the user's."""
        self.run = run
        self.reference = name or _short_location(run)
        """The value of `--run` with which the user reaches it."""
        self.previews = PreviewFiles(run.store)
        self.snapshots: dict[int, Manifest] = {}
        """What `export` can fetch, by step. The finished model is among them."""
        self._starts: dict[str, Start] = {}
        self._manifests: dict[str, Manifest | None] = {}

    def read(self, metrics: bytes | None = None, status: Status | None = None, seconds: float = math.inf) -> "History":
        """Reads the run folder. A caller that has newer `metrics` and `status` than it holds gives those.

        Previews that cannot be fetched within `seconds` wait for the next read.
        """
        run = self.run
        if not (stored := run.read_recipe()):
            if run.exists():
                raise run.lost_recipe()
            raise SpotfitError(f"There is no run at {run.location}.\nName one with --run.")
        self.recipe, self.frozen = stored
        self.status = status or checked_status(run)
        self.faults: list[str] = []
        """A sentence on each thing that the page lacks, because it cannot be read."""
        self.steps = self._steps(run.store.read(METRICS) or b"" if metrics is None else metrics)
        self.quote = self._quote()
        self.starts = [start for start in map(self._start, run.store.names("attempts")) if start]
        self.model = self._manifest("model")
        self.snapshots = self._snapshots()
        self.faults += self.previews.read(seconds, only_last=not spec_of(self.recipe).previews_show_progress)
        self.stretches = self._timeline().stretches()
        return self

    def _steps(self, metrics: bytes) -> list[dict[str, Any]]:
        if self.status.state == "running":
            metrics = metrics.rpartition(b"\n")[0]  # the last line may be half written
        steps, odd_lines = read_metrics(metrics)
        if odd_lines:
            self.faults.append(f"{counted(odd_lines, 'line')} of {METRICS} cannot be read.")
        last = max((step["step"] for step in steps), default=0)
        if self.status.state == "finished" and last < self.status.step:
            self.faults.append(f"{METRICS} ends at step {last:,}, before the run did.")
        return steps

    def _quote(self) -> Quote | None:
        if (content := self.run.store.read(QUOTE)) is not None:
            try:
                return Quote.model_validate_json(content)
            except ValidationError:
                self.faults.append(f"{QUOTE} cannot be read.")
        return None

    def _start(self, name: str) -> Start | None:
        """None if the attempt's claim cannot be read."""
        if name not in self._starts:
            with contextlib.suppress(ValueError):
                claim = Claim.model_validate(json.loads(self.run.store.read(f"attempts/{name}") or b""))
                self._starts[name] = Start(int(name), datetime.fromisoformat(claim.started).timestamp(), claim.found)
        return self._starts.get(name)

    def _snapshots(self) -> dict[int, Manifest]:
        found = []
        for name in self.run.committed("snapshots"):
            self._manifests[name] = self._manifests.get(name) or self._manifest(name)
            if not self._manifests[name]:
                self.faults.append(f"{name} is damaged.")
            found.append(self._manifests[name])
        return {each.step: each for each in (*found, self.model) if each}

    def _manifest(self, name: str) -> Manifest | None:
        with contextlib.suppress(SpotfitError):  # one that claims a newer format
            return self.run.read_manifest(name)
        return None

    def _timeline(self) -> Timeline:
        names = (Path(name).stem for name in self.run.store.names("refits"))
        return Timeline(
            starts=self.starts,
            steps=self.steps,
            snapshots=self.snapshots,
            model_step=self.model.step if self.model else None,
            previewed=self.previews.steps,
            keeps_snapshots=bool(self.recipe.checkpoint.snapshot_every) and not spec_of(self.recipe).has_own_loop,
            refitted={int(name) for name in names if name.isdecimal()},
        )

    def series(self, name: str) -> list[tuple[float, float]]:
        """The step and the value of each finite measurement of a metric."""
        return [(step["step"], step[name]) for step in self.steps if name in step]

    def last(self, name: str) -> float | None:
        return points[-1][1] if (points := self.series(name)) else None

    def waiting(self) -> list[tuple[float, float]]:
        """The percentage of each step's time that went on waiting for data. The first step is left out."""
        timed = (step for step in self.steps[1:] if step.get("step_seconds") and "data_wait" in step)
        return [(step["step"], min(100, 100 * step["data_wait"] / step["step_seconds"])) for step in timed]


def _short_location(run: RunFolder) -> str:
    """From the current folder if it lies below that. It keeps a slash, or `--run` would take it for a name."""
    if run.path and run.path.is_relative_to(here := os.getcwd()):
        relative = run.path.relative_to(here).as_posix()
        return relative if "/" in relative and not relative.startswith(("-", "~")) else f"./{relative}"
    return run.location
