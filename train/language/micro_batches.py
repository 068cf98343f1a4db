"""Splits a process's share of a batch into micro-batches."""

from collections.abc import Sequence

import numpy as np
import torch

from train.data.texts.text_samples import TextSample

# A CPU is at full speed from a few hundred tokens on, and more only take memory.
CPU_TOKENS = 384
# The padding that costs about as much as one more pass through the model.
PADDING_WORTH_A_PASS = {"cpu": 48, "cuda": 2048}


def packs(samples: Sequence[TextSample], most_samples: int, most_tokens: float) -> list[list[TextSample]]:
    """Groups to be packed into one row each: as few as the limits allow, and about equal in tokens."""
    count = max(-(-len(samples) // most_samples), int(-(-sum(sample.size for sample in samples) // most_tokens)))
    groups: list[list[TextSample]] = [[] for _ in range(min(count, len(samples)))]
    sizes = [0.0] * len(groups)
    for sample in sorted(samples, key=lambda sample: -sample.size):
        groups[at := sizes.index(min(sizes))].append(sample)
        sizes[at] += sample.size if len(groups[at]) < most_samples else np.inf
    return groups


def by_length(samples: Sequence[TextSample], most_samples: int, place: torch.device) -> list[list[TextSample]]:
    """Groups of samples of like length, so that little padding is needed."""
    groups: list[list[TextSample]] = []
    padding = 0
    for sample in sorted(samples, key=lambda sample: -sample.size):
        padding += groups[-1][0].size - sample.size if groups else 0
        if not groups or len(groups[-1]) == most_samples or padding > PADDING_WORTH_A_PASS[place.type]:
            groups.append([])
            padding = 0
        groups[-1].append(sample)
    return groups


def padded(rows: Sequence[np.ndarray], filler: float, place: torch.device) -> torch.Tensor:
    table = np.full((len(rows), max(map(len, rows))), filler, rows[0].dtype)
    for line, row in zip(table, rows, strict=True):
        line[: len(row)] = row
    return torch.from_numpy(table).to(place)


def attention_mask(rows: Sequence[np.ndarray], place: torch.device) -> torch.Tensor:
    return padded([np.ones_like(row) for row in rows], 0, place)
