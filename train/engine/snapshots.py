"""When a snapshot is due, and the previews and scores that go with it."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import torch

from spotfit.console import log
from spotfit.errors import SpotfitError
from spotfit.inputs.remarks import Remarks
from spotfit.specs.task_spec import spec_of
from train.data.batch_loader import Loader
from train.data.batch_plan import Position
from train.data.dataset import Window
from train.data.skips import Tally
from train.engine.stepper import Stepper
from train.gpu.gpu_errors import is_out_of_memory
from train.session import Progress, Session

AUTO_SNAPSHOTS = 5
FEWEST_AUTO_STEPS = 50
NO_ROOM = "Training fits in memory, but previews do not.\nSet preview.steps to 0."


class Snapshots:
    """Scores and previews the model, with no effect on its training."""

    def __init__(self, session: Session, stepper: Stepper) -> None:
        self.stepper, self.task = stepper, stepper.task
        every = session.recipe.checkpoint.snapshot_every
        if every == "auto":
            every = max(FEWEST_AUTO_STEPS, math.ceil(session.frozen.schedule_steps / AUTO_SNAPSHOTS))
        self.every = every
        self.previews_fit = False
        """Whether this start has seen them fit beside the optimizer's state."""
        self.is_scored = bool(session.validation or session.recipe.data.holdout) and not session.trial_batches
        self.validation = _validation_samples(session, stepper) if self.is_scored else []
        if self.is_scored and not stepper.ranks.most(len(self.validation)):
            raise SpotfitError("No sample of the validation data can be scored.\nSee the warnings above.")

    def is_due(self, step: int) -> bool:
        return step % self.every == 0 if self.every else False

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        self.task.model.eval()
        try:
            with torch.no_grad(), self.stepper.exported_weights():
                yield
        finally:
            self.task.model.train()

    def scores(self, progress: Progress) -> dict[str, float]:
        """The losses for a snapshot. Every one is scored on the same samples and the same noise."""
        total, count = progress.recent_loss
        scores = {"train_loss": total / count} if count else {}
        if self.is_scored:
            with self._evaluating():
                parts = [(loss.total.item(), loss.count) for loss in self.stepper.losses(self.validation)]
            total, weights = self.stepper.ranks.total([sum(loss for loss, _ in parts), sum(each for _, each in parts)])
            scores |= {"eval_loss": total / weights} | self.task.measures(self.stepper.ranks.total)
        return scores

    def first_previews(self) -> dict[str, bytes]:
        """Those before the first step. They serve as the trial too, if there is room for what that step will add."""
        # A sharded model has no gradients yet either, and its processes cannot try again.
        if not self.stepper.is_sharded and (files := self._drawn(beside_optimizer=True)) is not None:
            self.previews_fit = True
            return files
        return self.previews()

    def try_out(self) -> None:
        """Stops the run if previews cannot fit. Call it once the optimizer has its state."""
        if not self.previews_fit and self._drawn(trial=True) is None:
            raise SpotfitError(NO_ROOM)

    def previews(self) -> dict[str, bytes]:
        if (files := self._drawn()) is not None:
            return files
        if self.stepper.is_sharded:
            raise SpotfitError(NO_ROOM)
        log.warning("A preview ran out of memory and is left out.")
        return {}

    def _drawn(self, trial: bool = False, beside_optimizer: bool = False) -> dict[str, bytes] | None:
        """None if memory ran out."""
        try:
            with self.stepper.room_for_optimizer() if beside_optimizer else nullcontext(), self._evaluating():
                return self.task.previews(trial)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        self.stepper.device.release_memory()
        return None


def _validation_samples(session: Session, stepper: Stepper) -> list[Any]:
    """This process's share of the held-out samples, loaded."""
    recipe, ranks, data = session.recipe, stepper.ranks, session.recipe.data
    most = spec_of(recipe).validation_samples if data.validation_samples == "auto" else data.validation_samples
    dataset = session.dataset(
        session.validation or session.shards,
        data=data.as_scored(),
        seed=0,
        batch_size=session.data_kind.validation_batch,
        window=None if session.validation else session.frozen.window,
        sources=data.validation,
        held_out=not session.validation,
    )
    loader = Loader(dataset, stepper.task.sample_reader(dataset.data), ranks.rank, ranks.count)
    samples, seen, failed, remarks = [], 0, Tally(), Remarks()

    def count_skips(window: Window) -> None:
        if dataset.held_out or not ranks.is_first:  # training reports on its own shards
            return
        for shard in window.first_visits:
            for warning in shard.notes.warnings:
                log.warning("%s", warning)
            remarks.update(shard.notes.remarks)
            list(failed.add_shard(shard))

    try:
        with closing(loader.batches(Position(), epochs=1, on_window=count_skips)) as batches:
            for batch in batches:
                samples += [replace(sample, weight=1.0) for sample in batch.samples if seen + sample.slot < most]
                for slot, fault in batch.faults.items():
                    failed.add(batch.ids[slot].shard, batch.ids[slot].key, fault)
                # The held-out rows of the first window serve, so that a start never waits for all of large data.
                seen += len(batch.ids)
                if seen >= most or (dataset.held_out and batch.after.window):
                    break
    except SpotfitError as error:
        raise SpotfitError(
            str(error).replace("data.source", "data.holdout" if dataset.held_out else "data.validation")
        ) from None
    finally:
        for sentence in remarks.sentences():
            log.warning("data.validation: %s", sentence)
        for line, reason in zip(failed.lines(), failed.by_reason, strict=True):
            if reason in failed.bad:
                log.warning("Not scoring %s.", line)
    return sorted(samples, key=lambda sample: sample.size)
