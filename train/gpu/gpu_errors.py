"""What the errors of CUDA and its libraries mean."""

import torch


def is_out_of_memory(error: BaseException) -> bool:
    """Whether memory ran out. cuBLAS, cuDNN and the driver each report that in their own words."""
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
