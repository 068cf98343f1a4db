"""A leaner pass through diffusers' Z-Image block, with its modules and, to rounding, its result."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from train.diffusion.block_parts import attended, in_heads, rotated
from train.models.rms_norm import rms_normed


def use_lean_blocks(blocks: Iterable[Any]) -> None:
    for block in blocks:
        block.forward = partial(_forward, block)


def _forward(
    block: Any, tokens: Tensor, mask: Tensor | None, positions: Tensor, time: Tensor | None = None, *for_editing: None
) -> Tensor:
    attention, feed_forward, turns = block.attention, block.feed_forward, torch.view_as_real(positions)[:, :, None]
    if torch.is_autocast_enabled(place := tokens.device.type):  # padding from fp32 weights has widened all the tokens
        tokens = tokens.to(torch.get_autocast_dtype(place))
    # A scale and a gate for attention, and then for the feed-forward. The blocks that refine the text have none.
    modulation = block.adaLN_modulation(time)[:, None].chunk(4, dim=-1) if block.modulation else (None,) * 4

    normed = _scaled(block.attention_norm1, tokens, modulation[0])
    query = rotated(in_heads(attention.to_q(normed), attention.heads, attention.norm_q), turns)
    key = rotated(in_heads(attention.to_k(normed), attention.heads, attention.norm_k), turns)
    result = attention.to_out[0](attended(query, key, in_heads(attention.to_v(normed), attention.heads), mask))
    tokens = _added(tokens, block.attention_norm2, result, modulation[1])

    normed = _scaled(block.ffn_norm1, tokens, modulation[2])
    result = feed_forward.w2(F.silu(feed_forward.w1(normed)) * feed_forward.w3(normed))
    return _added(tokens, block.ffn_norm2, result, modulation[3])


def _scaled(norm: Any, tokens: Tensor, scale: Tensor | None) -> Tensor:
    normed = rms_normed(tokens, norm.weight, norm.eps)
    return normed if scale is None else normed * (1 + scale)


def _added(tokens: Tensor, norm: Any, result: Tensor, gate: Tensor | None) -> Tensor:
    normed = rms_normed(result, norm.weight, norm.eps)
    return tokens + normed if gate is None else torch.addcmul(tokens, gate.tanh(), normed)
