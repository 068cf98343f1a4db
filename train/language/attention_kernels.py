"""Three ways to give each sample of a packed row its own causal attention.

Each takes tokens × heads × width, and gives the same. The first two make one call for the whole row. They call torch's
operators themselves: `varlen_attn` picks cuDNN in some versions, takes no dropout, and in 2.11 names no grouped heads.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

from train.gpu.device import send

FLASH, MEMORY_EFFICIENT, LOOP = "flash", "memory-efficient", "loop"
_ALIGNMENT = 8  # both kernels load this many halves at once
_CAUSAL = 1  # of the memory-efficient kernel's masks


@dataclass(frozen=True)
class Spans:
    """Where the samples lie in a packed row.

    The one-call kernels must not read `lengths`, nor may this be a tuple, all of which the compiler reads: each number
    of samples would need a graph of its own.
    """

    lengths: list[int]
    starts: torch.Tensor
    """With the row's end as the last."""
    longest: int

    @classmethod
    def of(cls, lengths: Sequence[int], place: torch.device) -> "Spans":
        starts = send(torch.tensor([0, *accumulate(lengths)], dtype=torch.int32), place)
        return cls(list(lengths), starts, max(lengths))


class Scoring(NamedTuple):
    """How a layer weighs the tokens that a token sees."""

    scale: float
    window: int | None = None
    """How many tokens each one sees, itself included."""
    cap: float | None = None
    dropout: float = 0.0


def flash(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, spans: Spans, scoring: Scoring) -> torch.Tensor:
    """From Ampere on, in 16 bits. It takes grouped heads as they are."""
    if scoring.cap:
        raise NotImplementedError("it cannot cap the scores, as this model does")
    output = torch.ops.aten._flash_attention_forward(
        *map(_aligned, (query, key, value)),
        cum_seq_q=spans.starts,
        cum_seq_k=spans.starts,
        max_q=spans.longest,
        max_k=spans.longest,
        dropout_p=scoring.dropout,
        is_causal=True,
        return_debug_mask=False,
        scale=scoring.scale,
        window_size_left=scoring.window - 1 if scoring.window else -1,
        window_size_right=0,
    )[0]
    return _cut(output, value.shape[-1])


def memory_efficient(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, spans: Spans, scoring: Scoring
) -> torch.Tensor:
    """On any GPU, and in fp32 too."""
    if scoring.cap:
        raise NotImplementedError("it cannot cap the scores, as this model does")
    if scoring.dropout:  # given several samples, its two passes would draw different masks
        raise NotImplementedError("it has no dropout for packed samples, and this model's attention has some")
    window = scoring.window if scoring.window and scoring.window < spans.longest else None
    rows = [_aligned(_with_heads(each, query.shape[1]))[None] for each in (query, key, value)]
    output = _MemoryEfficient.apply(*rows, spans.starts, spans.longest, scoring.scale, window)
    return _cut(output.squeeze(0), value.shape[-1])


@torch.compiler.disable
def loop(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, spans: Spans, scoring: Scoring) -> torch.Tensor:
    """A call for each sample. It works everywhere, and a CPU loses nothing by it."""
    if query.is_cuda or scoring.cap:  # the kernel of older GPUs takes no grouped heads
        key, value = (_with_heads(each, query.shape[1]) for each in (key, value))
    samples = zip(*(each.transpose(0, 1)[None].split(spans.lengths, 2) for each in (query, key, value)), strict=True)
    return torch.cat([_attend(q, k, v, scoring).squeeze(0).transpose(0, 1) for q, k, v in samples])


KERNELS: dict[str, Callable[[torch.Tensor, torch.Tensor, torch.Tensor, Spans, Scoring], torch.Tensor]] = {
    FLASH: flash,
    MEMORY_EFFICIENT: memory_efficient,
    LOOP: loop,
}


