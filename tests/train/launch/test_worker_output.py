import os

import pytest

from train.launch.worker_output import WorkerOutput

WATCHDOG = "  what():  [PG ID 0 PG GUID 0(default_pg) Rank 1] Process group watchdog thread terminated with exception: "
FATAL = "Fatal Python error: "


@pytest.mark.parametrize(
    ("printed", "state", "reason"),
    [
        (
            f"{WATCHDOG}CUDA error: an illegal memory access was encountered",
            "failed",
            "A GPU kernel crashed (CUDA error: an illegal memory access was encountered).",
        ),
        ("  what():  CUDA error: device-side assert triggered", "failed", "index out of range"),
        (f"{WATCHDOG}CUDA error: uncorrectable ECC error encountered", "interrupted", "A GPU was lost"),
        (f"{WATCHDOG}NCCL error: remote process exited or there was a network error", None, ""),
        ("Warning: a sample says CUDA error: an illegal memory access was encountered", None, ""),
        (f"{FATAL}Segmentation fault", "interrupted", "A worker crashed in native code (Segmentation fault)"),
        (f"{FATAL}Floating-point exception", "interrupted", "(Floating-point exception)"),
        (f"{FATAL}Bus error", "interrupted", "/dev/shm"),
        (f"{FATAL}{FATAL}Illegal instructionIllegal instruction", "failed", "this processor lacks"),  # two at once
        (f"free(): invalid pointer\n{FATAL}Aborted", "interrupted", "(Aborted)"),
        (f"{WATCHDOG}CUDA error: misaligned address\n{FATAL}Aborted", "failed", "A GPU kernel crashed"),
        # The first lost its peer, whose own words came later.
        (f"{WATCHDOG}NCCL error\n{FATAL}Aborted\n{WATCHDOG}CUDA error: misaligned address", "failed", "kernel crashed"),
    ],
)
def test_output_is_passed_on_whole_and_an_abort_is_read_from_it(printed, state, reason, capfd):
    reading, writing = os.pipe()
    output, text = WorkerOutput(os.fdopen(reading, "rb")), f"step 3\n{printed}\nframe #0: c10::Error::Error\n"
    for start in range(0, len(text), 7):
        os.write(writing, text[start : start + 7].encode())
        output.catch_up()  # with the pipe still open, as a worker's child may keep it
    os.close(writing)
    assert capfd.readouterr().err == text
    assert (output.abort and output.abort.state) == state
    assert not output.abort or reason in output.abort.reason


@pytest.mark.parametrize("error", ["misaligned address", "invalid configuration argument"])
@pytest.mark.parametrize("has_own_loop", [False, True])
def test_a_script_is_not_told_to_set_keys_that_it_never_reads(error, has_own_loop):
    reading, writing = os.pipe()
    output = WorkerOutput(os.fdopen(reading, "rb"), has_own_loop)
    os.write(writing, f"  what():  CUDA error: {error}\n".encode())
    output.catch_up()
    os.close(writing)
    assert ("train.micro_batch" in output.abort.reason) != has_own_loop
