"""What the trials at a run's start share: they pass a few tokens through a model, and judge what comes out."""

from collections.abc import Callable

import torch

from spotfit.errors import SpotfitError
from train.gpu.device import Device
from train.gpu.gpu_errors import first_line, is_out_of_memory, outlasts_its_call

TOLERANCES = {torch.float32: 5e-3, torch.float16: 0.03, torch.bfloat16: 0.15}


def check_finite(logits: torch.Tensor, device: Device) -> None:
    """Refuses a model whose own logits are NaN or infinite, since every comparison with them would fail."""
    if logits.isfinite().all():
        return
    if device.dtype == torch.float16:
        raise SpotfitError(
            "train.precision: this model overflows in fp16, so its logits are NaN or infinite.\n"
            "Set it to fp32, or to bf16 on a GPU that has it, such as an L4 or an A100."
        )
    raise SpotfitError(
        "model: its logits are NaN or infinite before any training, so its weights are probably damaged.\n"
        "Fetch it again, or name another."
    )


def objection_of(trial: Callable[[], str | None], device: Device) -> str | None:
    """What speaks against a short cut: the trial's answer, or its error. A fault of the device itself is raised."""
    try:
        return trial()
    except Exception as error:  # models and kernels refuse in every way there is
        if is_out_of_memory(error) or outlasts_its_call(str(error)):
            raise
        if device.is_gpu:
            torch.cuda.synchronize(device.place)  # it raises such a fault that a library has put in its own words
        is_plain = isinstance(error, NotImplementedError)
        return first_line(error) if is_plain else f"{type(error).__name__}: {first_line(error)}"
