"""The real command, with `accelerate launch` and its workers."""

import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.support import data, runs
from tests.support.forked_workers import train_forked
from tests.support.runs import assert_close, invoke, start_training, train

ENDLESS = "train.steps=100000"


@pytest.fixture(autouse=True)
def ids():
    runs.write_recipe()
    return data.shards("shards", [7, 1, 5], ((32, 32), (32, 32), (64, 24)))


def module_of(process):
    return process.cmdline()[process.cmdline().index("-m") + 1]


@pytest.mark.slow
def test_without_docker_the_chain_runs_natively_and_two_processes_agree_with_one():
    Path("train.py").write_text("raise SystemExit('the user has a train.py too')")
    # 13 samples in batches of 4 end on a batch of one, which leaves a rank with nothing.
    done = invoke("build", "push", "train", sets=["compute.processes=2", "train.epochs=2"], cold=True)
    assert "runs on the native target" in done.stderr
    assert "needs no registry" in done.stderr
    assert runs.status("runs/run")["processes"] == 2
    assert_close(Path("runs/run"), train("name=one", "train.epochs=2"))


@pytest.mark.slow
def test_one_worker_starts_by_accelerate_launch_dies_with_the_command_and_the_same_command_resumes():
    process = start_training("train", sets=[ENDLESS, "checkpoint.every_steps=2"], until_step=9)
    family = psutil.Process(process.pid).children(recursive=True)
    assert list(map(module_of, family)) == ["train.launch", "accelerate.commands.launch", "train"]
    process.kill()
    process.communicate()
    runs.wait_for(lambda: not any(map(runs.is_alive, family)), seconds=30)
    steps = f"train.steps={len(runs.lines('runs/run/metrics.jsonl')) + 3}"
    invoke("train", sets=[steps])
    assert runs.status("runs/run")["resumed_from"] > 0
    runs.assert_same_run(Path("runs/run"), train("name=unbroken", steps))


@pytest.mark.slow
@pytest.mark.parametrize("whom", ["the command", "every process"])
def test_sigterm_stops_all_ranks_at_one_step_and_fewer_go_on(whom):
    process = start_training("train", sets=[ENDLESS, "compute.processes=2"])
    family = psutil.Process(process.pid).children(recursive=True)
    for each in [process, *family] if whom == "every process" else [process]:
        each.send_signal(signal.SIGTERM)
    said = process.communicate()[1]
    state = runs.status("runs/run")
    assert (process.returncode, state["state"], state["reason"]) == (75, "interrupted", "SIGTERM"), said
    assert "Traceback" not in said
    run = train(steps := f"train.steps={state['step'] + 3}")
    assert runs.status(run)["resumed_from"] == state["step"]
    assert_close(run, train("name=unbroken", steps))


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["train.launch", "accelerate.commands.launch", "train"])
def test_any_process_that_is_killed_ends_them_all(victim):
    settings = ["compute.processes=2", "checkpoint.every_steps=2"]
    process = start_training("train", sets=[ENDLESS, *settings], until_step=7)
    family = psutil.Process(process.pid).children(recursive=True)
    [each for each in family if module_of(each) == victim][-1].kill()
    said = process.communicate(timeout=60)[1]
    assert process.returncode == 75, said
    runs.wait_for(lambda: not any(map(runs.is_alive, family)), seconds=30)
    if victim == "train":
        settings.append(f"train.steps={len(runs.lines('runs/run/metrics.jsonl')) + 3}")
        runs.assert_same_run(train_forked(*settings), train_forked(*settings, "name=unbroken"))


ONE_RANK_RUNS_OUT = """
import os
if os.environ.get("RANK") == "1" and not os.path.exists("runs/run/refits"):
    import torch
    backward, calls = torch.Tensor.backward, []
    def failing(self):
        calls.append(backward(self))
        if len(calls) == 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
    torch.Tensor.backward = failing
"""


@pytest.mark.slow
def test_one_rank_that_runs_out_of_memory_does_not_hang_the_other(monkeypatch):
    data.files("inject", {"sitecustomize.py": ONE_RANK_RUNS_OUT})
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("inject"))
    said = invoke("train", sets=["compute.processes=2"], timeout=300).stderr
    assert "The next start has micro-batch 1, sharding none" in said
    assert_close(Path("runs/run"), train("name=one"))


ONE_RANKS_KERNEL_CRASHES = """
import os, time
if os.environ.get("RANK") == "1":
    import torch
    def crash(self):
        words = "CUDA error: an illegal memory access was encountered"
        os.write(2, b"terminate called after throwing an instance of 'c10::DistBackendError'\\n")
        os.write(2, f"  what():  [Rank 1] Process group watchdog thread terminated with exception: {words}\\n".encode())
        time.sleep(1)  # as on a busy machine
        os.write(2, b"frame #0: c10::Error::Error\\n")
        os._exit(134)
    torch.Tensor.backward = crash
"""


@pytest.mark.slow
def test_a_rank_that_aborts_on_a_crashed_kernel_fails_the_run_for_good(monkeypatch):
    data.files("inject", {"sitecustomize.py": ONE_RANKS_KERNEL_CRASHES})
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("inject"))
    done = subprocess.run(runs.command("train", sets=["compute.processes=2"]), capture_output=True, text=True)
    assert (done.returncode, runs.status("runs/run")["state"]) == (1, "failed"), done.stderr
    assert done.stderr.index("watchdog thread") < done.stderr.index("A GPU kernel crashed (")
    assert "frame #0" in done.stderr


ONE_RANK_READS_ADDRESS_ZERO = """
import ctypes, os, resource
if os.environ.get("RANK") == "1":
    import torch
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    torch.Tensor.backward = lambda self: ctypes.string_at(0)
"""


@pytest.mark.slow
def test_a_rank_that_crashes_shows_where_and_is_not_taken_for_a_lost_one(monkeypatch):
    data.files("inject", {"sitecustomize.py": ONE_RANK_READS_ADDRESS_ZERO})
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("inject"))
    done = invoke("train", sets=["compute.processes=2"], ok=False)
    assert done.returncode == 75
    assert runs.status("runs/run")["reason"].startswith("A worker crashed in native code (Segmentation fault)")
    assert done.stderr.index("train/engine/gradients.py") < done.stderr.index("Its stack is above")


@pytest.mark.slow
def test_a_fault_in_several_workers_is_one_message():
    said = invoke(
        "train", sets=["compute.processes=2", "train.method=lora", "train.lora.targets=nope"], ok=False
    ).stderr
    assert said.count("no layer nope") == 1
    assert runs.status("runs/run")["state"] == "failed"
