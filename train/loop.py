"""The training loop, for every task."""

import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

from spotfit.console import log
from spotfit.errors import SpotfitError
from train.data.loader import Batch, Loader
from train.data.plan import Position
from train.monitor import Monitor
from train.saving.writer import Writer
from train.session import FINAL, Outcome, Progress, Session
from train.snapshots import Snapshots
from train.stepper import Stepper, StepResult


class Keeper:
    """Logs, previews and saves: the first process's work between steps."""

    def __init__(self, session: Session, stepper: Stepper, monitor: Monitor) -> None:
        self.stepper, self.monitor, self.progress = stepper, monitor, monitor.progress
        self.writer, self.snapshots = Writer(session, stepper), Snapshots(session, stepper)
        self.scores: dict[str, float] | None = None
        self.has_tried_out = False

    def after_step(self, batch: Batch, result: StepResult, timings: dict[str, Any], is_last: bool) -> None:
        step = self.progress.step
        is_snapshot = self.snapshots.is_due(step)
        self.scores = self.snapshots.scores(self.progress) if is_snapshot or is_last else None
        measured = {name: score for name, score in (self.scores or {}).items() if name != "train_loss"}
        self.monitor.record(batch, result, timings | {"micro_batch": self.stepper.fits[0].micro_batch} | measured)
        if is_last:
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
        previews = self.snapshots.previews()
        self.monitor.show(previews)
        self.writer.snapshot(
            self.progress, previews, self.scores or self.snapshots.scores(self.progress), is_final=is_final
        )

    def save_now(self, with_model: bool = False) -> None:
        self.writer.checkpoint(self.progress)
        if with_model and not self.stepper.non_finite_steps:
            self._snapshot(is_final=True)
        self.writer.finish()

    def finish(self) -> None:
        if self.stepper.non_finite_steps:
            raise SpotfitError("The run ended on a loss that is not finite.\nStart a new one with a lower train.lr.")
        self.writer.checkpoint(self.progress)  # it is kept, so that the run can be trained for longer
        self._snapshot(is_final=True)
        self.writer.finish()


def train(
    session: Session,
    loader: Loader,
    stepper: Stepper,
    keeper: Keeper | None,
    progress: Progress,
    stop_reason: Callable[[], str | None],
) -> Outcome:
    """`keeper` is None in every process but the first."""
    length = session.recipe.train
    on_window = keeper.monitor.enter_window if keeper else lambda window: None
    with closing(loader.batches(progress.position, None if length.steps else length.epochs, on_window)) as batches:
        while not progress.is_done(length):
            started, stored = time.perf_counter(), loader.storage_seconds
            if not (batch := _next_batch(batches, keeper, progress)):
                progress.position = Position(length.epochs)  # the last windows held no sample
                break
            waits = [time.perf_counter() - started, loader.storage_seconds - stored]
            result = stepper.step(batch, progress.step + 1, [bool(stop_reason()), waits[0], min(waits)])
            stop_votes, data_wait, storage_wait = result.signals
            _advance(progress, batch, result)
            if progress.position.epoch > batch.epoch:
                stepper.task.end_epoch()
            if keeper:
                timings = {
                    "step_seconds": round(time.perf_counter() - started, 4),
                    "data_wait": round(data_wait / session.processes, 4),
                    "storage_wait": round(storage_wait / session.processes, 4),
                }
                keeper.after_step(batch, result, timings, progress.is_done(length))
            if stop_votes and not progress.is_done(length):  # summed, so every process stops at this same step
                if keeper:
                    keeper.save_now(with_model=(stop_reason() or "").startswith(FINAL))
                return Outcome(
                    state="interrupted", reason=(stop_reason() or "a signal").removeprefix(FINAL), is_orderly=True
                )
    if keeper:
        keeper.finish()
    return Outcome(state="finished", is_orderly=True)


def _next_batch(batches: Any, keeper: Keeper | None, progress: Progress) -> Batch | None:
    tally = progress.tally.model_copy(deep=True) if keeper and progress.position[::2] == (0, 0) else None
    try:
        return next(batches, None)
    except SpotfitError:
        # The weights are sound, so a fault in the data need not cost the steps since the last checkpoint.
        if keeper and tally in (None, progress.tally):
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
