"""Frozen models whose weights stay mapped from their files, and cross to the device a layer at a time.

So they take neither a GPU's memory nor a process's own RAM. A pass costs the whole transfer however few its samples
are, so callers give it many.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch

from spotfit.inputs.weight_files import safetensors_header
from train.diffusion.whole_weights import load_whole
from train.gpu.device import Device

STORED_DTYPES = {"F16": torch.float16, "BF16": torch.bfloat16}
SAMPLES_AT_ONCE = 8  # through one layer: enough to fill a GPU, at a few hundred tokens each


def load_streamed(kind: Any, folder: Path, device: Device, used: str = "") -> Any:
    """A transformers model that is called as usual, with inputs on the device, and under `no_grad`.

    If only a part of it will be called, `used` is the start of that part's names.
    """
    # transformers keeps a file's mapping only for weights that it need not cast, so all casts wait for the device.
    family = next(each for each in kind.__mro__ if "_keep_in_fp32_modules" in vars(each))
    overflowing, family._keep_in_fp32_modules = family._keep_in_fp32_modules, None
    try:
        model = load_whole(kind, folder, used, may_hold_more=True, dtype=stored_dtype(folder))
    finally:
        family._keep_in_fp32_modules = overflowing
    in_fp32 = set(overflowing or ()) if device.dtype == torch.float16 else set()
    dtypes = {
        parameter: torch.float32 if in_fp32 & set(name.split(".")) else device.dtype
        for name, parameter in model.named_parameters()
    }
    for buffer in model.buffers():
        buffer.data = buffer.data.to(device.place)
    for layer in _layers(model):
        layer.forward = partial(
            _pass_through, layer.forward, {each: dtypes[each] for each in layer.parameters()}, device
        )
    return model.requires_grad_(False).eval()


def stored_dtype(folder: Path) -> torch.dtype:
    """That of most of the folder's tensors."""
    entries = (entry for file in folder.glob("*.safetensors") for entry in safetensors_header(file).values())
    ((name, _),) = Counter(entry.get("dtype") for entry in entries).most_common(1)
    return STORED_DTYPES.get(name, torch.float32)


def _layers(module: torch.nn.Module) -> Iterator[torch.nn.Module]:
    """The repeated blocks, and each other module that has weights of its own."""
    if isinstance(module, torch.nn.ModuleList):
        yield from module
    elif list(module.parameters(recurse=False)):
        yield module
    else:
        for child in module.children():
            yield from _layers(child)


def _pass_through(
    forward: Callable[..., Any],
    dtypes: dict[Any, torch.dtype],
    device: Device,
    inputs: torch.Tensor,
    *rest: Any,
    **named: Any,
) -> Any:
    """A layer's output for all samples, a few at a time. Of several outputs, only the first may differ by sample."""

    def part_of(value: Any, rows: slice) -> Any:
        is_by_sample = isinstance(value, torch.Tensor) and value.ndim > 1 and len(value) == len(inputs)
        return value[rows] if is_by_sample else value

    # Kernels round differently at each batch size, and a resumed run's captions come in other company.
    at_once, joined = 1 if device.deterministic else SAMPLES_AT_ONCE, None
    with _on_device(dtypes, device.place):
        for start in range(0, len(inputs), at_once):
            rows = slice(start, start + at_once)
            output = forward(
                inputs[rows],
                *(part_of(each, rows) for each in rest),
                **{name: part_of(each, rows) for name, each in named.items()},
            )
            first = output[0] if isinstance(output, tuple) else output
            if joined is None:
                joined = first.new_empty(len(inputs), *first.shape[1:])
            joined[rows] = first
    return (joined, *output[1:]) if isinstance(output, tuple) else joined


@contextmanager
def _on_device(dtypes: dict[Any, torch.dtype], place: torch.device) -> Iterator[None]:
    mapped = {parameter: parameter.data for parameter in dtypes}
    try:
        for parameter, dtype in dtypes.items():
            parameter.data = parameter.data.to(place, non_blocking=True).to(dtype)
        yield
    finally:
        for parameter, data in mapped.items():
            parameter.data = data
