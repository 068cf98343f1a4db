"""Sets torch up for the device that this process trains on."""

import platform
from contextlib import AbstractContextManager
from dataclasses import dataclass

import torch

from spotfit.console import log, size_text
from train.gpu.choices import Choices

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
WSL_HEADROOM = 512 << 20


@dataclass(frozen=True)
class Device:
    place: torch.device
    dtype: torch.dtype
    deterministic: bool

    @property
    def is_gpu(self) -> bool:
        return self.place.type == "cuda"

    def autocast(self) -> AbstractContextManager[object]:
        return torch.autocast(self.place.type, self.dtype, enabled=self.dtype != torch.float32)

    def release_memory(self) -> None:
        if self.is_gpu:
            torch.cuda.empty_cache()


def set_up(place: torch.device, choices: Choices, deterministic: bool | None) -> Device:
    deterministic = place.type == "cpu" if deterministic is None else deterministic
    if place.type == "cuda":
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = choices.tf32
        torch.backends.cuda.enable_flash_sdp(choices.attention == "flash")
        torch.backends.cuda.enable_cudnn_sdp(choices.attention == "flash" and not deterministic)
        torch.use_deterministic_algorithms(deterministic)
        if fraction := allocation_cap(platform.release(), *torch.cuda.mem_get_info(place)):
            torch.cuda.set_per_process_memory_fraction(fraction, place)
            total = torch.cuda.mem_get_info(place)[1]
            log.info(
                "WSL2 spills into system memory instead of failing, so the GPU is capped at %s.",
                size_text(fraction * total),
            )
    return Device(place, DTYPES[choices.precision], deterministic)


def allocation_cap(kernel_release: str, free: int, total: int) -> float | None:
    """The share of the GPU that torch may take. A spill would be many times slower, and never trigger a back-off."""
    return max(0.1, (free - WSL_HEADROOM) / total) if "microsoft" in kernel_release.lower() else None


def is_out_of_memory(error: BaseException) -> bool:
    """cuBLAS, cuDNN and the driver each report it in their own words."""
    signs = ("out of memory", "CUBLAS_STATUS_ALLOC_FAILED", "CUDNN_STATUS_ALLOC_FAILED", "can't allocate memory")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(sign in str(error) for sign in signs)


def is_lost_device(error: BaseException) -> bool:
    signs = (
        "CUDA error",
        "CUDA driver",
        "NCCL",
        "No CUDA GPUs",
        "Connection closed by peer",
        "Connection reset by peer",
    )
    is_our_fault = "device-side assert" in str(error)
    return isinstance(error, RuntimeError) and not is_our_fault and any(sign in str(error) for sign in signs)
