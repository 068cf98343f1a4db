"""What a run folder tells of a run, gathered for its report."""

import base64
import contextlib
import io
import json
import math
import re
from datetime import datetime
from itertools import pairwise
from typing import Any, NamedTuple

from PIL import Image
from pydantic import BaseModel, TypeAdapter, ValidationError

from spotfit.console import counted
from spotfit.errors import SpotfitError
from spotfit.masking import masked
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.metrics_log import read_metrics
from spotfit.runfolder.records import METRICS, QUOTE, Quote, Status
from spotfit.runfolder.soundness import checked_status
from spotfit.specs.task_spec import spec_of

STEPS_WITH_PREVIEWS = 8
PREVIEWS_IN_A_STEP = 6
THUMBNAIL_SIDE = 320


class Stretch(NamedTuple):
    """A part of the run's timeline."""

    kind: str
    """`starting`, `training`, or `lost`: steps that were trained again, and the wait for the next start."""
    seconds: float
    text: str


class _Reply(BaseModel):
    prompt: str
    reply: str
    stopped: bool


class _ClassScores(BaseModel):
    f1: float
    texts: int


class _Confusion(BaseModel):
    rows: list[list[int]] = []


class _Evaluation(BaseModel):
    classes: dict[str, _ClassScores]
    confusion: _Confusion


# What the page reads of a language model's preview, and of a classifier's.
_TEXT_PREVIEW: TypeAdapter[_Reply | _Evaluation] = TypeAdapter(_Reply | _Evaluation)


class History:
    """A run's recipe, status, metrics, starts and previews, as of the last `read`.

    It can be read again while the run goes on, and then fetches only the previews that are new.
    """

    def __init__(self, run: RunFolder) -> None:
        self.run = run
        self.fetched: dict[str, dict[str, Any]] = {}
        """The attempts' claims and the previews, by file name. They never change."""

    def read(self, metrics: bytes | None = None, status: Status | None = None) -> "History":
        """Reads the run folder. A caller that has newer `metrics` and `status` than it holds gives those."""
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
        self.starts = [start for start in map(self._start_time, run.store.names("attempts")) if start]
        self.previews = self._previews()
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

    def _start_time(self, name: str) -> float | None:
        """When an attempt claimed the run. None if its claim cannot be read."""
        with contextlib.suppress(ValueError, KeyError, TypeError):
            if name not in self.fetched:
                self.fetched[name] = json.loads(self.run.store.read(f"attempts/{name}") or b"")
            return datetime.fromisoformat(self.fetched[name]["started"]).timestamp()
        return None

    def series(self, name: str) -> list[tuple[float, float]]:
        """The step and the value of each finite measurement of a metric."""
        return [(step["step"], step[name]) for step in self.steps if name in step]

    def last(self, name: str) -> float | None:
        return points[-1][1] if (points := self.series(name)) else None

    def waiting(self) -> list[tuple[float, float]]:
        """The percentage of each step's time that went on waiting for data. The first step is left out."""
        timed = (step for step in self.steps[1:] if step.get("step_seconds") and "data_wait" in step)
        return [(step["step"], min(100, 100 * step["data_wait"] / step["step_seconds"])) for step in timed]

    def timeline(self) -> list[Stretch]:
        """Where the time went, start by start."""
        stretches = []
        for number, (start, end) in enumerate(pairwise([*self.starts, math.inf]), 1):
            kept = [step for step in self.steps if start <= step.get("time", 0) < end]
            lost_from = start
            when = f"in start {number}, before a save"
            if kept:
                first, last = kept[0], kept[-1]
                begun = max(start, first["time"] - first.get("step_seconds", 0))
                steps = f"Steps {first['step']:,} to {last['step']:,}"
                stretches.append(Stretch("starting", begun - start, f"Start {number}"))
                stretches.append(Stretch("training", last["time"] - begun, steps))
                lost_from = last["time"]
                when = f"after step {last['step']:,}"
            if end < math.inf:
                stretches.append(Stretch("lost", end - lost_from, f"Evicted or stopped {when}"))
        return stretches

    def _previews(self) -> dict[int, list[dict[str, Any]]]:
        """The previews of a few steps, spread evenly over the run and ending with its last."""
        by_step: dict[int, list[tuple[str, str]]] = {}
        for name in self.run.store.names("samples"):
            if found := re.fullmatch(r"step-(\d+)-(\w+)\.(png|json)", name):
                by_step.setdefault(int(found[1]), []).append((name, found[2]))
        steps = sorted(by_step)
        if not spec_of(self.recipe).previews_show_progress:
            steps = steps[-1:]
        count = min(len(steps), STEPS_WITH_PREVIEWS)
        chosen = [steps[(at + 1) * len(steps) // count - 1] for at in range(count)]
        return {step: [self._preview(*each) for each in by_step[step][:PREVIEWS_IN_A_STEP]] for step in chosen}

    def _preview(self, name: str, number: str) -> dict[str, Any]:
        """One file of `samples/`, as the page shows it. It is empty if the file cannot be read."""
        try:
            if name not in self.fetched:
                content = self.run.store.read(f"samples/{name}") or b""
                if name.endswith(".json"):
                    self.fetched[name] = _TEXT_PREVIEW.validate_json(content).model_dump()
                else:
                    self.fetched[name] = self._picture(content, int(number))
        except (ValueError, OSError, SyntaxError):  # Pillow raises the last for a broken PNG
            self.faults.append(f"samples/{name} cannot be read.")
        return self.fetched.get(name, {})

    def _picture(self, content: bytes, number: int) -> dict[str, Any]:
        picture = Image.open(io.BytesIO(content))
        picture.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
        jpeg = io.BytesIO()
        picture.convert("RGB").save(jpeg, "JPEG", quality=88)
        prompts = self.recipe.preview.prompts or self.frozen.preview_prompts
        caption = prompts[number] if number < len(prompts) else ""
        # It is masked here, since the page cuts it short.
        return {"jpeg": base64.b64encode(jpeg.getvalue()).decode(), "caption": masked(caption)}
