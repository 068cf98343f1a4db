"""What a run folder tells of a run, gathered for its report."""

import base64
import contextlib
import io
import json
import math
import re
from datetime import datetime
from typing import Any, NamedTuple

from PIL import Image

from spotfit.errors import SpotfitError
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.records import METRICS, QUOTE, Quote, Status
from spotfit.specs.task_spec import spec_of

STEPS_WITH_PREVIEWS, PREVIEWS_IN_A_STEP, THUMBNAIL_SIDE = 8, 6, 320


class Stretch(NamedTuple):
    kind: str
    """`starting`, `training`, or `lost`: steps that were trained again, and the wait for the next start."""
    seconds: float
    text: str


class History:
    """It can be read again while the run goes on, and then fetches only the previews that are new."""

    def __init__(self, run: RunFolder) -> None:
        self.run, self.fetched = run, dict[str, dict[str, Any]]()

    def read(self, metrics: bytes | None = None) -> "History":
        store, stored = self.run.store, self.run.read_recipe()
        if not stored:
            raise SpotfitError(f"There is no run at {self.run.location}.\nName one with --run.")
        (self.recipe, self.frozen), self.status = stored, self.run.read_status() or Status(state="interrupted")
        self.steps: list[dict[str, Any]] = []
        for line in (store.read(METRICS) or b"" if metrics is None else metrics).splitlines():
            with contextlib.suppress(ValueError):  # the last may be half written
                self.steps.append(json.loads(line))
        self.quote = Quote.model_validate_json(content) if (content := store.read(QUOTE)) else None
        self.starts = [start for name in store.names("attempts") if (start := self._claim(name))]
        self.previews = self._previews()
        return self

    def _claim(self, name: str) -> float | None:
        with contextlib.suppress(ValueError, KeyError):
            if name not in self.fetched:
                self.fetched[name] = json.loads(self.run.store.read(f"attempts/{name}") or b"")
            return datetime.fromisoformat(self.fetched[name]["started"]).timestamp()
        return None

    def series(self, name: str) -> list[tuple[float, float]]:
        numbers = ((step["step"], step.get(name)) for step in self.steps)
        return [(at, value) for at, value in numbers if isinstance(value, int | float) and math.isfinite(value)]

    def last(self, name: str) -> float | None:
        return points[-1][1] if (points := self.series(name)) else None

    def waiting(self) -> list[tuple[float, float]]:
        timed = (step for step in self.steps[1:] if step.get("step_seconds") and "data_wait" in step)
        return [(step["step"], min(100, 100 * step["data_wait"] / step["step_seconds"])) for step in timed]

    def timeline(self) -> list[Stretch]:
        stretches = []
        for number, (start, end) in enumerate(zip(self.starts, [*self.starts[1:], math.inf], strict=False), 1):
            kept, last = [step for step in self.steps if start <= step.get("time", 0) < end], start
            if kept:
                begun, last = max(start, kept[0]["time"] - kept[0].get("step_seconds", 0)), kept[-1]["time"]
                stretches.append(Stretch("starting", begun - start, f"Start {number}"))
                stretches.append(
                    Stretch("training", last - begun, f"Steps {kept[0]['step']:,} to {kept[-1]['step']:,}")
                )
            if end < math.inf:
                after = f"after step {kept[-1]['step']:,}" if kept else f"in start {number}, before a save"
                stretches.append(Stretch("lost", end - last, f"Evicted or stopped {after}"))
        return stretches

    def _previews(self) -> dict[int, list[dict[str, Any]]]:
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
        with contextlib.suppress(ValueError, OSError):
            if name not in self.fetched:
                content = self.run.store.read(f"samples/{name}") or b""
                self.fetched[name] = (
                    json.loads(content) if name.endswith(".json") else self._picture(content, int(number))
                )
        return self.fetched.get(name, {})

    def _picture(self, content: bytes, number: int) -> dict[str, Any]:
        (picture := Image.open(io.BytesIO(content))).thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
        picture.convert("RGB").save(file := io.BytesIO(), "JPEG", quality=88)
        prompts = self.recipe.preview.prompts or self.frozen.preview_prompts
        return {"jpeg": base64.b64encode(file.getvalue()).decode(), "caption": "".join(prompts[number : number + 1])}
