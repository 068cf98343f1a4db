"""The training loop, for every task."""

import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

from spotfit.console import log
from spotfit.errors import SpotfitError
from train.data.loader import Batch, Loader
from train.data.plan import Position
from train.data.texts.loader import TextSample
from train.monitor import Monitor
from train.saving.writer import Writer
from train.session import FINAL, Outcome, Progress, Session
from train.snapshots import Snapshots
from train.stepper import Stepper, StepResult

WAITS = ("data_wait", "storage_wait")


class Keeper:
    """The work between steps. All processes score; the first logs; it previews and saves alone unless sharded."""

    def __init__(self, session: Session, stepper: Stepper, progress: Progress, monitor: Monitor | None) -> None:
        self.stepper, self.monitor, self.progress = stepper, monitor, progress
        self.snapshots = Snapshots(session, stepper)
        self.writer = Writer(session, stepper) if monitor or stepper.is_sharded else None
        self.scores: dict[str, float] | None = None
        self.has_tried_out = False

    def after_step(self, batch: Batch, result: StepResult, timings: dict[str, Any], is_last: bool) -> None:
        step = self.progress.step
        is_snapshot = self.snapshots.is_due(step)
        self.scores = self.snapshots.scores(self.progress) if is_snapshot or is_last else None
        if self.monitor:
            measured = {name: score for name, score in (self.scores or {}).items() if name != "train_loss"}
            self.monitor.record(batch, result, timings | {"micro_batch": self.stepper.fits[0].micro_batch} | measured)
        if is_last or not self.writer:
            return
        if not self.has_tried_out and result.loss is not None:
            self.snapshots.previews(trial=True)
            self.writer.try_out()
            self.has_tried_out = True
        if is_snapshot:
            self._snapshot(is_final=False)
            self.progress.recent_loss = (0.0, 0)
        if self.writer.is_due(step):
            self.writer.checkpoint(self.progress)

    def _snapshot(self, is_final: bool) -> None:
        scores = self.snapshots.scores(self.progress) if self.scores is None else self.scores
        if self.writer:
            previews = self.snapshots.previews()
            if self.monitor:
                self.monitor.show(previews)
            self.writer.snapshot(self.progress, previews, scores, is_final=is_final)

    def save_now(self, with_model: bool = False) -> None:
        if self.writer:
            self.writer.checkpoint(self.progress)
        if with_model and not self.stepper.non_finite_steps:
            self._snapshot(is_final=True)
        if self.writer:
            self.writer.finish()

    def finish(self) -> None:
        if self.stepper.non_finite_steps:
            raise SpotfitError("The run ended on a loss that is not finite.\nStart a new one with a lower train.lr.")
        self.save_now(with_model=True)  # the checkpoint is kept, so that the run can be trained for longer


def train(session: Session, loader: Loader, keeper: Keeper, stop_reason: Callable[[], str | None]) -> Outcome:
    length, stepper, progress = session.recipe.train, keeper.stepper, keeper.progress
    on_window = keeper.monitor.enter_window if keeper.monitor else lambda window: None
    with closing(loader.batches(progress.position, None if length.steps else length.epochs, on_window)) as batches:
        while not progress.is_done(length):
            started, stored = time.perf_counter(), loader.storage_seconds
            if not (batch := _next_batch(batches, keeper)):
                progress.position = Position(length.epochs)  # the last windows held no sample
                break
            signals = _signals(batch, stop_reason(), time.perf_counter() - started, loader.storage_seconds - stored)
            result = stepper.step(batch, progress.step + 1, signals)
            _advance(progress, batch, result)
            if progress.position.epoch > batch.epoch:
                stepper.task.end_epoch()
            timings = {name: round(result.signals[name] / session.processes, 4) for name in WAITS}
            timings["step_seconds"] = round(time.perf_counter() - started, 4)
            keeper.after_step(batch, result, timings, progress.is_done(length))
            if result.signals["stop"] and not progress.is_done(length):  # summed, so all stop at this same step
                keeper.save_now(with_model=bool(result.signals["final"]))
                reason = (stop_reason() or "a signal").removeprefix(FINAL)
                return Outcome(state="interrupted", reason=reason, is_orderly=True)
    keeper.finish()
    return Outcome(state="finished", is_orderly=True)


def _signals(batch: Batch, stop_reason: str | None, data_wait: float, storage_wait: float) -> dict[str, float]:
    texts = [sample for sample in batch.samples if isinstance(sample, TextSample)]
    return {
        "stop": bool(stop_reason),
        "final": (stop_reason or "").startswith(FINAL),
        "data_wait": data_wait,
        "storage_wait": min(data_wait, storage_wait),
        "tokens": sum(sample.size for sample in texts),
        "cut": sum(sample.is_cut for sample in texts),
    }


def _next_batch(batches: Any, keeper: Keeper) -> Batch | None:
    progress = keeper.progress
    tally = progress.tally.model_copy(deep=True) if progress.position[::2] == (0, 0) else None
    try:
        return next(batches, None)
    except SpotfitError:
        # The weights are sound, so a fault in the data need not cost the steps since the last checkpoint.
        if not keeper.stepper.is_sharded and tally in (None, progress.tally):
            log.info("Saving step %d before stopping.", progress.step)
            keeper.save_now()
        raise


def _advance(progress: Progress, batch: Batch, result: StepResult) -> None:
    progress.step += 1
    progress.position = batch.after
    if result.loss is not None:
        progress.recent_loss = (progress.recent_loss[0] + result.loss, progress.recent_loss[1] + 1)
    if batch.epoch == 0 and batch.after.epoch == 1:
        progress.steps_per_epoch = progress.step
