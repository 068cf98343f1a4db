"""The command for a first hour on a GPU: it runs on a CPU, and no fault hides a result or passes unseen."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from benchmarks.first_hour import __main__ as command
from benchmarks.first_hour import parts, timed_steps
from benchmarks.first_hour.bench import Bench
from benchmarks.first_hour.resume_check import are_bit_equal
from benchmarks.steps.apart import OUT_OF_MEMORY, Fault, run_apart
from benchmarks.steps.stopwatch import Timing
from spotfit.errors import SpotfitError
from spotfit.gpus import Gpu
from tests.support import data, runs

H100 = Gpu("NVIDIA H100 80GB HBM3", 80 << 30, (9, 0))


def table(text):
    heading, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in re.findall(r"^\|.*", text, re.M))
    return {row[0]: dict(zip(heading, row, strict=True)) for row in rows}


@pytest.mark.slow
def test_a_part_runs_at_the_small_size_and_leaves_nothing(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    options = ["--size=small", "--part=sd3.5-lora", "--no-compile", f"--folder={disk}"]
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.first_hour", *options], cwd=runs.ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    own, peer = table(done.stdout).values()
    assert peer["Side"] == "diffusers"
    ratio = float(peer["Step, ms"].replace(",", "")) / float(own["Step, ms"].replace(",", ""))
    assert float(peer["Spotfit's ratio"].rstrip("×")) == pytest.approx(ratio, abs=0.02, rel=0.02)
    assert own["MFU"] == "n/a"
    assert float(own["`plan`'s, GB"]) > 0
    assert not list(disk.iterdir())


def compared(monkeypatch, *results, settings=()):
    """Whether lm-125m's part passes on an H100 whose four measurements end like this: in seconds, or in a fault."""
    waiting = list(results)

    def measure(*_):
        result = waiting.pop(0)
        return result if isinstance(result, Fault) else Timing(9, [result] * 3, 10**9, 2 * 10**9, 7)._asdict()

    monkeypatch.setattr(timed_steps, "measure_apart", measure)
    return timed_steps.compare_steps("lm-125m", Bench(H100, Path.cwd(), True, True, settings, time.monotonic() + 60))


def test_ratios_are_to_spotfit_with_the_same_compiling_and_mfu_follows_the_card(monkeypatch, capsys):
    settings = ["train.batch_size=4096", "data.max_length=64"]
    assert compared(monkeypatch, 0.004, 0.006, 0.002, 0.005, settings=settings)
    rows = table(capsys.readouterr().out)
    assert [row["Spotfit's ratio"] for row in rows.values()] == ["", "1.50×", "", "2.50×"]
    weights = 2 * (2 * 128 * 128 + 2 * 128 * 64 + 3 * 128 * 256) + 512 * 128
    operations = 4096 * 64 * (6 * weights + 12 * 2 * 128 * 64)
    assert float(rows["Spotfit"]["MFU"].rstrip("%")) == pytest.approx(100 * operations / 0.004 / 989e12, rel=0.01)


def test_a_peer_that_is_out_of_memory_is_shown_and_fails_nothing(monkeypatch, capsys):
    assert compared(monkeypatch, 0.1, Fault(OUT_OF_MEMORY), 0.1, 0.2)
    assert [row["Step, ms"] for row in table(capsys.readouterr().out).values()] == [
        "100.0",
        OUT_OF_MEMORY,
        "100.0",
        "200.0",
    ]


@pytest.mark.parametrize(("at", "reason"), [(0, OUT_OF_MEMORY), (1, "killed by signal 11"), (2, "out of time")])
def test_any_other_fault_fails_the_part_and_hides_no_row(at, reason, monkeypatch, capsys):
    results = [0.1] * 4
    results[at] = Fault(reason, "its last words")
    assert not compared(monkeypatch, *results)
    printed = capsys.readouterr().out
    assert [row["Step, ms"] for row in table(printed).values()].count("100.0") == 3
    assert "its last words" in printed


def test_a_micro_batch_that_a_peer_cannot_follow_is_refused(monkeypatch):
    with pytest.raises(SpotfitError, match="divides the batch of 4"):
        compared(monkeypatch, settings=["train.micro_batch=3"])


def test_a_part_that_breaks_stops_no_other_and_sets_the_exit_status(monkeypatch, capsys):
    monkeypatch.setitem(parts.PARTS, "tests", parts.Part("", lambda bench: 1 / 0))
    monkeypatch.setitem(parts.PARTS, "lm-125m", parts.Part("", lambda bench: True))
    monkeypatch.setattr(os, "environ", os.environ.copy())
    with pytest.raises(SystemExit, match=r"These parts failed: tests\.$"):
        command.main(["--size=small", "--part=tests", "--part=lm-125m"])
    assert re.search(r"ZeroDivisionError.*tests FAILED.*lm-125m ended", capsys.readouterr().out, re.S)


def test_the_real_size_is_refused_without_a_gpu():
    with pytest.raises(SystemExit, match="add --size small"):
        command.main([])


def test_a_process_that_hangs_is_ended_with_its_children():
    child = "subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(99)'], start_new_session=True)"
    fault = run_apart(["-c", f"import subprocess, sys; child = {child}; print(child.pid); child.wait()"], seconds=3)
    assert fault.reason.startswith("out of time")
    runs.wait_for(
        lambda: not psutil.pid_exists(int(fault.log)) or not runs.is_alive(psutil.Process(int(fault.log))), 30
    )


def test_a_process_that_leaves_the_checkout_needs_no_install():
    start = "subprocess.run([sys.executable, '-S', '-c', 'import train; print(train.__file__)'], cwd='/')"
    assert run_apart(["-c", f"import subprocess, sys; {start}"], 60).strip() == str(runs.ROOT / "train/__init__.py")


def finished_run(name, losses=(0.5, 0.25), weights=b"weights"):
    steps = [{"step": at, "loss": loss, "grad_norm": 1, "lr": 1, "samples": 4} for at, loss in enumerate(losses)]
    metrics = "".join(json.dumps(step | {"time": name}) + "\n" for step in steps)
    return data.files(name, {"metrics.jsonl": metrics} | ({"model/a.safetensors": weights} if weights else {}))


@pytest.mark.parametrize(
    "change", [{"losses": (0.5, 0.25 + 1e-16)}, {"losses": (0.5,)}, {"weights": b"weightz"}, {"weights": None}]
)
def test_a_resume_that_differs_by_a_bit_is_caught(change):
    assert are_bit_equal(finished_run("same"), finished_run("unbroken"))
    assert not are_bit_equal(finished_run("other", **change), Path("unbroken"))


@pytest.mark.parametrize("nothing", [{"losses": (None, None)}, {"weights": None}])
def test_two_runs_that_trained_nothing_prove_nothing(nothing):
    assert not are_bit_equal(finished_run("resumed", **nothing), finished_run("unbroken", **nothing))


def test_the_manual_names_every_part_and_wheel_and_the_lock_pins_each_wheel():
    manual, lock = ((runs.ROOT / name).read_text() for name in ("docs/first-gpu.md", "docker/requirements.lock"))
    wheels = re.findall(r"^[\w-]+$", (runs.ROOT / "benchmarks/first_hour/wheels.txt").read_text(), re.M)
    assert wheels
    assert not [name for name in (*parts.PARTS, *wheels) if f"`{name}`" not in manual]
    assert not [name for name in wheels if f"\n{name}==" not in lock]
