"""A leaner pass through diffusers' joint block, with its modules and, to rounding, its result."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from train.models.rms_norm import rms_normed


def use_lean_blocks(transformer: Any) -> None:
    for block in transformer.transformer_blocks:
        block.forward = partial(_forward, block)


def _forward(
    block: Any, hidden_states: Tensor, encoder_hidden_states: Tensor, temb: Tensor, joint_attention_kwargs: None = None
) -> tuple[Tensor | None, Tensor]:
    picture, text, condition = hidden_states, encoder_hidden_states, F.silu(temb)
    own, theirs = (
        norm.linear(condition)[:, None].split(picture.shape[-1], dim=-1) for norm in (block.norm1, block.norm1_context)
    )
    # Each is a shift, a scale and a gate: for attention, for the feed-forward, and for SD3.5's second attention.
    # The last block's text only serves as keys and values, and has a scale and a shift.
    normed = _normed(block.norm1.norm, picture)
    normed_text = _normed(block.norm1_context.norm, text)
    normed_text = _modulated(normed_text, *(theirs[::-1] if block.context_pre_only else theirs[:2]))
    attended, attended_text = _attend(block.attn, _modulated(normed, *own[:2]), normed_text)
    picture = torch.addcmul(picture, own[2], attended)
    if block.use_dual_attention:
        picture = torch.addcmul(picture, own[8], _attend(block.attn2, _modulated(normed, *own[6:8]), None)[0])
    picture = _fed_forward(picture, block.norm2, block.ff, *own[3:6])
    if attended_text is None:
        return None, picture
    text = torch.addcmul(text, theirs[2], attended_text)
    return _fed_forward(text, block.norm2_context, block.ff_context, *theirs[3:6]), picture


def _fed_forward(tokens: Tensor, norm: Any, layers: Any, shift: Tensor, scale: Tensor, gate: Tensor) -> Tensor:
    return torch.addcmul(tokens, gate, layers(_modulated(_normed(norm, tokens), shift, scale)))


def _normed(norm: Any, tokens: Tensor) -> Tensor:
    """In the tokens' own dtype. CUDA's autocast would give fp32, of which each projection then casts its own copy."""
    with torch.autocast(tokens.device.type, enabled=False):
        return norm(tokens)  # it has no weights, and the kernel adds up in fp32


def _modulated(normed: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return torch.addcmul(shift, normed, 1 + scale)


def _attend(attention: Any, picture: Tensor, text: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Tokens are joined before heads are moved forward, so that the result needs no transposed copy."""

    def heads(layer: Any, norm: Any, tokens: Tensor) -> Tensor:
        split = layer(tokens).unflatten(-1, (attention.heads, -1))
        return split if norm is None else rms_normed(split, norm.weight, norm.eps)

    def joined(own: Tensor, layer: Any, norm: Any) -> Tensor:
        return own if text is None else torch.cat([own, heads(layer, norm, text)], dim=1)

    query = heads(attention.to_q, attention.norm_q, picture)
    key = joined(heads(attention.to_k, attention.norm_k, picture), attention.add_k_proj, attention.norm_added_k)
    value = joined(heads(attention.to_v, None, picture), attention.add_v_proj, None)
    if not attention.context_pre_only:
        query = joined(query, attention.add_q_proj, attention.norm_added_q)
    result = F.scaled_dot_product_attention(query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2))
    result = result.transpose(1, 2).flatten(2)
    if text is None or attention.context_pre_only:
        return attention.to_out[0](result), None
    own, theirs = result.split([picture.shape[1], text.shape[1]], dim=1)
    return attention.to_out[0](own.contiguous()), attention.to_add_out(theirs.contiguous())
