"""Norms and rotary positions that move fewer bytes than transformers' own, with the same results to rounding.

Each family has its own copy of these layers, and some differ. So one is replaced only if a trial shows the usual form.
"""

import contextlib
import copy
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from train.models.kernels import with_forward
from train.models.rms_norm import rms_normed

ROTATE = "apply_rotary_pos_emb"


def use_lean_layers(model: Any) -> None:
    is_usual: dict[tuple[type, bool], bool] = {}
    for module in model.modules():
        kind: type = type(module)
        form = (kind, hasattr(module, "weight"))  # Gemma 4 has one class for norms with a weight and without
        if form not in is_usual:
            is_usual[form] = _is_usual_rms_norm(module)
            _replace_rotation(sys.modules[kind.__module__])
        if is_usual[form]:
            module.__class__ = with_forward(kind, _rms_norm_forward)
        elif kind is torch.nn.LayerNorm:
            module.__class__ = with_forward(kind, _layer_norm_forward)


def _rms_norm_forward(norm: Any, tokens: Tensor) -> Tensor:
    normed, kind = rms_normed(tokens, norm.weight, norm.variance_epsilon), tokens.device.type
    # Trained weights make an fp32 stream. Each projection would cast, and keep, a copy of its own.
    return normed.to(torch.get_autocast_dtype(kind)) if torch.is_autocast_enabled(kind) else normed


def _layer_norm_forward(norm: Any, tokens: Tensor) -> Tensor:
    """In the tokens' own dtype. CUDA's autocast would widen a 16-bit stream for all the layers that follow."""
    weight, bias = (None if each is None else each.to(tokens.dtype) for each in (norm.weight, norm.bias))
    with torch.autocast(tokens.device.type, enabled=False):
        return F.layer_norm(tokens, norm.normalized_shape, weight, bias, norm.eps)


def _is_usual_rms_norm(module: Any) -> bool:
    """Whether it is Llama's: one input, scaled to unit size over its whole width, times a weight."""
    names = [name for name, _ in module.named_parameters()]
    if names != ["weight"] or not hasattr(module, "variance_epsilon") or module.forward.__code__.co_argcount != 2:
        return False
    trial = copy.deepcopy(module).to("cpu", torch.float32).requires_grad_(False)
    trial.weight.copy_(_varied(*trial.weight.shape))
    tokens = _varied(2, 3, *trial.weight.shape) + 1
    return _agree(lambda: [trial(tokens)], [rms_normed(tokens, trial.weight, trial.variance_epsilon)])


def _replace_rotation(source: Any) -> None:
    """Attention layers call a function of their own source file, which is the only place to change it."""
    own = getattr(source, ROTATE, None)
    if own and not isinstance(own, partial):
        query, key, cos, sin = _varied(1, 2, 3, 8), _varied(1, 1, 3, 8), _varied(1, 3, 8), _varied(1, 3, 8).flip(1)
        if _agree(partial(own, query, key, cos, sin), _rotated(own, query, key, cos, sin)):
            setattr(source, ROTATE, partial(_rotated, own))


def _rotated(own: Callable[..., Any], *given: Any, **named: Any) -> Any:
    if named or len(given) != 4 or torch.compiler.is_compiling():  # the compiler fuses the plain form
        return own(*given, **named)
    query, key, cos, sin = given
    if cos.requires_grad or cos.ndim != 3 or cos.shape[-1] != query.shape[-1]:
        return own(*given)
    cos, sin = (each.to(query.dtype)[:, None] for each in (cos, sin))
    return _Rotation.apply(query, cos, sin), _Rotation.apply(key, cos, sin)


class _Rotation(torch.autograd.Function):
    """Turns each pair of numbers that lie half a head apart, without making the swapped copy."""

    @staticmethod
    def forward(context: Any, heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        context.save_for_backward(cos, sin)
        return _turned(heads, cos, *sin.chunk(2, -1), direction=1)

    @staticmethod
    def backward(context: Any, *of_outputs: Tensor) -> tuple[Tensor, None, None]:
        cos, sin = context.saved_tensors
        return _turned(of_outputs[0], cos, *reversed(sin.chunk(2, -1)), direction=-1), None, None


def _turned(heads: Tensor, cos: Tensor, first_sin: Tensor, second_sin: Tensor, *, direction: int) -> Tensor:
    result = heads * cos
    (first, second), (new_first, new_second) = heads.chunk(2, -1), result.chunk(2, -1)
    new_first.addcmul_(second, first_sin, value=-direction)
    new_second.addcmul_(first, second_sin, value=direction)
    return result


def _varied(*shape: int) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def _agree(theirs: Callable[[], Any], ours: Any) -> bool:
    with contextlib.suppress(Exception):  # another form may refuse these inputs in any way
        pairs = zip(theirs(), ours, strict=True)
        return all(one.shape == other.shape and torch.allclose(one, other, atol=1e-5) for one, other in pairs)
    return False