def _attend(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scoring: Scoring) -> torch.Tensor:
    scale, window, cap, dropout = scoring
    length, sees = query.shape[2], None
    if cap or length > (window or length):
        sees = torch.ones(length, length, dtype=torch.bool, device=query.device).tril().triu(1 - (window or length))
    if cap and sees is not None:
        scores = torch.tanh(query @ key.mT * (scale / cap)) * cap
        weights = scores.masked_fill(~sees, -torch.inf).softmax(-1, dtype=torch.float32).to(value.dtype)
        return F.dropout(weights, dropout) @ value
    is_grouped = query.shape[1] != key.shape[1]
    return F.scaled_dot_product_attention(
        query, key, value, sees, dropout, is_causal=sees is None, scale=scale, enable_gqa=is_grouped
    )


def _with_heads(rows: torch.Tensor, heads: int) -> torch.Tensor:
    return rows if rows.shape[1] == heads else rows.repeat_interleave(heads // rows.shape[1], 1)


def _aligned(rows: torch.Tensor) -> torch.Tensor:
    """The rows as the kernels can read them. Zeros that widen a head change no score."""
    if missing := -rows.shape[-1] % _ALIGNMENT:
        rows = F.pad(rows, (0, missing))
    if rows.stride(2) != 1 or rows.stride(1) % _ALIGNMENT or rows.stride(0) % _ALIGNMENT:
        return rows.clone(memory_format=torch.contiguous_format)
    return rows


def _cut(rows: torch.Tensor, width: int) -> torch.Tensor:
    """Without the zeros that `_aligned` added. Even a slice of everything would be copied in the backward pass."""
    return rows if rows.shape[-1] == width else rows[..., :width].contiguous()


class _MemoryEfficient(torch.autograd.Function):
    """The memory-efficient kernel's two passes. torch's own derivative leaves the window out of the second."""

    @staticmethod
    def forward(
        context: Any,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        starts: torch.Tensor,
        longest: int,
        scale: float,
        window: int | None,
    ) -> torch.Tensor:
        output, log_sums, *_ = torch.ops.aten._efficient_attention_forward(
            query,
            key,
            value,
            bias=None,
            cu_seqlens_q=starts,
            cu_seqlens_k=starts,
            max_seqlen_q=longest,
            max_seqlen_k=longest,
            dropout_p=0.0,
            custom_mask_type=_CAUSAL,
            compute_log_sumexp=True,
            scale=scale,
            window_size=window,
        )
        context.save_for_backward(query, key, value, output, log_sums, starts)
        context.settings = (longest, scale, window)
        return output

    @staticmethod
    def backward(context: Any, *of_output: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return *_gradients(of_output[0], *context.saved_tensors, *context.settings), None, None, None, None


# An operator, so that it can be traced: torch's rule for the shapes of this pass refuses a window.
@torch.library.custom_op("spotfit::memory_efficient_attention_backward", mutates_args=())
def _gradients(
    of_output: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    output: torch.Tensor,
    log_sums: torch.Tensor,
    starts: torch.Tensor,
    longest: int,
    scale: float,
    window: int | None,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    no_seed = torch.empty((), dtype=torch.int64, device="cpu")  # only dropout reads it
    return torch.ops.aten._efficient_attention_backward(
        of_output,
        query,
        key,
        value,
        bias=None,
        out=output,
        cu_seqlens_q=starts,
        cu_seqlens_k=starts,
        max_seqlen_q=longest,
        max_seqlen_k=longest,
        logsumexp=log_sums,
        dropout_p=0.0,
        philox_seed=no_seed,
        philox_offset=no_seed,
        custom_mask_type=_CAUSAL,
        bias_requires_grad=False,
        scale=scale,
        window_size=window,
    )[:3]


@_gradients.register_fake
def _shapes_of_gradients(
    of_output: torch.Tensor, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *_: Any
) -> tuple[torch.Tensor, ...]:
    return tuple(each.new_empty(each.shape) for each in (query, key, value))
