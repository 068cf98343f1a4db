"""Leaner passes through diffusers' two kinds of FLUX.2 block, with their modules and, to rounding, their results."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from train.diffusion.block_parts import as_turns, attended, in_heads, kept_finite, layer_normed, modulated, rotated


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
    picture, text, attention = hidden_states, encoder_hidden_states, block.attn
    # Each is a shift, a scale and a gate for attention, and then for the feed-forward.
    own, theirs = (each[:, None].chunk(6, dim=-1) for each in (temb_mod_img, temb_mod_txt))
    normed = modulated(layer_normed(block.norm1, picture), *own[:2])
    normed_text = modulated(layer_normed(block.norm1_context, text), *theirs[:2])

    def joined(of_text: Any, of_picture: Any, text_norm: Any = None, picture_norm: Any = None) -> Tensor:
        text_heads = in_heads(of_text(normed_text), attention.heads, text_norm)
        return torch.cat([text_heads, in_heads(of_picture(normed), attention.heads, picture_norm)], dim=1)

    turns = as_turns(image_rotary_emb)
    query = rotated(joined(attention.add_q_proj, attention.to_q, attention.norm_added_q, attention.norm_q), turns)
    key = rotated(joined(attention.add_k_proj, attention.to_k, attention.norm_added_k, attention.norm_k), turns)
    result = attended(query, key, joined(attention.add_v_proj, attention.to_v))
    for_text, for_picture = result.split([text.shape[1], picture.shape[1]], dim=1)
    picture = torch.addcmul(picture, own[2], attention.to_out[0](for_picture.contiguous()))
    text = torch.addcmul(text, theirs[2], attention.to_add_out(for_text.contiguous()))
    text = _fed_forward(text, block.norm2_context, block.ff_context, *theirs[3:])
    return kept_finite(text), _fed_forward(picture, block.norm2, block.ff, *own[3:])


def _fed_forward(tokens: Tensor, norm: Any, layers: Any, shift: Tensor, scale: Tensor, gate: Tensor) -> Tensor:
    gates, values = layers.linear_in(modulated(layer_normed(norm, tokens), shift, scale)).chunk(2, dim=-1)
    return torch.addcmul(tokens, gate, layers.linear_out(F.silu(gates) * values))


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
