"""Splits a process's share of a batch into micro-batches."""

import math
from collections.abc import Sequence
from inspect import signature
from typing import Any

import numpy as np
import torch

from spotfit.specs.fit_policy import Fit
from train.data.texts.text_samples import TextSample, Tokens
from train.gpu.device import send

# A CPU is at full speed from a few hundred tokens on, and more only take memory.
CPU_TOKENS = 384
# The padding that costs about as much as one more pass through the model.
PADDING_WORTH_A_PASS = {"cpu": 48, "cuda": 2048}


def packs(samples: Sequence[TextSample], fit: Fit, usual_tokens: float) -> list[list[TextSample]]:
    """Groups to be packed into one row each: as few as the limits allow, and about equal in tokens.

    Only a sample by itself goes over `fit.tokens`. `usual_tokens` is a limit on the groups' mean.
    """
    budget = fit.tokens or np.inf
    shared = sum(min(sample.size, budget) for sample in samples)
    count = max(math.ceil(len(samples) / fit.micro_batch), math.ceil(shared / min(budget, usual_tokens)))
    groups: list[list[TextSample]] = [[] for _ in range(min(count, len(samples)))]
    sizes = [0.0] * len(groups)
    for sample in sorted(samples, key=lambda sample: -sample.size):
        at = sizes.index(min(sizes))
        if groups[at] and sizes[at] + sample.size > budget:
            at = len(groups)
            groups.append([])
            sizes.append(0)
        groups[at].append(sample)
        sizes[at] += sample.size if len(groups[at]) < fit.micro_batch else np.inf
    return groups


def by_length(samples: Sequence[TextSample], fit: Fit, place: torch.device) -> list[list[TextSample]]:
    """Groups of samples of like length, so that little padding is needed. Padding counts towards `fit.tokens`."""
    groups: list[list[TextSample]] = []
    padding = room = 0
    for sample in sorted(samples, key=lambda sample: -sample.size):
        padding += groups[-1][0].size - sample.size if groups else 0
        if room <= 0 or padding > PADDING_WORTH_A_PASS[place.type]:
            groups.append([])
            padding, room = 0, min(fit.micro_batch, fit.tokens // sample.size) if fit.tokens else fit.micro_batch
        groups[-1].append(sample)
        room -= 1
    return groups


def padded_tokens(samples: Sequence[TextSample]) -> int:
    return len(samples) * max(sample.size for sample in samples)


def padded(rows: Sequence[np.ndarray], filler: float, place: torch.device) -> torch.Tensor:
    table = np.full((len(rows), max(map(len, rows))), filler, rows[0].dtype)
    for line, row in zip(table, rows, strict=True):
        line[: len(row)] = row
    return send(torch.from_numpy(table), place)


def attention_mask(rows: Sequence[np.ndarray], place: torch.device) -> torch.Tensor:
    return padded([np.ones_like(row) for row in rows], 0, place)


def classifier_inputs(model: Any, rows: Sequence[Tokens], place: torch.device) -> dict[str, torch.Tensor]:
    """The padded arguments of a classifier's forward pass. Pairs bring their token types, if the model takes any."""
    ids = [row.ids for row in rows]
    inputs = {"input_ids": padded(ids, model.config.pad_token_id, place), "attention_mask": attention_mask(ids, place)}
    if any(row.types is not None for row in rows) and _takes_token_types(model):
        types = [np.zeros_like(row.ids) if row.types is None else row.types for row in rows]
        inputs["token_type_ids"] = padded(types, 0, place)
    return inputs


def _takes_token_types(model: Any) -> bool:
    return "token_type_ids" in signature(type(model.base_model).forward).parameters
