"""A leaner pass through diffusers' Qwen-Image block, with its modules and, to rounding, its result."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from train.diffusion.two_streams import Stream, through_both


def use_lean_blocks(transformer: Any) -> None:
    """The model then takes its mask, over the text and the picture, as `attention_kwargs={"mask": ...}`."""
    transformer.pos_embed.register_forward_hook(_as_turns)
    for block in transformer.transformer_blocks:
        block.forward = partial(_forward, block)


def _as_turns(module: Any, shapes: Any, tables: tuple[Tensor, Tensor]) -> Tensor:
    """Outside the blocks, since the compiler has no kernels for complex numbers."""
    picture, text = map(torch.view_as_real, tables)
    return torch.cat([text, picture])[:, None]


def _forward(
    block: Any,
    hidden_states: Tensor,
    encoder_hidden_states: Tensor,
    encoder_hidden_states_mask: None,
    temb: Tensor,
    image_rotary_emb: Tensor,
    joint_attention_kwargs: dict[str, Tensor | None],
    modulate_index: None = None,
) -> tuple[Tensor, Tensor]:
    text = Stream(encoder_hidden_states, block.txt_mod(temb), block.txt_norm1, block.txt_norm2, block.txt_mlp)
    picture = Stream(hidden_states, block.img_mod(temb), block.img_norm1, block.img_norm2, block.img_mlp)
    return through_both(block.attn, text, picture, image_rotary_emb, joint_attention_kwargs["mask"])
