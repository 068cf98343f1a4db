"""What a kernel would return and cost, from torch's own fake tensors, and the calls that CUDA would refuse."""

from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.flop_counter import flop_registry

from tests.support.dataless_gpu.meter import Kernel

aten = torch.ops.aten
MATMULS = {aten.mm, aten.addmm, aten.addmm_, aten.bmm, aten.baddbmm, aten.dot, aten.mv, aten.convolution}
NO_KERNEL = {aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten.new_empty_strided}
# They read only the rows that they return, however large their first input is.
LOOK_UPS = {aten.embedding, aten.index, aten.index_select, aten.gather}


class New(NamedTuple):
    """An output that must be allocated."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device


class Same(NamedTuple):
    """An output that is one of the call's tensors."""

    number: int


class Rule(NamedTuple):
    outputs: Any
    kernel: Kernel | None


def rule_for(op, args, kwargs, has_ampere):
    with FakeTensorMode():
        args, kwargs = tree_map_only(torch.Tensor, _like, (args, kwargs))
        inputs = _tensors((args, kwargs))
        shapes = [each.shape for each in inputs]
        _check(op, _by_name(op, args, kwargs), inputs, has_ampere)
        result = op(*args, **kwargs)
    if shapes != [each.shape for each in inputs]:
        raise NotImplementedError(f"the data-less GPU cannot resize a tensor, as {op} does")

    def described(output):
        same = [Same(number) for number, each in enumerate(inputs) if each is output]
        return same[0] if same else New(tuple(output.shape), output.stride(), output.dtype, output.device)

    return Rule(tree_map_only(torch.Tensor, described, result), _kernel(op, args, kwargs, result))


def _like(tensor):
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device)


def _tensors(tree):
    return [each for each in tree_leaves(tree) if isinstance(each, torch.Tensor)]


def _by_name(op, args, kwargs):
    return dict(zip((argument.name for argument in op._schema.arguments), args, strict=False)) | kwargs


def _is_attention(op):
    return "attention" in op.name() or "attn" in op.name()


def _check(op, named, inputs, has_ampere):
    """Fake kernels accept what real ones do not."""
    if not inputs or not any(each.is_cuda for each in inputs):
        return
    if _is_attention(op):
        inputs = [named[name] for name in ("query", "key", "value")]
        if ("flash" in op.name() or "varlen" in op.name()) and not (has_ampere and inputs[0].itemsize == 2):
            raise RuntimeError("FlashAttention only supports fp16 and bf16, on Ampere GPUs or newer.")
    elif "layer_norm" in op.name():
        inputs = [named[name] for name in ("input", "weight", "bias") if named.get(name) is not None]
    elif op.overloadpacket not in MATMULS:
        return
    if len(dtypes := {each.dtype for each in inputs}) > 1:
        raise RuntimeError(f"{op} expects one dtype, but got {[each.dtype for each in inputs]}")
    if torch.bfloat16 in dtypes and not has_ampere:
        raise RuntimeError(f"{op} has no bf16 kernel for this GPU")


def _kernel(op, args, kwargs, result):
    packet, inputs, outputs = op.overloadpacket, _tensors((args, kwargs)), _tensors(result)
    if packet in NO_KERNEL or not all(each.is_cuda for each in outputs):
        return None
    counter = flop_registry.get(aten.addmm if packet is aten.addmm_ else packet)
    flops = counter(*args, **kwargs, out_val=result) if counter else 0
    if _is_attention(op):
        named, kind = _by_name(op, args, kwargs), "attention"
        if named.get("is_causal") or named.get("custom_mask_type") or (named.get("window_size") or [0, 1])[1] == 0:
            flops /= 2
    else:
        kind = "matmul" if flops else "cast" if packet is aten._to_copy else "elementwise"
    read = outputs if packet in LOOK_UPS else inputs
    if packet is aten.index_put_:
        read = outputs = inputs[-1:]
    elif packet in (aten.copy_, aten.zero_, aten.fill_) or op.name().startswith(("aten::new_", "aten::zeros_like")):
        read = inputs[1:]
    elif "out" in kwargs:
        read = _tensors(args)
    moved = sum(min(each.nbytes, each.untyped_storage().nbytes()) for each in (*read, *outputs))
    return Kernel(str(packet), kind, str((inputs or outputs)[0].dtype).removeprefix("torch."), flops, moved)
