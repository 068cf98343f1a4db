"""A frozen denoiser whose blocks keep their linear layers' weights in 8 or 4 bits.

Each use widens a layer's weight, multiplies as usual, and lets go of it. So it saves memory on any GPU, and no time.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from spotfit.console import log, size_text
from train.gpu.device import Device

FP8 = torch.float8_e4m3fn
FOUR_BIT_GROUP = 64  # weights that share a scale, as in QLoRA


def quantize_base(denoiser: Any, blocks: Sequence[torch.nn.Module], kind: str, device: Device) -> None:
    """Quantizes the blocks' frozen linear layers onto the device, and gives the other frozen weights its precision.

    The denoiser comes in the dtype of its files, and so is only mapped. One layer at a time is read.
    """
    layers = [each for block in blocks for each in block.modules() if _is_frozen_linear(each)]
    for layer in layers:
        QuantizedLinear.convert(layer, kind, device.place)
    kept_in_fp32 = set(getattr(denoiser, "_keep_in_fp32_modules", None) or ())
    scales = {layer.scales for layer in layers}
    for name, tensor in denoiser.state_dict(keep_vars=True).items():
        is_exempt = tensor.requires_grad or tensor in scales or kept_in_fp32 & set(name.split("."))
        if tensor.is_floating_point() and not is_exempt:
            tensor.data = tensor.data.to(device.dtype)
    device.release_memory()
    frozen = sum(each.nbytes for each in denoiser.parameters() if not each.requires_grad)
    log.info("With %d layers in %s, the frozen weights take %s.", len(layers), kind, size_text(frozen))


def _is_frozen_linear(module: torch.nn.Module) -> bool:
    return type(module) is torch.nn.Linear and not module.weight.requires_grad


class QuantizedLinear(torch.nn.Linear):
    """A frozen linear layer. Its `weight` holds bytes, which mean numbers only together with its `scales`."""

    kind: str
    scales: torch.nn.Parameter

    @classmethod
    def convert(cls, layer: Any, kind: str, place: torch.device) -> None:
        """Changes a linear layer in place, so that a LoRA layer around it needs no change."""
        weight = layer.weight.data.to(place)
        codes, scales = _in_fp8(weight) if kind == "fp8" else _in_4_bits(weight, kind)
        layer.weight, layer.scales = (torch.nn.Parameter(each, requires_grad=False) for each in (codes, scales))
        layer.kind, layer.__class__ = kind, cls

    def forward(self, inputs: Tensor) -> Tensor:
        rows, place = inputs.flatten(0, -2), inputs.device.type
        if torch.is_autocast_enabled(place):
            rows = rows.to(torch.get_autocast_dtype(place))
        outputs = _QuantizedProduct.apply(rows, self)
        return outputs if inputs.ndim == 2 else outputs.unflatten(0, inputs.shape[:-1])

    def widened(self, like: Tensor) -> Tensor:
        """The weight, in the dtype of the tensor that it is about to multiply."""
        widen = _opaque_widened if torch.compiler.is_compiling() else _widened
        return widen(self.weight, self.scales, self.kind, self.out_features, self.in_features, like)


class _QuantizedProduct(torch.autograd.Function):
    """Widens the weight again for the backward pass. Autograd would keep every layer's, which is the whole model."""

    @staticmethod
    def forward(context: Any, rows: Tensor, layer: QuantizedLinear) -> Tensor:
        context.layer = layer
        return torch.nn.functional.linear(rows, layer.widened(rows), layer.bias)

    @staticmethod
    def backward(context: Any, *of_outputs: Tensor) -> tuple[Tensor, None]:
        return of_outputs[0] @ context.layer.widened(of_outputs[0]), None


def _in_fp8(weight: Tensor) -> tuple[Tensor, Tensor]:
    """e4m3, with a scale for each row."""
    largest = weight.abs().amax(dim=1, keepdim=True).float()
    scales = (largest / torch.finfo(FP8).max).clamp(min=torch.finfo(torch.float32).tiny)
    return (weight / scales).to(FP8).view(torch.uint8), scales


def _in_4_bits(weight: Tensor, kind: str) -> tuple[Tensor, Tensor]:
    from bitsandbytes.functional import quantize_4bit

    codes, state = quantize_4bit(weight.contiguous(), blocksize=FOUR_BIT_GROUP, quant_type=kind)
    return codes, state.absmax.to(weight.dtype)  # each is the size of one of the weights, so nothing is rounded


def _widened(codes: Tensor, scales: Tensor, kind: str, rows: int, columns: int, like: Tensor) -> Tensor:
    if kind == "fp8":
        return codes.view(FP8).to(like.dtype).mul_(scales)
    widen = torch.ops.bitsandbytes.dequantize_4bit.default
    return widen(codes, scales.float(), FOUR_BIT_GROUP, kind, (rows, columns), like.dtype)


# The compiler must not look inside: Triton has no e4m3 before Ada. And since `like` is a gradient in the backward pass,
# it cannot tell that both passes widen the same weight, which it would then keep in between.
_opaque_widened = torch.library.custom_op("spotfit::widened", _widened, mutates_args=())


@_opaque_widened.register_fake
def _(codes: Tensor, scales: Tensor, kind: str, rows: int, columns: int, like: Tensor) -> Tensor:
    return like.new_empty(rows, columns)
