"""Several samples in one row of tokens, with no padding. Attention runs on each sample by itself."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
import torch.nn.functional as F
from transformers import AttentionInterface

PACKED = "spotfit_packed"
_UNSUPPORTED = ("s_aux", "position_bias", "alibi")


@dataclass
class Pack:
    """Where the samples lie in a packed row. It reaches the attention layers as a keyword of the forward pass."""

    lengths: list[int]
    starts: torch.Tensor
    in_one_kernel: bool
    has_met_window: bool = False

    @classmethod
    def of(cls, lengths: Sequence[int], place: torch.device, in_one_kernel: bool) -> "Pack":
        return cls(list(lengths), torch.tensor([0, *accumulate(lengths)], dtype=torch.int32).to(place), in_one_kernel)


@torch.compiler.disable
def packed_attention(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: Any, **settings: Any
) -> tuple[torch.Tensor, None]:
    """Takes 1 × heads × tokens × width, and gives 1 × tokens × heads × width."""
    if "pack" not in settings or mask is not None or any(settings.get(name) is not None for name in _UNSUPPORTED):
        raise NotImplementedError("this model's attention cannot be packed")
    pack: Pack = settings["pack"]
    scale, window, cap = settings.get("scaling"), settings.get("sliding_window"), settings.get("softcap")
    dropout = settings.get("dropout") or 0.0
    pack.has_met_window |= bool(window)
    if pack.in_one_kernel and not (dropout or cap):
        from torch.nn.attention.varlen import varlen_attn

        dtype, longest = torch.get_autocast_dtype(query.device.type), max(pack.lengths)
        rows = (each[0].transpose(0, 1).to(dtype) for each in (query, key, value))
        sight = {"window_size": (window - 1 if window else -1, 0), "enable_gqa": query.shape[1] != key.shape[1]}
        return varlen_attn(*rows, pack.starts, pack.starts, longest, longest, scale=scale, **sight)[None], None  # type: ignore[call-overload, arg-type, misc]
    if query.is_cuda or cap:  # the kernel of older GPUs takes no grouped heads
        key, value = (each.repeat_interleave(query.shape[1] // each.shape[1], 1) for each in (key, value))
    samples = zip(*(each.split(pack.lengths, 2) for each in (query, key, value)), strict=True)
    return torch.cat([_attend(q, k, v, scale, window, cap, dropout).transpose(1, 2) for q, k, v in samples], 1), None


def _attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    scale: float | None,
    window: int | None,
    cap: float | None,
    dropout: float,
) -> torch.Tensor:
    length, sees = query.shape[2], None
    if cap or length > (window or length):
        sees = torch.ones(length, length, dtype=torch.bool, device=query.device).tril().triu(1 - (window or length))
    if cap and sees is not None:
        scores = torch.tanh(query @ key.mT * ((scale or query.shape[-1] ** -0.5) / cap)) * cap
        weights = scores.masked_fill(~sees, -torch.inf).softmax(-1, dtype=torch.float32).to(value.dtype)
        return F.dropout(weights, dropout) @ value
    is_grouped = query.shape[1] != key.shape[1]
    return F.scaled_dot_product_attention(
        query, key, value, sees, dropout, is_causal=sees is None, scale=scale, enable_gqa=is_grouped
    )


AttentionInterface.register(PACKED, packed_attention)


@contextmanager
def attention_by(config: Any, implementation: str) -> Iterator[None]:
    before, config._attn_implementation = config._attn_implementation, implementation
    try:
        yield
    finally:
        config._attn_implementation = before
