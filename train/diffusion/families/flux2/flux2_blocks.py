"""Leaner passes through diffusers' two kinds of FLUX.2 block, with their modules and, to rounding, their results."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from train.diffusion.block_parts import as_turns, attended, in_heads, kept_finite, layer_normed, modulated, rotated
from train.diffusion.two_streams import Stream, through_both


def use_lean_blocks(transformer: Any, text_tokens: int) -> None:
    for block in transformer.transformer_blocks:
        block.forward = partial(_double_stream, block)
    for block in transformer.single_transformer_blocks:
        # The model discards the last block's text, which so only serves as keys and values.
        is_last = block is transformer.single_transformer_blocks[-1]
        block.forward = partial(_single_stream, block, text_tokens if is_last else 0)


def _double_stream(
    block: Any,
    hidden_states: Tensor,
    encoder_hidden_states: Tensor,
    temb_mod_img: Tensor,
    temb_mod_txt: Tensor,
    image_rotary_emb: tuple[Tensor, Tensor],
    joint_attention_kwargs: None = None,
) -> tuple[Tensor, Tensor]:
    feed_text, feed_picture = (partial(_fed_forward, layers) for layers in (block.ff_context, block.ff))
    text = Stream(encoder_hidden_states, temb_mod_txt, block.norm1_context, block.norm2_context, feed_text)
    picture = Stream(hidden_states, temb_mod_img, block.norm1, block.norm2, feed_picture)
    return through_both(block.attn, text, picture, as_turns(image_rotary_emb))


def _fed_forward(layers: Any, tokens: Tensor) -> Tensor:
    gates, values = layers.linear_in(tokens).chunk(2, dim=-1)
    return layers.linear_out(F.silu(gates) * values)


def _single_stream(
    block: Any,
    unchanged: int,
    hidden_states: Tensor,
    encoder_hidden_states: None,
    temb_mod: Tensor,
    image_rotary_emb: tuple[Tensor, Tensor],
    joint_attention_kwargs: None = None,
) -> Tensor:
    """The first `unchanged` tokens are given back as they came."""
    tokens, attention, turns = hidden_states, block.attn, as_turns(image_rotary_emb)
    shift, scale, gate = temb_mod[:, None].chunk(3, dim=-1)
    projected = attention.to_qkv_mlp_proj(modulated(layer_normed(block.norm, tokens), shift, scale))
    query, key, value, gates, values = projected.split([attention.inner_dim] * 3 + [attention.mlp_hidden_dim] * 2, -1)
    key = rotated(in_heads(key, attention.heads, attention.norm_k), turns)
    if unchanged:
        tokens, query, gates, values = (each[:, unchanged:] for each in (tokens, query, gates, values))
    query = rotated(in_heads(query, attention.heads, attention.norm_q), turns[unchanged:])
    both = torch.cat([attended(query, key, in_heads(value, attention.heads)), F.silu(gates) * values], dim=-1)
    tokens = kept_finite(torch.addcmul(tokens, gate, attention.to_out(both)))
    return torch.cat([hidden_states[:, :unchanged], tokens], dim=1) if unchanged else tokens
