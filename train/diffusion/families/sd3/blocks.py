"""A leaner pass through diffusers' joint block, with its modules and, to rounding, its result."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from train.diffusion.block_parts import attended, in_heads, layer_normed, modulated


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
    normed = layer_normed(block.norm1.norm, picture)
    normed_text = layer_normed(block.norm1_context.norm, text)
    normed_text = modulated(normed_text, *(theirs[::-1] if block.context_pre_only else theirs[:2]))
    attended_picture, attended_text = _attend(block.attn, modulated(normed, *own[:2]), normed_text)
    picture = torch.addcmul(picture, own[2], attended_picture)
    if block.use_dual_attention:
        picture = torch.addcmul(picture, own[8], _attend(block.attn2, modulated(normed, *own[6:8]), None)[0])
    picture = _fed_forward(picture, block.norm2, block.ff, *own[3:6])
    if attended_text is None:
        return None, picture
    text = torch.addcmul(text, theirs[2], attended_text)
    return _fed_forward(text, block.norm2_context, block.ff_context, *theirs[3:6]), picture


def _fed_forward(tokens: Tensor, norm: Any, layers: Any, shift: Tensor, scale: Tensor, gate: Tensor) -> Tensor:
    return torch.addcmul(tokens, gate, layers(modulated(layer_normed(norm, tokens), shift, scale)))


def _attend(attention: Any, picture: Tensor, text: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Tokens are joined before heads are moved forward, so that the result needs no transposed copy."""

    def heads(layer: Any, norm: Any, tokens: Tensor) -> Tensor:
        return in_heads(layer(tokens), attention.heads, norm)

    def joined(own: Tensor, layer: Any, norm: Any) -> Tensor:
        return own if text is None else torch.cat([own, heads(layer, norm, text)], dim=1)

    query = heads(attention.to_q, attention.norm_q, picture)
    key = joined(heads(attention.to_k, attention.norm_k, picture), attention.add_k_proj, attention.norm_added_k)
    value = joined(heads(attention.to_v, None, picture), attention.add_v_proj, None)
    if not attention.context_pre_only:
        query = joined(query, attention.add_q_proj, attention.norm_added_q)
    result = attended(query, key, value)
    if text is None or attention.context_pre_only:
        return attention.to_out[0](result), None
    own, theirs = result.split([picture.shape[1], text.shape[1]], dim=1)
    return attention.to_out[0](own.contiguous()), attention.to_add_out(theirs.contiguous())
