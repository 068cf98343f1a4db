"""What the launcher has prepared for the workers, and what they report back. Both travel by file."""

import json
import os
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from spotfit.gpus import Gpu
from spotfit.inputs.models import ModelSource
from spotfit.inputs.shards import Shard
from spotfit.recipe.schema import Recipe, Train
from spotfit.runfolder.records import Frozen, State
from spotfit.storage.listing import File
from spotfit.storage.store import replacing
from train.data.plan import Position
from train.data.skips import Tally
from train.gpu.fitting import Refit

SESSION = "session.json"
REPORT = "report.json"
STOP = "stop"
FINAL = "final: "  # before the reason for a stop: no later start is planned, so the model is exported too


class Message(BaseModel):
    def write(self, path: Path) -> None:
        with replacing(path) as partial:
            partial.write_text(json.dumps(self.model_dump(), default=str))  # keeps file names that are not UTF-8

    @classmethod
    def read(cls, path: Path) -> Self | None:
        return cls.model_validate(json.loads(path.read_text())) if path.exists() else None


class Progress(BaseModel):
    step: int = 0
    position: Position = Position()
    tally: Tally = Tally()
    steps_per_epoch: int | None = None
    """Known exactly once the first epoch has ended."""
    recent_loss: tuple[float, int] = (0.0, 0)
    """The sum and the number of the losses since the last snapshot."""

    def is_done(self, train: Train) -> bool:
        return self.step >= train.steps if train.steps else self.position.epoch >= train.epochs

    def is_past(self, train: Train) -> bool:
        return self.step > train.steps if train.steps else self.position > Position(train.epochs)


class Session(Message):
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
    refit: Refit | None = None
    trial_batches: int | None = None
    nodes: int = 1
    node: int = 0

    @property
    def is_first(self) -> bool:
        """In a worker: whether it is the job's first."""
        return os.environ.get("RANK", "0") == "0"


class Report(Message):
    """The first process's view of the run, for status.json."""

    processes: int
    total_steps: int
    skipped: dict[str, int] = {}
    cut: int = 0
    verdict: str | None = None
    step: int = 0
    """Of a script."""
    activity: int = 0
    """It grows with each of a script's signs of life."""


class Outcome(Message):
    """`accelerate launch` hides its workers' exit status."""

    state: State
    reason: str | None = None
    is_orderly: bool = False
    """Every process ended at the same step. Otherwise the others must be stopped."""
    is_secondary: bool = False
    """It may only follow from another process's fault."""
    bytes_read: list[int] = []
    refit: Refit | None = None
