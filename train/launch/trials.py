"""Runs each trial in workers of its own, so that one which runs out of memory, or is killed, ends only itself."""

import json
import shutil
import time
from collections.abc import Callable
from typing import Any

from spotfit.console import log
from spotfit.errors import SpotfitError, TransientError
from spotfit.masking import masked
from spotfit.paths import usable_cores
from spotfit.recipe.schema import Recipe
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.records import METRICS, TUNING, Status, Trial, Tuning
from spotfit.specs.task_spec import spec_of
from train.data.batch_loader import worker_count
from train.gpu.preflight import Hardware
from train.launch.processes import StartWorkers, WorkerGroup
from train.launch.trial_search import OUT_OF_MEMORY, OUT_OF_TIME, search
from train.launch.worker_output import CRASHED
from train.session import Outcome, Session

TRIAL_BATCHES = 2
SHARE_TIMED = 0.01  # of the whole budget, in each trial
ENDLESS = 10**9


class Trials:
    """The timed trials of `tune`, within their budget of minutes."""

    def __init__(
        self, session: Session, hardware: Hardware, start_workers: StartWorkers, is_stopped: Callable[[], object]
    ) -> None:
        self.session, self.hardware, self.start_workers, self.is_stopped = session, hardware, start_workers, is_stopped
        budget = 60 * (session.recipe.train.trial_minutes or 0)
        self.deadline = time.monotonic() + budget
        self.timed_seconds = max(1, budget * SHARE_TIMED)
        self.shortest = 0.0
        """The seconds of the quickest trial so far. None starts with less time left."""

    def run_all(self, run: RunFolder) -> None:
        session = self.session
        status = Status(state="running", attempt=session.attempt, processes=session.processes)
        run.write_status(status)
        tuning = Tuning(gpu=session.gpus[0].name if session.gpus else None, processes=session.processes)
        share = -(-session.recipe.train.batch_size // session.processes)
        search(tuning, share, self._axes(), self._run, lambda: time.monotonic() + self.shortest < self.deadline)
        run.store.write(TUNING, tuning.model_dump_json().encode())
        run.write_status(status.model_copy(update={"state": "finished"}))

    def _axes(self) -> dict[str, list[Any]]:
        recipe, frozen, processes = self.session.recipe, self.session.frozen, self.session.processes
        threads = {1, max(2, 2 * usable_cores() // processes)} - {worker_count(recipe.data.workers, processes)}
        has_cache = spec_of(recipe).caches_frozen_outputs(recipe)
        is_reused = frozen.schedule_steps * frozen.repeats > frozen.steps_per_epoch
        # A trial fills only a little of a cache, so it cannot show that all would fit on the GPU.
        places = [place for place in ("ram", "disk", "none") if place != recipe.data.cache and has_cache and is_reused]
        # `auto` stays: it weighs the time of compiling, which a trial leaves out.
        compiles = [not recipe.train.compile] if recipe.train.compile != "auto" and shutil.which("g++") else []
        return {"data.workers": sorted(threads), "data.cache": places, "train.compile": compiles}

    def _recipe_with(self, settings: dict[str, Any]) -> Recipe:
        recipe = self.session.recipe.model_dump()
        recipe["train"] |= {"steps": ENDLESS, "activation_checkpointing": False, "log_samples": False}
        recipe["data"] |= {"validation": [], "max_skipped": 1}
        recipe |= {"checkpoint": {"every_steps": ENDLESS, "snapshot_every": 0}, "preview": {"steps": 0}, "log": {}}
        for key, value in settings.items():
            section, name = key.split(".")
            recipe[section][name] = value
        return Recipe.model_validate(recipe)

    def _run(self, settings: dict[str, Any]) -> Trial:
        started, recipe, work = time.monotonic(), self._recipe_with(settings), self.session.work / "trial"
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir()
        own = {"recipe": recipe, "work": work, "logs": work, "validation": [], "trial_batches": TRIAL_BATCHES}
        session, workers = self.session.model_copy(update=own), self.start_workers(recipe, self.hardware, work)
        try:
            workers.begin(session)
            trial = Trial(settings=settings, **self._watch(session, workers))
        finally:
            workers.kill()
        if trial.samples_per_second:
            self.shortest = min(self.shortest or float("inf"), time.monotonic() - started)
        log.info("%s: %s", json.dumps(settings), trial.fault or f"{trial.samples_per_second} samples a second")
        return trial

    def _watch(self, session: Session, workers: WorkerGroup) -> dict[str, Any]:
        while True:
            has_ended, is_late = workers.wait(0.1), time.monotonic() > self.deadline
            if self.is_stopped():
                raise TransientError("The trials were stopped.\nRun `tune` again.")
            text = (session.logs / METRICS).read_text() if (session.logs / METRICS).exists() else ""
            steps = [json.loads(line) for line in text.split("\n")[:-1]]
            # The first pass warms everything up. Whole passes follow, so that every trial times the same samples.
            each_pass = sum(step["epoch"] == 0 for step in steps) or 1
            timed = steps[each_pass : len(steps) // each_pass * each_pass]
            seconds = sum(step["step_seconds"] for step in timed)
            if seconds >= self.timed_seconds or (seconds and is_late):
                return {"samples_per_second": round(sum(step["samples"] for step in timed) / seconds, 3)}
            outcomes = (Outcome.read(path) for path in session.work.glob("outcome-*.json"))
            if outcome := next((each for each in outcomes if each and (has_ended or not each.is_secondary)), None):
                reason = outcome.reason or ""
                if reason.startswith("Out of memory"):
                    return {"fault": OUT_OF_MEMORY}
                has_crashed = outcome.state == "interrupted" and reason.startswith(CRASHED)
                if session.recipe.train.compile is not True and not has_crashed:
                    raise SpotfitError(reason)  # the recipe's own fault, which every trial would meet
                return {"fault": masked(reason).splitlines()[0][:80]}
            if has_ended or is_late:
                return {"fault": f"killed, most likely {OUT_OF_MEMORY}" if has_ended else OUT_OF_TIME}
