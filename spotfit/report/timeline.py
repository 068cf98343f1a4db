"""Where a run's time went, start by start, and why each start ended."""

import math
from collections.abc import Container
from dataclasses import dataclass
from itertools import zip_longest
from statistics import fmean
from typing import Any, Literal, NamedTuple

from spotfit.runfolder.manifests import Manifest
from spotfit.runfolder.records import Status

Kind = Literal["starting", "training", "lost", "pause"]
# The reasons in a status that show the user's will. SIGTERM does not: schedulers and clouds send it too.
DELIBERATE_STOPS = {
    "SIGINT": "Ctrl-C",
    "`down` asked it to stop": "`down`",
    "compute.budget_usd": "compute.budget_usd",
    "compute.max_hours": "compute.max_hours",
}


class Start(NamedTuple):
    """An attempt, the time of its claim, and the status that it found, if it recorded that."""

    attempt: int
    time: float
    found: Status | None


class Stretch(NamedTuple):
    """A part of the run's timeline."""

    kind: Kind
    """`lost` is steps that were trained again, and the wait for the next start. In a `pause`, none was due."""
    seconds: float
    text: str
    is_between_starts: bool = False

    @property
    def is_restart(self) -> bool:
        """Whether the start that follows was forced on the run."""
        return self.is_between_starts and self.kind != "pause"


@dataclass
class Timeline:
    """The records from which the stretches follow."""

    starts: list[Start]
    steps: list[dict[str, Any]]
    snapshots: dict[int, Manifest]
    model_step: int | None
    previewed: Container[int]
    """The steps that have previews."""
    keeps_snapshots: bool
    refitted: Container[int]
    """The attempts that ended to use less memory."""

    def stretches(self) -> list[Stretch]:
        stretches = []
        for number, (start, following) in enumerate(zip_longest(self.starts, self.starts[1:]), 1):
            end = following.time if following else math.inf
            kept = [step for step in self.steps if start.time <= step.get("time", 0) < end]
            ended, last_step, when = start.time, None, f"in start {number}, before a save"
            if kept:
                first, ended, last_step = kept[0], kept[-1]["time"], kept[-1]["step"]
                begun = max(start.time, first["time"] - first.get("step_seconds", 0))
                stretches.append(Stretch("starting", begun - start.time, f"Start {number}"))
                stretches.append(Stretch("training", ended - begun, f"Steps {first['step']:,} to {last_step:,}"))
                when = f"after step {last_step:,}"
            if following:
                kind, text = self._ending(start, following.found, last_step, when)
                stretches.append(Stretch(kind, end - ended, text, is_between_starts=True))
        return stretches

    def _ending(self, start: Start, status: Status | None, last_step: int | None, when: str) -> tuple[Kind, str]:
        """How a start ended. `status` is what it left behind."""
        if start.attempt in self.refitted:
            return "starting", f"Restarted to use less memory {when}"
        if status:
            return _recorded_ending(status, when)
        if last_step and self._was_final(last_step):
            return "pause", f"Saved its model {when}, and was trained for longer"
        if last_step and not self.keeps_snapshots:  # then a finish may leave no trace
            return "pause", f"Ended {when}, for a reason that was not recorded"
        return "lost", f"Evicted or stopped {when}"

    def _was_final(self, step: int) -> bool:
        """Whether the model was exported at this step: the run finished, or stopped at a limit or at `down`.

        Earlier releases did not record that, but it shows. A snapshot's `train_loss` is the mean since the last
        routine snapshot, so after a final one the next mean reaches further back.
        """
        if not self.keeps_snapshots:
            return step in self.snapshots or step in self.previewed
        if step not in self.snapshots:
            return False
        if not (later := [at for at in self.snapshots if at > step]):
            return step == self.model_step
        following = self.snapshots[min(later)]
        recorded = following.details.get("train_loss", math.nan)
        earlier = (at for at in (0, *self.snapshots) if at < step)
        return any(math.isclose(self._mean_loss(at, following.step), recorded) for at in earlier)

    def _mean_loss(self, after: int, up_to: int) -> float:
        losses = [step["loss"] for step in self.steps if after < step["step"] <= up_to and "loss" in step]
        return fmean(losses) if losses else math.nan


def _recorded_ending(status: Status, when: str) -> tuple[Kind, str]:
    reason = (status.reason or "").partition("\n")[0].rstrip(".")
    if status.state == "finished":
        return "pause", f"Finished at step {status.step:,}" if status.step else "Finished"
    if status.state == "failed":
        return "pause", f"Failed {when}: {reason}"
    if reason in DELIBERATE_STOPS:
        return "pause", f"Stopped by {DELIBERATE_STOPS[reason]} {when}"
    return "lost", f"Evicted or stopped {when}" + (f": {reason}" if reason else "")
