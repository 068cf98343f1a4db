"""The loader for text: it tokenises this process's share of each batch, ahead of training."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from train.data.dataset import Dataset
from train.data.loader import Loader, SampleId
from train.data.staging import StagedShard
from train.data.texts.forms import Example


class Tokens(NamedTuple):
    ids: np.ndarray
    targets: np.ndarray
    """For a language model, whether each token is trained on. For a classifier, the numbers of the text's labels."""
    uncut: int
    """How many tokens there were before data.max_length."""


@dataclass
class TextSample:
    slot: int
    id: SampleId
    weight: float
    tokens: Tokens

    @property
    def size(self) -> int:
        return len(self.tokens.ids)

    @property
    def is_cut(self) -> bool:
        return self.tokens.uncut > self.size


def read_example(shard: StagedShard, number: int) -> Example:
    return json.loads(shard.read(shard.row(number)))


class TextLoader(Loader):
    def __init__(self, dataset: Dataset, rank: int, processes: int, encode: Callable[[Example], Tokens]) -> None:
        super().__init__(dataset, rank, processes)
        self.encode = encode

    def sample(self, shard: StagedShard, number: int, bucket: int, seed: int, slot: int = 0) -> TextSample:
        name = SampleId(shard.shard.name, shard.rows["key"][number].as_py())
        return TextSample(slot, name, shard.weight, self.encode(read_example(shard, number)))
