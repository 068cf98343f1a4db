"""Leaner passes through diffusers' UNet, with its modules and, to rounding, its results.

CUDA's autocast runs a norm in fp32. That keeps an fp32 copy of its input, and of its output for the activation after
it, and each projection then casts that output again. These norms keep their input's dtype, as the pipeline's do.
"""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from diffusers.models.attention import BasicTransformerBlock
from torch import Tensor

from train.diffusion.block_parts import attended, in_heads
from train.models.kernels import with_forward


def use_lean_blocks(unet: Any) -> None:
    for module in unet.modules():
        if isinstance(module, BasicTransformerBlock):
            module.forward = partial(_transformer_block, module)
        elif isinstance(module, torch.nn.GroupNorm):
            kind: type = type(module)
            module.__class__ = with_forward(kind, _group_normed)


def _group_normed(norm: Any, inputs: Tensor) -> Tensor:
    with torch.autocast(inputs.device.type, enabled=False):
        return F.group_norm(inputs, norm.num_groups, norm.weight.to(inputs.dtype), norm.bias.to(inputs.dtype), norm.eps)


def _layer_normed(norm: Any, tokens: Tensor) -> Tensor:
    weight, bias = norm.weight.to(tokens.dtype), norm.bias.to(tokens.dtype)
    with torch.autocast(tokens.device.type, enabled=False):
        return F.layer_norm(tokens, norm.normalized_shape, weight, bias, norm.eps)


def _transformer_block(
    block: Any,
    hidden_states: Tensor,
    attention_mask: None,
    encoder_hidden_states: Tensor,
    encoder_attention_mask: None,
    timestep: None,
    cross_attention_kwargs: None,
    class_labels: None,
) -> Tensor:
    normed = _layer_normed(block.norm1, hidden_states)
    tokens = hidden_states + _attention(block.attn1, normed, normed)
    tokens = tokens + _attention(block.attn2, _layer_normed(block.norm2, tokens), encoder_hidden_states)
    return tokens + block.ff(_layer_normed(block.norm3, tokens))


def _attention(layers: Any, tokens: Tensor, attended_to: Tensor) -> Tensor:
    projected = layers.to_q(tokens), layers.to_k(attended_to), layers.to_v(attended_to)
    return layers.to_out[0](attended(*(in_heads(each, layers.heads) for each in projected)))
