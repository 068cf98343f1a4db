from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

from spotfit.errors import SpotfitError
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.pull import pull_run
from tests.support import data, runs
from train.diffusion.diffusion_task import DiffusionTask
from train.engine.checkpoint_writer import CheckpointWriter
from train.engine.stepper import Stepper

DRAWN = ("train.method=lora", "train.steps=2", "preview.steps=1", "preview.prompts=[red, blue]")


@pytest.fixture(autouse=True)
def shards():
    data.shards("shards", [4])


@pytest.fixture
def drawings(monkeypatch):
    """For each time that previews are asked for: `trial` or `full`."""
    asked, real = [], DiffusionTask.previews

    def counting(task, trial=False):
        asked.append("trial" if trial else "full")
        return real(task, trial)

    monkeypatch.setattr(DiffusionTask, "previews", counting)
    return asked


def previews(run="runs/run"):
    return {path.name.removeprefix("step-0000000"): path.read_bytes() for path in Path(run).glob("samples/*")}


def test_they_are_drawn_once_from_the_same_seeds_and_outlast_a_start_that_never_saved(drawings, monkeypatch):
    settings = (*DRAWN, "train.lr=1e-30")  # so that only a seed could tell two steps' previews apart
    with monkeypatch.context() as patch:
        patch.setattr(CheckpointWriter, "is_due", lambda *_: False)
        runs.train_until_evicted(1, *settings)
    assert drawings == ["full"]
    run = runs.train(*settings)
    assert drawings == ["full", "trial", "full"]
    drawn = previews()
    assert sorted(drawn) == ["0-0.png", "0-1.png", "2-0.png", "2-1.png"]
    assert drawn["0-0.png"] == drawn["2-0.png"] != drawn["0-1.png"] == drawn["2-1.png"]
    assert RunFolder(str(run)).committed("snapshots") == ["snapshots/step-00000002"]
    assert previews(pull_run(RunFolder(str(run)), Path("pulled"), everything=False)) == drawn


def test_after_a_start_that_trained_no_step_anything_may_change_and_they_are_drawn_anew(monkeypatch):
    def failing(*_):
        runs.wait_for(lambda: "0-0.png" in previews())
        raise SpotfitError("It does not fit.")

    with monkeypatch.context() as patch, pytest.raises(SpotfitError, match="does not fit"):
        patch.setattr(Stepper, "step", failing)
        runs.train(*DRAWN)
    before = previews()
    runs.train(*DRAWN, "train.seed=5", "preview.prompts=[red]")
    assert sorted(previews()) == ["0-0.png", "2-0.png"]
    assert previews()["0-0.png"] != before["0-0.png"]


def test_with_no_room_beside_the_optimizer_they_are_still_drawn_but_are_no_trial(drawings, monkeypatch):
    @contextmanager
    def no_room_at_first(_):
        if not drawings:
            raise torch.OutOfMemoryError("CUDA out of memory")
        yield

    monkeypatch.setattr(Stepper, "room_for_optimizer", no_room_at_first)
    runs.train(*DRAWN)
    assert drawings == ["full", "trial", "full"]
    assert "0-1.png" in previews()
