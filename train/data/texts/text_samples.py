"""A row of text as a sample: its example is read back, and the task's encoder tokenises it."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from train.data.batch_loader import Pick, Sample
from train.data.staged_shard import StagedShard
from train.data.texts.forms import Example
from train.data.texts.pieces import read_piece

# Why an encoder may refuse an example.
CUT_OFF = "no target within data.max_length"
ALIKE_TOKENS = "its two replies give the same tokens within data.max_length"
NOT_RENDERED = "the chat template refuses it"
NO_TOOL_CALLS = "tool calls, which the chat template does not have"
UNKNOWN_LABEL = "a label that the training data lacks"
AS_FIRST_READ = "as_first_read"
"""The key that marks an example of a run that began with the first release."""


class Tokens(NamedTuple):
    """An example as the model gets it."""

    ids: np.ndarray
    targets: np.ndarray
    """For a language model, whether each token is trained on. For a classifier, the numbers of the text's labels."""
    uncut: int
    """How many tokens there were before data.max_length."""
    types: np.ndarray | None = None
    """For a pair of texts, which of the two each token is from, if the tokenizer tells its model that."""


@dataclass(kw_only=True)
class TextSample(Sample):
    """A tokenised row, as a task gets it."""

    size: int
    """Its number of tokens."""
    tokens: Tokens


def read_example(shard: StagedShard, number: int) -> Example:
    """The example that indexing wrote out for this row of the shard."""
    return _example_in(shard, shard.row(number))


def _example_in(shard: StagedShard, row: dict[str, Any]) -> Example:
    example = json.loads(shard.read(row))
    return example | {AS_FIRST_READ: True} if shard.shard.as_first_read else example


def read_tokens(shard: StagedShard, number: int, encode: Callable[[Example], Tokens]) -> Tokens:
    """The tokens of this row of the shard. Those of a long row's piece were stored by indexing."""
    row = shard.row(number)
    if piece := read_piece(shard, row):
        return Tokens(piece.ids, piece.targets, len(piece.ids))
    return encode(_example_in(shard, row))


class TextReader:
    """The loader's `SampleReader` for text."""

    def __init__(self, encode: Callable[[Example], Tokens]) -> None:
        self.encode = encode

    def __call__(self, pick: Pick) -> TextSample:
        tokens = read_tokens(pick.shard, pick.row, self.encode)
        size = len(tokens.ids)
        lost = max(0, tokens.uncut - size)
        return TextSample(
            slot=pick.slot, id=pick.id, weight=pick.shard.weight, size=size, tokens_lost=lost, tokens=tokens
        )
