"""Errors in the words of CUDA, its libraries and torch, and how a worker ends on each."""

from types import SimpleNamespace

import pytest
import torch
from torch.distributed import DistBackendError, DistNetworkError

from train.engine.worker_faults import outcome_of
from train.gpu.gpu_errors import is_out_of_memory

ADVICE = "\nCUDA kernel errors might be asynchronously reported at some other API call."
FAILED_MATMUL = "CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasGemmEx( handle, opa, opb)`"


def nccl(summary, detail):
    return DistBackendError(f"NCCL error in: ProcessGroupNCCL.cpp:3699, {summary}, NCCL version 2.27.3\n{detail}")


def unhandled(failure):
    detail = f"ncclUnhandledCudaError: Call to CUDA function failed.\nLast error:\n{failure}"
    return nccl("unhandled cuda error (run with NCCL_DEBUG=INFO for details)", detail)


def ending(error):
    try:
        raise RuntimeError(error + ADVICE) if isinstance(error, str) else error
    except Exception as raised:
        return outcome_of(raised, None)


@pytest.mark.parametrize(
    ("error", "said"),
    [
        ("CUDA error: an illegal memory access was encountered", "kernel crashed"),
        ("Triton Error [CUDA]: an illegal instruction was encountered", "kernel crashed"),
        ("CUDA error: misaligned address", "kernel crashed"),
        ("CUDA error: device-side assert triggered", "tokenizer"),
        ("CUDA error: no kernel image is available for execution on the device", "image.flavour"),
        ("CUDA error: the provided PTX was compiled with an unsupported toolchain.", "Update the driver"),
        ("CUDA error: CUBLAS_STATUS_NOT_SUPPORTED when calling `cublasGemmEx( handle)`", "train.precision"),
        ("cuDNN error: CUDNN_STATUS_NOT_SUPPORTED", "train.precision"),
        ("CUDA error: invalid configuration argument", "train.micro_batch"),
        ("CUDA error: invalid argument", "CUDA_LAUNCH_BLOCKING"),
        (FAILED_MATMUL, "CUDA_LAUNCH_BLOCKING"),
        (nccl("invalid usage", "ncclInvalidUsage: This usually reflects invalid usage of NCCL library."), "NCCL_"),
        (unhandled("Cuda failure 'an illegal memory access was encountered'"), "kernel crashed"),
        (unhandled("Cuda failure 'peer access is not supported between these two devices'"), "NCCL_"),
        (KeyError("NCCL error"), "KeyError"),
    ],
)
def test_a_fault_that_would_repeat_fails_with_a_traceback(error, said, capsys):
    outcome = ending(error)
    assert (outcome.state, outcome.is_secondary) == ("failed", False)
    assert said in outcome.reason
    assert "in ending" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("error", "is_anothers"),
    [
        ("CUDA error: uncorrectable ECC error encountered", False),
        ("CUDA error: uncorrectable NVLink error detected during the execution", False),
        ("CUDA error: unspecified launch failure", False),
        ("CUDA error: unknown error", False),
        ("CUDA error: CUDA-capable device(s) is/are busy or unavailable", False),
        ("No CUDA GPUs are available", False),
        (unhandled("Cuda failure 999 'unknown error'"), False),
        (nccl("remote process exited or there was a network error", "ncclRemoteError: A call failed"), True),
        (nccl("unhandled system error", "ncclSystemError: System call (e.g. socket, malloc) failed"), True),
        (DistBackendError("NCCL communicator was aborted on rank 0."), True),
        (DistNetworkError("Failed to recv, got 0 bytes."), True),
        ("[gloo/transport/tcp/pair.cc:544] Connection closed by peer [127.0.0.1]:4242", True),
    ],
)
def test_a_lost_gpu_or_peer_is_resumed(error, is_anothers, capsys):
    outcome = ending(error)
    assert (outcome.state, outcome.is_secondary) == ("interrupted", is_anothers)
    assert outcome.reason.endswith("Run the same command again to resume.")
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("lasting", "state"),
    [("uncorrectable ECC error encountered", "interrupted"), ("an illegal memory access was encountered", "failed")],
)
def test_a_library_that_only_says_it_failed_is_judged_by_the_devices_own_error(lasting, state, monkeypatch):
    def query():
        raise RuntimeError(f"CUDA error: {lasting}")

    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: SimpleNamespace(query=query))
    outcome = ending(FAILED_MATMUL)
    assert outcome.state == state
    assert lasting in outcome.reason


@pytest.mark.parametrize(
    "words",
    [
        "GET was unable to find an engine to execute this computation",
        "FIND was unable to find an engine to execute this computation after trying 5 plans.",
        "Unable to find a valid cuDNN algorithm to run convolution",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "cuDNN error: CUDNN_STATUS_ALLOC_FAILED",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`",
        "Triton Error [CUDA]: out of memory",
        str(unhandled("Failed to CUDA calloc 536870912 bytes")),
    ],
)
def test_each_librarys_words_for_no_memory_reach_the_back_off(words):
    assert is_out_of_memory(RuntimeError(words))


@pytest.mark.parametrize(
    "words",
    [
        FAILED_MATMUL,
        "out of resource: shared memory, Required: 98304, Hardware limit: 65536",
        "GET was unable to find an engine to execute this computation: an illegal memory access was encountered",
    ],
)
def test_other_errors_do_not(words):
    assert not is_out_of_memory(RuntimeError(words))
