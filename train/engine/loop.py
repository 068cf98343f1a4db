"""The training loop, for every task."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass

from spotfit.console import log
from spotfit.errors import SpotfitError
from spotfit.recipe.schema import Train
from train.data.batch_loader import Batch, Loader
from train.data.batch_plan import Position
from train.data.dataset import Window
from train.engine.monitor import Monitor
from train.engine.saver import Saver
from train.engine.stepper import Signals, Stepper, StepResult
from train.session import FINAL, Outcome, Progress


@dataclass
class Trainer:
    """One process's parts, and the loop over them. Only the first process has a monitor."""

    settings: Train
    loader: Loader
    stepper: Stepper
    progress: Progress
    monitor: Monitor | None
    saver: Saver
    stop_reason: Callable[[], str | None]
    """Why this process has been asked to stop, if it has."""

    def train(self) -> Outcome:
        progress, epochs = self.progress, None if self.settings.steps else self.settings.epochs
        self.saver.preview_if_new()
        with closing(self.loader.batches(progress.position, epochs, self._enter_window)) as batches:
            while not progress.is_done(self.settings):
                started, storage_seconds = time.perf_counter(), self.loader.storage_seconds
                if not (batch := self._next_batch(batches)):
                    progress.position = Position(self.settings.epochs)  # the last windows held no sample
                    break
                result = self.stepper.step(batch, progress.step + 1, self._signals(batch, started, storage_seconds))
                progress.advance(batch.epoch, batch.after, result.loss)
                if batch.after.epoch > batch.epoch:
                    self.stepper.task.end_epoch()
                self._record(batch, result, time.perf_counter() - started)
                if progress.is_done(self.settings):
                    break
                self.saver.save_if_due(has_trained=result.loss is not None)
                if result.signals.stop:  # it is a sum over the processes, so all stop at this same step
                    self.saver.save_now(with_model=bool(result.signals.final))
                    reason = (self.stop_reason() or "a signal").removeprefix(FINAL)
                    return Outcome(state="interrupted", reason=reason, is_orderly=True)
        self.saver.finish()
        return Outcome(state="finished", is_orderly=True)

    def _enter_window(self, window: Window) -> None:
        if self.monitor:
            self.monitor.enter_window(window)

    def _next_batch(self, batches: Iterator[Batch]) -> Batch | None:
        position = self.progress.position
        # Entering a window of the first epoch counts its samples. A resume from here would count them again.
        will_count = position.epoch == 0 and position.batch == 0
        tally = self.progress.tally.model_copy(deep=True) if will_count else self.progress.tally
        try:
            return next(batches, None)
        except SpotfitError:
            # The weights are sound, so a fault in the data need not cost the steps since the last checkpoint.
            if not self.stepper.is_sharded and tally == self.progress.tally:
                log.info("Saving step %d before stopping.", self.progress.step)
                self.saver.save_now()
            raise

    def _signals(self, batch: Batch, started: float, storage_seconds: float) -> Signals:
        """This process's signals. The other arguments are the clocks from before the batch was asked for."""
        reason, data_wait = self.stop_reason() or "", time.perf_counter() - started
        return Signals(
            stop=bool(reason),
            final=reason.startswith(FINAL),
            data_wait=data_wait,
            storage_wait=min(data_wait, self.loader.storage_seconds - storage_seconds),
            cut=sum(sample.tokens_lost > 0 for sample in batch.samples),
            tokens_lost=sum(sample.tokens_lost for sample in batch.samples),
        )

    def _record(self, batch: Batch, result: StepResult, seconds: float) -> None:
        scores = self.saver.score_if_due(is_last=self.progress.is_done(self.settings))
        if self.monitor:
            processes = self.stepper.ranks.count
            figures = {
                "data_wait": round(result.signals.data_wait / processes, 4),
                "storage_wait": round(result.signals.storage_wait / processes, 4),
                "step_seconds": round(seconds, 4),
                **result.fit_figures,
            }
            self.monitor.record(batch, result, figures | scores)
