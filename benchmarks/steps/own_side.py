"""Spotfit's side: the trainer's own task and stepper."""

from pathlib import Path

from benchmarks.by_hand import made_up_batch, stepper_by_hand
from benchmarks.steps.sides import Side
from spotfit.gpus import Gpu
from spotfit.recipe import Recipe
from train.engine.stepper import Signals

EPOCHS = 100  # more than are measured. With several, the task caches its encodings


class OwnSide(Side):
    """A run whose every step is a whole epoch."""

    def __init__(self, recipe: Recipe, gpus: list[Gpu], folder: Path) -> None:
        self.stepper, self.batch = stepper_by_hand(recipe, gpus, folder, EPOCHS), made_up_batch(recipe)
        self.trained_parameters, self.steps = self.stepper.size, 0

    def step(self) -> float | None:
        self.steps += 1
        loss = self.stepper.step(self.batch, self.steps, Signals()).loss
        if self.steps == 1:
            self.stepper.task.end_epoch()
        return loss
