"""Which attention kernels a device has, and whether one of them gives a layer the loop's results."""

import torch

from train.gpu.device import Device
from train.language.attention_kernels import FLASH, KERNELS, MEMORY_EFFICIENT, Spans, loop
from train.language.packed_attention import Layer

# The kernels work in tiles of up to 128 tokens. These samples fill less than one tile, and more than two.
_LENGTHS, _WINDOW = (1, 300, 37), 20
_TOLERANCES = {torch.float32: 0.01, torch.float16: 0.01, torch.bfloat16: 0.03}


def kernels_of(device: Device) -> list[str]:
    """Those that attend to a pack in one call, the fastest first. Both obey torch's deterministic mode."""
    if not device.is_gpu:
        return []
    has_flash = device.dtype != torch.float32 and torch.backends.cuda.flash_sdp_enabled()
    return [FLASH, MEMORY_EFFICIENT] if has_flash else [MEMORY_EFFICIENT]


@torch.enable_grad()
def difference_from_loop(kernel: str, layer: Layer, device: Device) -> str | None:
    """Runs both passes on random numbers, and says what differs. A kernel that refuses the layer raises."""
    spans, generator = Spans.of(_LENGTHS, device.place), torch.Generator().manual_seed(0)
    (heads, width), _, (_, value_width) = layer.shapes
    query, key, value, of_output = (
        device.send(torch.randn(sum(_LENGTHS), *shape, generator=generator)).to(device.dtype).requires_grad_()
        for shape in (*layer.shapes, (heads, value_width))
    )
    inputs = (query, key, value)
    # The layer's own window may be longer than these samples, and its scale is meant for its own queries.
    scoring = layer.scoring._replace(scale=0.7 * width**-0.5, window=layer.scoring.window and _WINDOW)
    if scoring.dropout:  # it must run, though its random masks cannot be compared
        torch.autograd.grad(KERNELS[kernel](*inputs, spans, scoring), inputs, of_output)
        scoring = scoring._replace(dropout=0.0)
    own = KERNELS[kernel](*inputs, spans, scoring)
    wanted = loop(query.float(), key.float(), value.float(), spans, scoring).to(device.dtype)
    results = ((output, *torch.autograd.grad(output, inputs, of_output)) for output in (own, wanted))
    for name, one, other in zip(("outputs", "gradients", "gradients", "gradients"), *results, strict=True):
        if not (one - other).float().norm() <= _TOLERANCES[device.dtype] * other.float().norm():
            return f"its {name} differ from plain attention's"
    return None
