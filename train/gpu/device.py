"""Sets torch up for the device that this process trains on."""

import platform
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial

import torch
from accelerate import Accelerator

from spotfit.console import log, size_text
from train.gpu.choices import Choices

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
WSL_HEADROOM = 512 << 20


@dataclass(frozen=True)
class Device:
    """Where this process computes, and in which precision."""

    place: torch.device
    dtype: torch.dtype
    deterministic: bool
    autocast: Callable[[], AbstractContextManager[object]] = nullcontext
    """Mixed precision, as a context for a pass through the model."""

    @property
    def is_gpu(self) -> bool:
        return self.place.type == "cuda"

    def send(self, tensor: torch.Tensor) -> torch.Tensor:
        """The tensor on this device. A plain copy to a GPU would first wait for all the work that is queued there."""
        return send(tensor, self.place)

    def seed(self, seed: int) -> None:
        """Seeds the global generators. `torch.manual_seed` also formats a stack for each kind of device not in use."""
        torch.default_generator.manual_seed(seed)
        if self.is_gpu:
            torch.cuda.manual_seed_all(seed)

    def release_memory(self) -> None:
        if self.is_gpu:
            torch.cuda.empty_cache()


def send(tensor: torch.Tensor, place: torch.device) -> torch.Tensor:
    """`Device.send`, for code that knows only the place."""
    if place.type == "cuda" and not tensor.is_cuda:
        return tensor.pin_memory().to(place, non_blocking=True)
    return tensor.to(place)


def set_up(accelerator: Accelerator, choices: Choices, deterministic: bool | None) -> Device:
    """Applies the choices to torch's global settings, and describes the accelerator's device."""
    # The accelerator leaves out the number of a lone GPU, which some of torch's calls need.
    on_gpu = accelerator.device.type == "cuda"
    place = torch.device("cuda", accelerator.device.index or 0) if on_gpu else torch.device("cpu")
    deterministic = place.type == "cpu" if deterministic is None else deterministic
    if on_gpu:
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = choices.tf32
        torch.backends.cuda.enable_flash_sdp(choices.attention == "flash")
        torch.backends.cuda.enable_cudnn_sdp(choices.cudnn_attention and not deterministic)
        torch.use_deterministic_algorithms(deterministic)
        if fraction := allocation_cap(platform.release(), *torch.cuda.mem_get_info(place)):
            torch.cuda.set_per_process_memory_fraction(fraction, place)
            total = torch.cuda.mem_get_info(place)[1]
            log.info(
                "WSL2 spills into system memory instead of failing, so the GPU is capped at %s.",
                size_text(fraction * total),
            )
    if (dtype := DTYPES[choices.precision]) == torch.float32:
        return Device(place, dtype, deterministic)
    # Not the accelerator's autocast, which empties the environment for a moment while other threads read it.
    # A pass uses each weight once. Cached, the casts of recomputed blocks would stay in memory to no purpose.
    return Device(place, dtype, deterministic, partial(torch.autocast, place.type, dtype, cache_enabled=False))


def allocation_cap(kernel_release: str, free: int, total: int) -> float | None:
    """The share of the GPU that torch may take. A spill would be many times slower, and never trigger a back-off."""
    return max(0.1, (free - WSL_HEADROOM) / total) if "microsoft" in kernel_release.lower() else None
