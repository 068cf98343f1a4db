"""Faster forms of two common layers. Each gives the layer's own result, to rounding."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from train.gpu.device import Device


def speed_up(model: Any, device: Device) -> None:
    """Gives the model's LoRA layers, and on a CPU its frozen linear ones, their faster forward pass."""
    uses_onednn = not device.is_gpu and device.dtype == torch.float32
    for module in model.modules():
        if hasattr(module, "lora_A"):
            module.__class__ = with_forward(module.__class__, _lora_forward)
        elif uses_onednn and _suits_onednn(module):
            module.__class__ = with_forward(module.__class__, _frozen_forward)


@cache
def with_forward(kind: type, forward: Callable[..., torch.Tensor]) -> type:
    """A subclass with that forward pass. If each layer held its own, no two blocks could share a compiled graph."""
    return type(kind.__name__, (kind,), {"forward": forward})


def _lora_forward(layer: Any, inputs: torch.Tensor) -> torch.Tensor:
    """A LoRA layer in one pass over the output, and one over the input's gradient.

    peft takes two over each, and keeps an fp32 copy of the input.
    """
    rows, kind, is_compiling = inputs.flatten(0, -2), inputs.device.type, torch.compiler.is_compiling()
    if torch.is_autocast_enabled(kind):  # or each of the two layers would cast a copy of its own
        rows = rows.to(torch.get_autocast_dtype(kind))
    down, dropout = layer.lora_A.default.weight.to(rows.dtype), layer.lora_dropout.default
    if rows.requires_grad and isinstance(dropout, torch.nn.Identity) and not is_compiling:
        rows, narrow = _Narrowed.apply(rows, down)
    else:
        narrow = dropout(rows) @ down.T
    outputs = layer.base_layer(rows)
    # A 4-bit layer's output is a view, which may not be changed in place. The compiler cannot ask, and has no need to.
    add = torch.addmm if is_compiling or outputs._is_view() else torch.Tensor.addmm_
    wide = layer.lora_B.default.weight.T.to(outputs.dtype)
    return add(outputs, narrow.to(outputs.dtype), wide, alpha=layer.scaling["default"]).view(*inputs.shape[:-1], -1)


class _Narrowed(torch.autograd.Function):
    """Gives the rows themselves, for the base layer, and their product with LoRA's first matrix.

    Both gradients so arrive here, where one is multiplied into the other. Autograd would make each, and then add them.
    """

    @staticmethod
    def forward(context: Any, rows: torch.Tensor, down: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        context.save_for_backward(rows, down)
        return rows, rows @ down.T

    @staticmethod
    def backward(context: Any, *of_outputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        (rows, down), (of_rows, of_narrow) = context.saved_tensors, of_outputs
        return of_rows.addmm_(of_narrow, down), of_narrow.T @ rows  # only the base layer has had `of_rows`


def _suits_onednn(layer: torch.nn.Module) -> bool:
    is_frozen = type(layer) is torch.nn.Linear and not any(each.requires_grad for each in layer.parameters())
    return is_frozen and torch.backends.mkldnn.is_available()


def _frozen_forward(layer: torch.nn.Linear, inputs: torch.Tensor) -> torch.Tensor:
    if torch.compiler.is_compiling():  # the compiler chooses its own kernel
        return torch.nn.functional.linear(inputs, layer.weight, layer.bias)
    return _FrozenLinear.apply(inputs, layer.weight, layer.bias)


class _FrozenLinear(torch.autograd.Function):
    """A frozen linear layer in oneDNN, which on AMD cores beats MKL by a tenth in a block, and twice in the head."""

    @staticmethod
    def forward(context: Any, inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        context.save_for_backward(weight)
        outputs = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
        return outputs.detach()  # as a view, it could not be changed in place, which Gemma 3n does

    @staticmethod
    def backward(context: Any, *of_outputs: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return of_outputs[0] @ context.saved_tensors[0], None, None
