"""Faster forms of two common layers. Each gives the layer's own result, to rounding."""

from functools import partial
from typing import Any

import torch

from train.gpu.device import Device


def speed_up(model: Any, device: Device, is_compiled: bool) -> None:
    """Gives the model's LoRA layers, and on a CPU its frozen linear ones, their faster forward pass."""
    uses_onednn = not device.is_gpu and device.dtype == torch.float32 and not is_compiled
    for module in model.modules():
        if hasattr(module, "lora_A"):
            module.forward = partial(_lora_forward, module)
        elif uses_onednn and _suits_onednn(module):
            module.forward = partial(_frozen_forward, module)


def _lora_forward(layer: Any, inputs: torch.Tensor) -> torch.Tensor:
    """A LoRA layer in one pass over the output. peft takes two, and keeps an fp32 copy of the input."""
    rows = inputs.flatten(0, -2)
    outputs, narrow = layer.base_layer(rows), layer.lora_A.default(layer.lora_dropout.default(rows))
    add = torch.addmm if outputs._is_view() else torch.Tensor.addmm_  # a 4-bit layer's may not be changed in place
    wide = layer.lora_B.default.weight.T.to(outputs.dtype)
    return add(outputs, narrow.to(outputs.dtype), wide, alpha=layer.scaling["default"]).view(*inputs.shape[:-1], -1)


def _suits_onednn(layer: torch.nn.Module) -> bool:
    is_frozen = type(layer) is torch.nn.Linear and not any(each.requires_grad for each in layer.parameters())
    return is_frozen and torch.backends.mkldnn.is_available()


def _frozen_forward(layer: torch.nn.Linear, inputs: torch.Tensor) -> torch.Tensor:
    return _FrozenLinear.apply(inputs, layer.weight, layer.bias)


class _FrozenLinear(torch.autograd.Function):
    """A frozen linear layer in oneDNN, which on AMD cores beats MKL by a tenth in a block, and twice in the head."""

    @staticmethod
    def forward(context: Any, inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        context.save_for_backward(weight)
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")

    @staticmethod
    def backward(context: Any, *of_outputs: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return of_outputs[0] @ context.saved_tensors[0], None, None
