"""What the families' leaner passes through diffusers' blocks are made of. Each keeps the tokens' own dtype."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from train.models.rms_norm import rms_normed


def layer_normed(norm: Any, tokens: Tensor) -> Tensor:
    """CUDA's autocast would give fp32, of which each projection then casts its own copy."""
    with torch.autocast(tokens.device.type, enabled=False):
        return norm(tokens)  # it has no weights, and the kernel adds up in fp32


def modulated(normed: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return torch.addcmul(shift, normed, 1 + scale)


def in_heads(projected: Tensor, heads: int, norm: Any = None) -> Tensor:
    """Batch × tokens × heads × their width, through the heads' RMSNorm if there is one."""
    split = projected.unflatten(-1, (heads, -1))
    return split if norm is None else rms_normed(split, norm.weight, norm.eps)


def rotated(heads: Tensor, turns: Tensor) -> Tensor:
    """Rotary positions, in fp32. `turns` ends in tokens × 1 × half a head's width × (cosine, sine)."""
    pairs = heads.float().unflatten(-1, (-1, 2))
    if torch.compiler.is_compiling():  # it fuses this, and has no kernels for complex numbers
        (first, second), (cos, sin) = pairs.unbind(-1), turns.unbind(-1)
        turned = torch.stack([first * cos - second * sin, first * sin + second * cos], dim=-1)
    else:
        turned = torch.view_as_real(torch.view_as_complex(pairs) * torch.view_as_complex(turns))
    return turned.flatten(-2).to(heads.dtype)


def as_turns(cos_and_sin: tuple[Tensor, Tensor]) -> Tensor:
    """For `rotated`, from diffusers' two tables of tokens × a head's width, in which each number stands twice."""
    return torch.stack([each[:, None, ::2] for each in cos_and_sin], dim=-1)


def attended(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None) -> Tensor:
    """Attention on the results of `in_heads`, with the heads joined again. `mask` is batch × keys."""
    query, key, value = (each.transpose(1, 2) for each in (query, key, value))
    result = F.scaled_dot_product_attention(query, key, value, None if mask is None else mask[:, None, None])
    return result.transpose(1, 2).flatten(2)


def kept_finite(tokens: Tensor) -> Tensor:
    """As diffusers does, where a model's activations outgrow fp16."""
    largest = torch.finfo(torch.float16).max
    return tokens.clip(-largest, largest) if tokens.dtype == torch.float16 else tokens
