"""Trains and inspects, in this process for speed or through the real command."""

import atexit
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from functools import cache
from pathlib import Path

import numpy as np
import psutil
import pytest
import yaml
from PIL import Image
from safetensors.numpy import load_file

from spotfit.errors import TransientError
from spotfit.recipe import load_recipe
from spotfit.runfolder.findings import Findings
from spotfit.runfolder.job import Inspection, Job
from spotfit.specs.task_spec import spec_of
from tests.support.warm_commands import WarmCommands

ROOT = Path(__file__).resolve().parents[2]
SMALL = {
    "name": "run",
    "model": "tiny",
    "data": {"source": "shards", "resolution": 32},
    "train": {"method": "full", "batch_size": 4, "lr": 1e-3, "warmup_steps": 2, "log_samples": True},
    "sd3": {"t5_length": 8},
    "preview": {"steps": 0},
}
# A fork of `invoke` has these. It still imports Spotfit, and fsspec and the Hub client, which read their variables.
LIBRARIES = """
    invoke.main pydantic.main pydantic.type_adapter yaml numpy PIL.Image requests httpx docker jinja2 rich.console
    aiobotocore.session google.cloud.storage google.cloud.storage_control_v2 google.cloud.compute_v1
    azure.identity.aio azure.storage.blob.aio azure.mgmt.compute azure.mgmt.monitor
"""


def write_recipe():
    Path("spotfit.yaml").write_text(yaml.safe_dump(SMALL))


def recipe(*overrides):
    write_recipe()
    return load_recipe(None, overrides)


class InProcess:
    """The worker as a thread, which spares each test the imports of a new process."""

    def __init__(self, recipe, hardware, work):
        self.thread = None

    def begin(self, session):
        from accelerate.state import AcceleratorState

        from train.engine.worker import work

        AcceleratorState._reset_state(True)  # it keeps one precision for a whole process
        self.thread = threading.Thread(target=lambda: work(session).write(session.work / "outcome-0.json"))
        self.thread.start()

    def wait(self, seconds):
        self.thread.join(seconds)
        return not self.thread.is_alive()

    def kill(self):
        if self.thread:
            self.thread.join()


def train(*overrides):
    """Returns the run's location."""
    from train.launch.run import launch

    launch(Job(recipe=(loaded := recipe(*overrides))), InProcess)
    return loaded.run_location if "://" in loaded.output else Path(loaded.run_location)


def train_until_evicted(step, *overrides):
    """Stops once that step's saves are stored, with no last save."""
    from train.engine.saver import Saver

    real = Saver.save_if_due

    def save_and_stop(self, **arguments):
        real(self, **arguments)
        self.writer.finish()
        if self.progress.step == step:
            raise TransientError("evicted")

    with pytest.MonkeyPatch.context() as patch, pytest.raises(TransientError, match="evicted"):
        patch.setattr(Saver, "save_if_due", save_and_stop)
        train(*overrides)


def cut_back(run, copy):
    """Copies a finished run, and leaves it as if it had been lost after the first of its kept checkpoints."""
    shutil.copytree(run, copy)
    for later in [*sorted(run.glob("checkpoints/*"))[1:], run / "model"]:
        shutil.rmtree(later)
    (run / "status.json").unlink()


def ready_to_compile():
    """Forgets all graphs, so that a worker's thread can compile its own."""
    import torch
    from torch._subclasses import FakeTensorMode

    torch.compiler.reset()
    # With no GPU, torch 2.11's CUDA build gives the first thread that traces a guard, and crashes once that has ended.
    with FakeTensorMode():
        pass


def dataset(recipe, scratch="scratch", **options):
    from train.data.data_kind import kind_of

    shards = spec_of(recipe).data.shards(recipe.data.source, data=recipe.data)
    return kind_of(recipe, Path(scratch).absolute()).dataset(shards, **options)


