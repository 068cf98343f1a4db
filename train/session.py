"""What the launcher has prepared for the workers, and what they report back. Both travel by file."""

import json
import os
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from spotfit.gpus import Gpu
from spotfit.inputs.shards import Shard
from spotfit.recipe.schema import Recipe, Train
from spotfit.runfolder.records import Frozen, State
from spotfit.specs.fit_policy import FitPolicy, MemoryPlan
from spotfit.specs.model_sources import ModelSource
from spotfit.storage.files import File
from spotfit.storage.store import replacing
from train.data.batch_plan import Position
from train.data.data_kind import DataKind, kind_of
from train.data.dataset import Dataset
from train.data.shared_indexes import SharedIndexes
from train.data.skips import Tally

SESSION = "session.json"
REPORT = "report.json"
STOP = "stop"
FINAL = "final: "  # before the reason for a stop: no later start is planned, so the model is exported too


class Message(BaseModel):
    """A record that travels between the launcher and the workers, as a file."""

    def write(self, path: Path) -> None:
        with replacing(path) as partial:
            partial.write_text(json.dumps(self.model_dump(), default=str))  # keeps file names that are not UTF-8

    @classmethod
    def read(cls, path: Path) -> Self | None:
        return cls.model_validate(json.loads(path.read_text())) if path.exists() else None


class Progress(BaseModel):
    """How far a run has come. Each checkpoint stores it."""

    step: int = 0
    position: Position = Position()
    tally: Tally = Tally()
    steps_per_epoch: int | None = None
    """Known exactly once the first epoch has ended."""
    recent_loss: tuple[float, int] = (0.0, 0)
    """The sum and the number of the losses since the last snapshot."""

    def advance(self, epoch: int, after: Position, loss: float | None) -> None:
        """Counts a step on a batch of that epoch."""
        self.step, self.position = self.step + 1, after
        if loss is not None:
            self.recent_loss = (self.recent_loss[0] + loss, self.recent_loss[1] + 1)
        if epoch == 0 and after.epoch == 1:
            self.steps_per_epoch = self.step

    def is_done(self, train: Train) -> bool:
        return self.step >= train.steps if train.steps else self.position.epoch >= train.epochs

    def is_past(self, train: Train) -> bool:
        return self.step > train.steps if train.steps else self.position > Position(train.epochs)


class Session(Message):
    """One start of a run, as the launcher has prepared it."""

    recipe: Recipe
    frozen: Frozen
    attempt: int
    model: ModelSource
    shards: list[Shard]
    validation: list[Shard]
    table: File | None
    gpus: list[Gpu]
    processes: int
    """On all nodes together."""
    scratch: Path
    work: Path
    """This start's own folder on the scratch disk."""
    logs: Path
    checkpoint: Path | None
    progress: Progress
    told: list[str] = []
    """The facts of the remarks on the data that the launcher has seen, and that need no repeating."""
    refit: MemoryPlan | None = None
    """What an earlier start that ran out of memory asked for."""
    refit_attempt: int = 0
    """That start's number."""
    trial_batches: int | None = None
    """For a timed trial: how many batches it repeats."""
    nodes: int = 1
    node: int = 0

    @property
    def is_first(self) -> bool:
        """In a worker: whether it is the job's first."""
        return os.environ.get("RANK", "0") == "0"

    @property
    def fit_policy(self) -> FitPolicy:
        return FitPolicy.of(self.recipe, self.processes // self.nodes, self.nodes)

    @property
    def data_kind(self) -> DataKind:
        return kind_of(self.recipe, self.scratch, self.table, self.model)

    def dataset(self, shards: list[Shard], **options: Any) -> Dataset:
        """The shards as this start reads them. `options` are for `DataKind.dataset`."""
        dataset = self.data_kind.dataset(shards, **options)
        dataset.only_batches = self.trial_batches
        if self.nodes > 1:
            dataset.stager.shared = SharedIndexes(self.recipe.run_location, self.node, self.nodes)
        return dataset


class Report(Message):
    """The first process's view of the run, for status.json."""

    processes: int
    total_steps: int
    skipped: dict[str, int] = {}
    cut: int = 0
    cut_share: float = 0.0
    verdict: str | None = None
    step: int = 0
    """Of a script."""
    activity: int = 0
    """It grows with each of a script's signs of life."""


class Outcome(Message):
    """How a worker ended. It goes by file, since `accelerate launch` hides its workers' exit status."""

    state: State
    reason: str | None = None
    is_orderly: bool = False
    """Every process ended at the same step. Otherwise the others must be stopped."""
    is_secondary: bool = False
    """It may only follow from another process's fault."""
    bytes_read: list[int] = []
    refit: MemoryPlan | None = None
    """What to start again with, after running out of memory."""
