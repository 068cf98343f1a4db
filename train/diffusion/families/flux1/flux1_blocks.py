"""Leaner passes through diffusers' two kinds of FLUX.1 block, with their modules and, to rounding, their results."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from train.diffusion.block_parts import as_turns, attended, in_heads, kept_finite, layer_normed, modulated, rotated
from train.diffusion.two_streams import Stream, through_both


def use_lean_blocks(transformer: Any) -> None:
    transformer.pos_embed.register_forward_hook(lambda module, ids, tables: as_turns(tables))
    for block in transformer.transformer_blocks:
        block.forward = partial(_double_stream, block)
    for block in transformer.single_transformer_blocks:
        block.forward = partial(_single_stream, block, block is transformer.single_transformer_blocks[-1])


def _double_stream(
    block: Any,
    hidden_states: Tensor,
    encoder_hidden_states: Tensor,
    temb: Tensor,
    image_rotary_emb: Tensor,
    joint_attention_kwargs: None = None,
) -> tuple[Tensor, Tensor]:
    condition, theirs, own = F.silu(temb), block.norm1_context, block.norm1
    text = Stream(encoder_hidden_states, theirs.linear(condition), theirs.norm, block.norm2_context, block.ff_context)
    picture = Stream(hidden_states, own.linear(condition), own.norm, block.norm2, block.ff)
    return through_both(block.attn, text, picture, image_rotary_emb)


def _single_stream(
    block: Any,
    is_last: bool,
    hidden_states: Tensor,
    encoder_hidden_states: Tensor,
    temb: Tensor,
    image_rotary_emb: Tensor,
    joint_attention_kwargs: None = None,
) -> tuple[Tensor | None, Tensor]:
    attention, turns, text_tokens = block.attn, image_rotary_emb, encoder_hidden_states.shape[1]
    tokens = torch.cat([encoder_hidden_states, hidden_states], dim=1)
    shift, scale, gate = block.norm.linear(F.silu(temb))[:, None].chunk(3, dim=-1)
    normed = modulated(layer_normed(block.norm.norm, tokens), shift, scale)
    key = rotated(in_heads(attention.to_k(normed), attention.heads, attention.norm_k), turns)
    value = in_heads(attention.to_v(normed), attention.heads)
    if is_last:  # the model discards this block's text, which so only serves as keys and values
        tokens, normed, turns = hidden_states, normed[:, text_tokens:].contiguous(), turns[text_tokens:]
    query = rotated(in_heads(attention.to_q(normed), attention.heads, attention.norm_q), turns)
    both = torch.cat([attended(query, key, value), block.act_mlp(block.proj_mlp(normed))], dim=-1)
    tokens = kept_finite(torch.addcmul(tokens, gate, block.proj_out(both)))
    if is_last:
        return None, tokens
    text, picture = tokens.split([text_tokens, hidden_states.shape[1]], dim=1)
    return text, picture
