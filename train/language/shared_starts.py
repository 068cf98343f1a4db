"""Computes the tokens that both rows of a pair start with only once.

All of a packed model but its attention treats each token by itself, and gets each shared token once. Attention gets the
rows whole, so every kernel serves as it is.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch

from train.gpu.device import send


class SharedStarts(NamedTuple):
    """The ways between a pack of whole rows and the tokens of it that are computed."""

    computed: torch.Tensor
    """For each computed token, its place in the whole pack."""
    whole: torch.Tensor
    """For each token of the whole pack, its place among the computed ones."""

    @classmethod
    def of(cls, rows: Sequence[np.ndarray], place: torch.device) -> Self:
        """The first two rows are a pair, and so are the next two."""
        original, start = np.arange(sum(map(len, rows))), 0
        for first, second in zip(rows[::2], rows[1::2], strict=True):
            shorter = min(len(first), len(second))
            shared = int(np.cumprod(first[:shorter] == second[:shorter]).sum())
            original[start + len(first) :][:shared] = original[start:][:shared]
            start += len(first) + len(second)
        computed, whole = np.unique(original, return_inverse=True)
        return cls(send(torch.from_numpy(computed), place), send(torch.from_numpy(whole), place))
