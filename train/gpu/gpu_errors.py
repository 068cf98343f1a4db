"""What the errors of CUDA and its libraries mean. They differ only in their words, which the launcher reads too."""

from collections.abc import Iterable
from typing import NamedTuple

_NO_MEMORY = (
    "out of memory",
    "OUT_OF_MEMORY",
    "can't allocate memory",
    "_ALLOC_FAILED",  # cuBLAS, cuDNN 8, cuSOLVER and cuSPARSE
    "_ALLOCATION_FAILED",  # cuDNN 9
    "Failed to CUDA calloc",  # NCCL
)
# A library says these when it finds no room for its handle or a workspace, but also when it is badly installed.
_PERHAPS_NO_MEMORY = (
    "unable to find an engine",
    "Unable to find a valid cuDNN algorithm",
    "CUBLAS_STATUS_NOT_INITIALIZED",
    "CUDNN_STATUS_NOT_INITIALIZED",
)
_LOST_GPU = (
    "uncorrectable ECC error",
    "uncorrectable NVLink error",
    "over nvlink or a hardware error",
    "fallen off the bus",
    "GPU is lost",
    # All that CUDA itself says of a GPU that has fallen off the bus, or that the driver has reset.
    "unspecified launch failure",
    "CUDA error: unknown error",
    "CUDA driver error: unknown error",
    "CUDA unknown error",
    "'unknown error'",  # as NCCL quotes it
    "the launch timed out",
    # The GPU or its driver is not ready, as after an update or early in a boot.
    "busy or unavailable",
    "No CUDA GPUs",
    "no CUDA-capable device",
    "system not yet initialized",
    "CUDA error: initialization error",
    "CUDA driver initialization failed",
    "unsupported display driver / cuda driver combination",
)
_LOST_PEER = (
    "NCCL error",
    "NCCL communicator",
    "DistBackendError",
    "Connection closed by peer",
    "Connection reset by peer",
    "DistNetworkError",
    "DistStoreError",
)
# After these, every later call on the device fails too.
_BAD_ACCESS = (
    "illegal memory access",
    "illegal instruction was encountered",
    "misaligned address",
    "invalid program counter",
    "hardware stack error",
    "operation not supported on global/shared address space",
)
_ASSERTION = "device-side assert"
_FIND_THE_KERNEL = "Run with CUDA_LAUNCH_BLOCKING=1, so that the traceback names the kernel"


class Defect(NamedTuple):
    """A fault of the software, which another start would only meet again."""

    signs: tuple[str, ...]
    cause: str
    fix: str
    fix_in_own_loop: str = ""
    """For a user's script, if `fix` names keys that only Spotfit's loop reads."""


_WRONG_BUILDS = (
    Defect(
        ("no kernel image", "invalid device function", "kernel image is invalid", "_ARCH_MISMATCH"),
        "torch or one of its libraries has no code for this GPU",
        "Set image.flavour to cu126 for a V100, or to cuda for a newer GPU, and build again. Or choose another GPU.",
    ),
    Defect(
        ("driver version is insufficient", "driver on your system is too old", "the provided PTX", "PTX JIT"),
        "The NVIDIA driver is too old for this build of torch",
        "Update the driver, or set image.flavour to cu126.",
    ),
)
# The first that matches counts.
_DEFECTS = (
    Defect(
        (_ASSERTION,),
        "A GPU kernel was given an index out of range, such as a token or a position that the model lacks",
        "Check that the tokenizer is the model's own, and that no sample is larger than the model takes. "
        f"{_FIND_THE_KERNEL}.",
    ),
    Defect(
        _BAD_ACCESS,
        "A GPU kernel crashed",
        f"Try a smaller train.micro_batch, and train.compile: false. {_FIND_THE_KERNEL}.",
        f"Try a smaller batch in the script, and no torch.compile. {_FIND_THE_KERNEL}.",
    ),
    *_WRONG_BUILDS,
    Defect(
        ("STATUS_NOT_SUPPORTED", "CUBLAS_STATUS_INVALID_VALUE", "CUDNN_STATUS_BAD_PARAM", "no kernel found to launch"),
        "A CUDA library does not support this call on this GPU",
        "Try another train.precision, and take any other CUDA libraries off LD_LIBRARY_PATH.",
    ),
    Defect(
        ("invalid configuration argument", "too many resources requested"),
        "A tensor is too large for a GPU kernel",
        "Set a smaller train.micro_batch.",
        "Use a smaller batch in the script.",
    ),
    Defect(
        ("ncclInvalidUsage", "ncclInvalidArgument", "ncclUnhandledCudaError"),
        "NCCL cannot use these GPUs as it is set up",
        "Check the NCCL_ variables, and that each process has a GPU of its own. NCCL_DEBUG=WARN shows more.",
    ),
    Defect(
        ("CUDA error", "CUDA driver error", "cuDNN error", "cuDNN Frontend error", "Triton Error [CUDA]"),
        "A call to the GPU failed",
        f"{_FIND_THE_KERNEL}. If `nvidia-smi` shows a fault, use another machine.",
    ),
)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether memory ran out, so that less work might succeed. Each library reports that in its own words."""
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    return _has(str(error), _NO_MEMORY + _PERHAPS_NO_MEMORY) and not outlasts_its_call(str(error))


def is_surely_out_of_memory(error: BaseException) -> bool:
    return is_out_of_memory(error) and not _has(str(error), _PERHAPS_NO_MEMORY)


def outlasts_its_call(text: str) -> bool:
    """Whether the error leaves this process unable to use its GPU."""
    return _has(text, (*_LOST_GPU, *_BAD_ACCESS, _ASSERTION))


def is_lost_gpu(text: str) -> bool:
    return _has(text, _LOST_GPU)


def is_lost_peer(text: str) -> bool:
    """Whether an exchange failed through no fault of this process."""
    return _has(text, _LOST_PEER) and not is_lost_gpu(text) and not defect_in(text)


def defect_in(text: str) -> Defect | None:
    """The defect that an error shows. A lost GPU makes sound code fail in every way, so it shows none."""
    if is_lost_gpu(text):
        return None
    return next((each for each in _DEFECTS if _has(text, each.signs)), None)


def is_wrong_build(text: str) -> bool:
    """Whether this torch can never drive this GPU."""
    return defect_in(text) in _WRONG_BUILDS


def reason_for(text: str, has_own_loop: bool = False) -> str:
    """The cause and the fix of a defect, or of a lost GPU or peer, with the error's own first words."""
    if defect := defect_in(text):
        fix = defect.fix_in_own_loop if has_own_loop and defect.fix_in_own_loop else defect.fix
        return f"{defect.cause} ({first_line(text)}).\n{fix}"
    lost = "A GPU was lost" if is_lost_gpu(text) else "Another process was lost"
    return f"{lost} ({first_line(text)}).\nRun the same command again to resume."


def first_line(error: BaseException | str) -> str:
    return str(error).strip().split("\n")[0]


def _has(text: str, signs: Iterable[str]) -> bool:
    return any(sign in text for sign in signs)
