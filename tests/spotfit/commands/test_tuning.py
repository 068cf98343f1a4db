import json
import os
from pathlib import Path

import pytest
import yaml

from spotfit.errors import SpotfitError
from spotfit.recipe.editor import set_in_file
from spotfit.runfolder.job import Job
from spotfit.runfolder.records import TUNING, Trial, Tuning
from tests.support import data, runs
from train.launch.processes import ABORT
from train.launch.run import launch
from train.launch.trial_search import CHECKPOINTING, MICRO_BATCH, OUT_OF_MEMORY, search
from train.launch.worker_output import WorkerOutput

WINNER = {MICRO_BATCH: 4, "data.workers": 2}
RUNS_OUT = """
import os
if "SPOTFIT_WORK" in os.environ and os.path.exists("has-fitted"):
    os._exit(1)  # or more trials would fill the whole budget, which has to allow for a busy machine
if "SPOTFIT_WORK" in os.environ and "accelerate" not in " ".join(__import__("sys").orig_argv):
    from train.libraries import importing
    with importing():
        from train.language.supervised import CausalTask
    losses = CausalTask.losses
    def limited(self, samples, fit):
        if fit.micro_batch == 4:
            os.kill(os.getpid(), 9)
        if fit.micro_batch == 2:
            raise MemoryError
        open("has-fitted", "w").close()
        return losses(self, samples, fit)
    CausalTask.losses = limited
"""


def test_a_small_batch_wins_where_large_ones_are_slower_or_run_out_of_memory():
    speeds = {128: 10, 64: 9, 32: 10, 16: 13, 8: 17, 4: 20, 2: 15, 1: 9}

    def run(settings):
        if not (speed := speeds.get(settings[MICRO_BATCH])):
            return Trial(settings=settings, fault=OUT_OF_MEMORY)
        factor = {None: 1, 1: 1.01, 2: 1.2}[settings.get("data.workers")] * (0.7 if CHECKPOINTING in settings else 1)
        return Trial(settings=settings, samples_per_second=speed * factor)

    search(tuning := Tuning(gpu=None, processes=1), 256, {"data.workers": [1, 2]}, run, lambda: True)
    assert (tuning.trials[0].fault, tuning.best.settings) == (OUT_OF_MEMORY, WINNER)
    search(hurried := Tuning(gpu=None, processes=1), 8, {"data.workers": [1]}, run, lambda: len(hurried.trials) < 2)
    assert (len(hurried.trials), hurried.untried) == (2, [CHECKPOINTING, "data.workers"])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "# mine\r\ndata:  # é\r\n    # why\r\n    source: a\r\ntrain:\r\n  micro_batch: auto  # keep\r\n",
            "# mine\r\ndata:  # é\r\n    workers: 2\r\n    # why\r\n    source: a\r\n"
            "train:\r\n  micro_batch: 4  # keep\r\n",
        ),
        ("data: {source: a}  # b", "data: {workers: 2, source: a}  # b\ntrain:\n  micro_batch: 4\n"),
        ("train:\n  # lr: 1\ndata: {}\n", "train: {micro_batch: 4}\n  # lr: 1\ndata: {workers: 2}\n"),
        ('{"data": {"source": "a"}}', '{train: {micro_batch: 4}, "data": {workers: 2, "source": "a"}}'),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_winner_is_written_and_all_else_stays(before, after, encoding):
    (path := Path("r.yaml")).write_bytes(before.encode(encoding))
    set_in_file(path, WINNER)
    assert path.read_bytes() == after.encode(encoding)


def test_a_value_that_another_key_shares_is_left_alone():
    (path := Path("r.yaml")).write_text(text := "train: {batch_size: &n 8, micro_batch: *n}\n")
    with pytest.raises(SpotfitError, match="yourself"):
        set_in_file(path, WINNER)
    assert path.read_text() == text


class EndsAs:
    """Workers that end at once, having printed these words."""

    def __init__(self, words):
        self.words = words

    def begin(self, session):
        reading, writing = os.pipe()
        output = WorkerOutput(os.fdopen(reading, "rb"))
        os.write(writing, self.words)
        output.catch_up()
        os.close(writing)
        output.abort.write(session.work / ABORT)

    def wait(self, seconds):
        return True

    def kill(self):
        pass


def test_a_crash_ends_only_its_trial_unless_every_trial_would_meet_it():
    data.shards("shards", [4])
    job = Job(recipe=runs.recipe("train.trial_minutes=1"))
    with pytest.raises(SpotfitError, match="this processor lacks"):
        launch(job, lambda *_: EndsAs(b"Fatal Python error: Illegal instruction\n"))
    launch(job, lambda *_: EndsAs(b"Fatal Python error: Segmentation fault\n"))
    trials = Tuning.model_validate_json(Path("runs/run", TUNING).read_bytes()).trials
    assert len(trials) > 1
    assert all("(Segmentation fault)" in trial.fault for trial in trials)


@pytest.mark.slow
def test_tune_survives_a_kill_and_running_out_of_memory_and_plan_uses_its_speed(monkeypatch):
    recipe = "task: causal-lm\nmodel: tiny\ndata: {source: a.txt}\ntrain:\n  batch_size: 4  # mine\n"
    data.files(".", {"spotfit.yaml": recipe, "a.txt": "some text\n" * 9, "inject/sitecustomize.py": RUNS_OUT})
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("inject"))
    tuning = json.loads(runs.invoke("tune", "--minutes=1.5", "--json", sets=["compute.price_per_hour=3.6"]).stdout)
    killed, short, fitting = tuning["trials"][:3]
    assert (killed["fault"][:6], short["fault"]) == ("killed", OUT_OF_MEMORY)
    assert fitting["cost_per_thousand"] == pytest.approx(1 / fitting["samples_per_second"])
    assert yaml.safe_load(text := Path("spotfit.yaml").read_text())["train"]["micro_batch"] == 1
    assert "# mine" in text
    assert os.listdir("runs") == []
    assert "Measured by tune" in runs.invoke("plan", "--offline").stdout