def new_accelerator(precision="fp32", on_gpu=False):
    from accelerate.state import AcceleratorState

    from train.engine.ranks import make_accelerator

    AcceleratorState._reset_state(True)
    return make_accelerator(precision, on_gpu)


def inspected(*overrides, **options):
    from train.data.data_inspection import inspect

    inspect(recipe(*overrides), Inspection(result="found.json", sheet="sheet.html", export="seen", **options))
    return Findings.model_validate_json(Path("found.json").read_bytes())


def captions_seen():
    return {line["key"]: line["caption"] for line in lines("seen/samples.jsonl")}


def pictures_seen():
    return {line["key"]: np.asarray(Image.open(f"seen/{line['image']}")) for line in lines("seen/samples.jsonl")}


def reasons(findings):
    return {skip["key"]: skip["reason"] for skip in findings.skipped}


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().split("\n")[:-1]] if Path(path).exists() else []


def status(run):
    return json.loads(Path(run, "status.json").read_text())


def weights(folder):
    (file,) = [
        *Path(folder).glob("transformer/*.safetensors"),
        *Path(folder).glob("pytorch_lora_weights.safetensors"),
    ] or Path(folder).glob("*model.safetensors")
    return np.concatenate([tensor.ravel() for _, tensor in sorted(load_file(file).items())])


def history(run):
    """What must match between a resumed run and an unbroken one. Times may differ."""
    kept = ("step", "epoch", "loss", "lr", "grad_norm", "samples")
    # An uploaded shard keeps the end of its name.
    seen = [line | {"shard": line["shard"][-7:]} for line in lines(run / "samples-seen.jsonl")]
    return [[line[name] for name in kept] for line in lines(run / "metrics.jsonl")], seen


def assert_same_run(resumed, unbroken):
    assert history(resumed) == history(unbroken)
    assert weights(resumed / "model").tobytes() == weights(unbroken / "model").tobytes()


def assert_close(run, wanted):
    """The same samples in each step, and the same weights to rounding."""
    (metrics, seen), (wanted_metrics, wanted_seen) = history(run), history(wanted)
    assert seen == wanted_seen
    assert np.allclose(metrics, wanted_metrics, rtol=1e-3)
    assert np.abs(weights(run / "model") - weights(wanted / "model")).mean() < 1e-6


def command(*arguments, sets=()):
    """`invoke`, as users run it."""
    flags = [part for setting in sets for part in ("--set", setting)]
    return [sys.executable, "-m", "invoke", "--search-root", str(ROOT), *arguments, *flags]


@cache
def _warm_invoke():
    atexit.register((commands := WarmCommands("invoke", LIBRARIES.split())).close)
    return commands


def invoke(*arguments, sets=(), ok=True, cold=False, **options):
    """Runs `command` in a fork that has the libraries. `cold`, or an option that a fork lacks, starts anew."""
    line = command(*arguments, sets=sets)
    if cold or options.keys() - {"env", "input"}:
        done = subprocess.run(line, capture_output=True, text=True, **options)
    else:
        done = _warm_invoke().run(line[3:], options.get("env", os.environ), options.get("input", ""))
    assert "Traceback" not in done.stderr, done.stderr
    assert (done.returncode == 0) == ok, done.stderr
    return done


def copy_of_the_source(tree):
    """A tree that the commands run from, and that a test may add to."""
    for folder in ("spotfit", "train", "infra", "docker", "patches", "recipes"):
        shutil.copytree(ROOT / folder, tree / folder, ignore=shutil.ignore_patterns("__pycache__", ".terraform"))
    shutil.copy(ROOT / "tasks.py", tree)
    return tree


def wait_for(condition, seconds=180, pause=0.02):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)


def start_training(*arguments, sets=(), until_step=3):
    """The running command, once it has logged that step."""
    process = subprocess.Popen(command(*arguments, sets=sets), stderr=subprocess.PIPE, text=True)
    wait_for(lambda: len(lines("runs/run/metrics.jsonl")) >= until_step or process.poll() is not None)
    assert process.poll() is None, process.stderr.read()
    return process


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
