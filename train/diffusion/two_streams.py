"""A lean pass through a block in which text and picture have weights of their own, and share one attention."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from train.diffusion.block_parts import attended, in_heads, kept_finite, layer_normed, modulated, rotated


class Stream(NamedTuple):
    """The text or the picture, with its own part of the block."""

    tokens: Tensor
    modulation: Tensor
    """For each sample a shift, a scale and a gate for attention, and then for the feed-forward."""
    attention_norm: Any
    feed_forward_norm: Any
    feed_forward: Callable[[Tensor], Tensor]


def through_both(
    attention: Any, text: Stream, picture: Stream, turns: Tensor, mask: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The new tokens of both. In `turns` and `mask`, as in the result, the text comes first."""
    theirs, own = (each.modulation[:, None].chunk(6, dim=-1) for each in (text, picture))
    normed_text = modulated(layer_normed(text.attention_norm, text.tokens), *theirs[:2])
    normed = modulated(layer_normed(picture.attention_norm, picture.tokens), *own[:2])

    def joined(of_text: Any, of_picture: Any, text_norm: Any = None, picture_norm: Any = None) -> Tensor:
        text_heads = in_heads(of_text(normed_text), attention.heads, text_norm)
        return torch.cat([text_heads, in_heads(of_picture(normed), attention.heads, picture_norm)], dim=1)

    query = rotated(joined(attention.add_q_proj, attention.to_q, attention.norm_added_q, attention.norm_q), turns)
    key = rotated(joined(attention.add_k_proj, attention.to_k, attention.norm_added_k, attention.norm_k), turns)
    result = attended(query, key, joined(attention.add_v_proj, attention.to_v), mask)
    for_text, for_picture = result.split([normed_text.shape[1], normed.shape[1]], dim=1)
    return (
        _after_attention(text, attention.to_add_out(for_text.contiguous()), theirs),
        _after_attention(picture, attention.to_out[0](for_picture.contiguous()), own),
    )


def _after_attention(stream: Stream, result: Tensor, modulation: Sequence[Tensor]) -> Tensor:
    attention_gate, shift, scale, gate = modulation[2:]
    tokens = torch.addcmul(stream.tokens, attention_gate, result)
    normed = modulated(layer_normed(stream.feed_forward_norm, tokens), shift, scale)
    return kept_finite(torch.addcmul(tokens, gate, stream.feed_forward(normed)))
