"""DDP, on CPU processes."""

import json
import os
from pathlib import Path

import pytest

from tests.support import data, runs
from tests.support.texts import LANGUAGE, chats, jsonl

pytestmark = pytest.mark.slow

# It records the order of the first process's operations in each backward pass.
SPY = """
import json, os
if os.environ.get("RANK") == "0":
    import torch
    backward = torch.Tensor.backward
    def recording(self, **options):
        with torch.profiler.profile() as profile:
            backward(self, **options)
        events = sorted(profile.events(), key=lambda event: event.time_range.start)
        print(json.dumps([event.name for event in events]), file=open("passes.jsonl", "a"))
    torch.Tensor.backward = recording
"""


def test_gradients_are_exchanged_once_a_step_while_the_backward_pass_still_runs(monkeypatch):
    runs.write_recipe()
    data.shards("shards", [8])
    data.files("inject", {"sitecustomize.py": SPY})
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("inject"))
    runs.invoke("train", sets=["compute.processes=2", "train.micro_batch=1", "train.precision=bf16"])
    passes = [json.loads(line) for line in Path("passes.jsonl").read_text().splitlines()]
    assert ["c10d::allreduce_" in names for names in passes] == [False, True, False, True]
    for names in passes[1::2]:
        assert "AddmmBackward0" in names[names.index("c10d::allreduce_") :]


def test_three_processes_resume_to_the_same_weights():
    """With three, a sum depends on where in its bucket a gradient lies."""
    runs.write_recipe()
    jsonl(chats())  # 13 rows in batches of 4 end on a batch of one, which leaves two processes idle
    settings = (*LANGUAGE, "train.micro_batch=1", "train.activation_checkpointing=true")
    for name, steps in (("run", 2), ("run", 6), ("unbroken", 6)):
        runs.invoke("train", sets=[*settings, "compute.processes=3", f"name={name}", f"train.steps={steps}"])
    runs.assert_same_run(Path("runs/run"), Path("runs/unbroken"))
    runs.assert_close(Path("runs/run"), runs.train(*settings, "name=one", "train.steps=6"))
