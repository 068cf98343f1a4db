"""Answers each of torch's operations on the device with tensors of the right kind, and computes nothing.

The host computes as ever, except with large floating-point tensors, such as weights: those results are left unwritten.
"""

import threading

import torch
from torch.distributed.tensor import DTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from tests.support.dataless_gpu.kernel_rules import New, Same, rule_for

aten = torch.ops.aten
CPU = torch.device("cpu")
LARGE = 1 << 18
FEW = 64
COPIES = (aten._to_copy.default, aten.clone.default, aten.copy_.default)
# Like views, these run as they are: the first two are views that do not say so.
PLAIN = (aten._unsafe_view.default, aten.unsafe_split.Tensor, aten.empty.memory_format)
ON_CUDA = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)

_rules = {}
_lock = threading.Lock()
_sent = {}
"""The few numbers that the host has sent, such as a step's signals, and what follows from those alone. By address."""


class Dispatch(TorchDispatchMode):
    """One for each thread. What the device has computed reads as ones."""

    def __init__(self, meter, has_ampere):
        super().__init__()
        self.meter, self.has_ampere = meter, has_ampere

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # nothing is compiled here, and torch's guard against that would wrap every call

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if DTensor in types:
            return NotImplemented  # it comes back with its local part
        if op.is_view or op in PLAIN or op.namespace == "profiler" or torch.Tag.inplace_view in op.tags:
            return op(*args, **kwargs)
        if torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE):  # a sharded tensor works out a shape
            return op(*args, **kwargs)
        if op is aten.is_pinned.default:
            return args[0].is_cpu
        if op.namespace in ("c10d", "_c10d_functional", "fsdp"):
            return self._made_of_others(op, args, kwargs)
        tensors = []
        key = (op, self.has_ampere, _signature(args, tensors), _signature(kwargs.items(), tensors))
        on_device = any(each.is_cuda for each in tensors) or kwargs.get("device", CPU).type == "cuda"
        if not on_device and not any(each.numel() >= LARGE and each.is_floating_point() for each in tensors):
            return op(*args, **kwargs)
        if op is aten._local_scalar_dense.default:
            self.meter.count_wait()
            return _read(args[0]).item()
        if op is aten.record_stream.default:
            return None
        if not (rule := _rules.get(key)):
            with _lock:
                rule = _rules[key] = rule_for(op, args, kwargs, self.has_ampere)
        result = self._outputs(rule.outputs, tensors)
        if on_device and op in COPIES and self._copy(op, args, kwargs, result):
            return result
        if on_device and op not in COPIES and isinstance(result, torch.Tensor) and result.numel() <= FEW:
            _follow(op, args, kwargs, tensors, result)
        if on_device and rule.kernel:
            self.meter.launched[rule.kernel] += 1
            if any(each.ndim and not each.is_cuda for each in tensors):  # an index on the host
                self.meter.count_wait()
        return result

    def _made_of_others(self, op, args, kwargs):
        """Runs a collective of the fake process group, or one of `fully_shard`'s copies, whose steps come back here."""
        with self, torch._C._AutoDispatchBelowADInplaceOrView():
            return op.redispatch(ON_CUDA, *args, **kwargs)

    def _outputs(self, wanted, tensors):
        if isinstance(wanted, New):
            return torch.empty_strided(wanted.shape, wanted.strides, dtype=wanted.dtype, device=wanted.device)
        if isinstance(wanted, Same):
            return tensors[wanted.number]
        if isinstance(wanted, tuple | list):
            return type(wanted)(self._outputs(each, tensors) for each in wanted)
        return wanted

    def _copy(self, op, args, kwargs, target):
        """Carries a copy's values, if they are few. Returns whether it goes between the host and the device."""
        source = args[1] if op is aten.copy_.default else args[0]
        if not target.is_cuda:
            if target.numel() < LARGE or not target.is_floating_point():
                target.copy_(_read(source))
        elif target.numel() <= FEW and (not source.is_cuda or _place(source) in _sent):
            _sent[_place(target)] = _read(source).to(target.dtype).expand(target.shape).clone()
        if source.is_cuda == target.is_cuda:
            return False
        if not (kwargs.get("non_blocking") or args[2:3] == (True,)):
            self.meter.count_wait()
        return True


def _place(tensor):
    return tensor.data_ptr(), tensor.shape, tensor.dtype


def _follow(op, args, kwargs, tensors, result):
    """Works a small result out on the host, if all that went into it is known there."""
    if tensors and "device" not in kwargs and all(_place(each) in _sent for each in tensors):
        args, kwargs = tree_map_only(torch.Tensor, _read, (args, kwargs))
        _sent[_place(result)] = op(*args, **kwargs)
    else:
        _sent.pop(_place(result), None)


def _read(tensor):
    """The tensor's values, on the host."""
    if not tensor.is_cuda:
        return tensor
    sent = _sent.get(_place(tensor))
    return torch.ones((), dtype=tensor.dtype).expand(tensor.shape) if sent is None else sent


def _signature(values, tensors):
    """All that decides a call's result, as a key. It adds the call's tensors to `tensors`."""
    parts = []
    for value in values:
        if isinstance(value, torch.Tensor):
            tensors.append(value)
            parts.append((value.shape, value.stride(), value.dtype, value.is_cuda))
        elif isinstance(value, list | tuple):
            parts.append(_signature(value, tensors))
        else:
            parts.append(float if isinstance(value, float) else (type(value), value))
    return tuple(parts)
