"""When a snapshot is due, and the previews and scores that go with it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import chain, islice

import torch

from spotfit.console import log
from spotfit.errors import SpotfitError
from train.data.dataset import Dataset
from train.data.loader import Loader, Sample
from train.data.plan import Position
from train.gpu.device import is_out_of_memory
from train.session import Progress, Session
from train.stepper import Stepper

AUTO_SNAPSHOTS = 5
FEWEST_AUTO_STEPS = 50
VALIDATION_SAMPLES = 64


class Snapshots:
    def __init__(self, session: Session, stepper: Stepper) -> None:
        self.stepper, self.task = stepper, stepper.task
        every = session.recipe.checkpoint.snapshot_every
        self.every = (
            max(FEWEST_AUTO_STEPS, -(-session.frozen.schedule_steps // AUTO_SNAPSHOTS)) if every == "auto" else every
        )
        self.validation = _validation_samples(session)

    def is_due(self, step: int) -> bool:
        return bool(self.every) and step % (self.every or 1) == 0

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        self.task.model.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            self.task.model.train()

    def scores(self, progress: Progress) -> dict[str, float]:
        """Every snapshot is scored on the same samples and the same noise."""
        total, count = progress.recent_loss
        scores = {"train_loss": total / count} if count else {}
        if self.validation:
            with self._evaluating():
                parts = [
                    (loss.item(), weight) for loss, weight in self.task.losses(self.validation, self.stepper.fits[0])
                ]
            scores["eval_loss"] = sum(loss for loss, _ in parts) / sum(weight for _, weight in parts)
        return scores

    def previews(self, trial: bool = False) -> dict[str, bytes]:
        try:
            with self._evaluating():
                return self.task.previews(trial)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        self.stepper.device.release_memory()
        if trial:
            raise SpotfitError("Training fits in memory, but previews do not.\nSet preview.steps to 0.")
        log.warning("A preview ran out of memory and is left out.")
        return {}


def _validation_samples(session: Session) -> list[Sample]:
    if not session.validation:
        return []
    data = session.recipe.data
    steady = data.model_copy(update={"crop": "center", "caption_dropout": 0.0})
    dataset = Dataset(
        steady, session.validation, session.table, session.scratch, seed=0, batch_size=8, sources=data.validation
    )
    try:
        with closing(Loader(dataset).batches(Position(), epochs=1)) as batches:
            samples = list(islice(chain.from_iterable(batch.samples for batch in batches), VALIDATION_SAMPLES))
    except SpotfitError as error:
        raise SpotfitError(str(error).replace("data.source", "data.validation")) from None
    return sorted((replace(sample, weight=1.0) for sample in samples), key=lambda sample: sample.size)
