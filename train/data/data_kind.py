"""What a kind of data, such as pictures or texts, must provide. A task's spec names its kind."""

import time
from abc import abstractmethod
from contextlib import closing
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from spotfit.errors import SpotfitError
from spotfit.inputs.shards import Shard
from spotfit.inputs.text_encodings import detect_encoding
from spotfit.recipe.schema import Data, Recipe
from spotfit.runfolder.findings import Findings
from spotfit.runfolder.job import Inspection
from spotfit.runfolder.records import Frozen
from spotfit.specs.model_sources import ModelSource
from spotfit.specs.task_spec import spec_of
from spotfit.storage.files import File
from train.data.batch_loader import Loader, Pick
from train.data.batch_plan import Position
from train.data.data_account import DataAccount
from train.data.dataset import Dataset, Grouping, Window
from train.data.formats.archives import raw_mode
from train.data.index import Indexer


class Inspected(NamedTuple):
    """The result of `inspect`."""

    findings: Findings
    shown: dict[str, Any]
    """The samples for the contact sheet, by their names in `sheet.html`."""


class DataKind(Grouping):
    """Indexes, groups, freezes and inspects one kind of sample. Its folder also holds its reader."""

    validation_batch = 8
    """How many held-out samples are loaded at once."""

    def __init__(
        self, recipe: Recipe, scratch: Path, table: File | None = None, model: ModelSource | None = None
    ) -> None:
        """`table` is the file of `data.metadata`. `model` is given in a run, which keeps to one revision."""
        self.recipe = recipe
        self.scratch = scratch
        self.table = table
        self.model = model
        self.account: DataAccount | None = None
        """If it is set, it is told of every shard that a dataset of this kind stages."""

    @abstractmethod
    def indexer(self) -> Indexer:
        """What indexes this kind's shards, with the recipe's settings."""

    def freeze(self, frozen: Frozen, dataset: Dataset, window: Window, first: list[Pick]) -> Frozen:
        """Adds what this kind fixes at a run's first start, given the first window and its first batch."""
        return frozen

    def inspect(self, shards: list[Shard], chosen: list[int], inspection: Inspection) -> Inspected:
        """Reads the chosen shards as training would, and reports on all of them."""
        raise SpotfitError(f"`task: {self.recipe.task}` has data that `inspect` cannot show.\nTrain without it.")

    def check_validation(self, shards: list[Shard]) -> None:
        """Refuses `data.validation` if a look at its shards shows that training would, once the model is loaded."""

    def dataset(self, shards: list[Shard], data: Data | None = None, **options: Any) -> Dataset:
        """The shards as the recipe reads them. `data` and `Dataset`'s `options` take the place of its settings."""
        train = self.recipe.train
        options = {"seed": train.seed, "batch_size": train.batch_size, "account": self.account, **options}
        return Dataset(self.indexer(), self, data or self.recipe.data, shards, self.scratch, **options)


def kind_of(recipe: Recipe, scratch: Path, table: File | None = None, model: ModelSource | None = None) -> DataKind:
    """The kind of data that the recipe's task reads."""
    if not (name := spec_of(recipe).data.kind):
        raise SpotfitError(f"`task: {recipe.task}` reads its own data, so there is nothing to inspect.")
    return resolve_name(name)(recipe, scratch, table, model)


def samples_per_second(loader: Loader) -> float:
    """The speed of one epoch. Staging, indexing and decoding count; loading libraries, once for a run, does not."""
    raw_mode()
    detect_encoding(b"chardet loads its models at its first call")
    started = time.perf_counter()
    with closing(loader.batches(Position(), epochs=1)) as batches:
        samples = sum(len(batch.samples) for batch in batches)
    return round(samples / (time.perf_counter() - started), 2)
