"""`format-1/` is a project that was stopped at step 3, in /project. Never write it again: it stands for users' runs."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from spotfit.errors import SpotfitError
from spotfit.recipe import load_recipe
from spotfit.runfolder.job import Job
from tests.support import runs
from train.launch.run import launch


@pytest.fixture(autouse=True)
def project():
    shutil.copytree(Path(__file__).with_name("format-1"), ".", dirs_exist_ok=True)


def train(recipe, *overrides):
    launch(Job(recipe=(loaded := load_recipe(recipe, overrides))), runs.InProcess)
    return Path(loaded.run_location)


def test_a_stored_text_run_resumes_to_the_unbroken_runs_weights():
    resumed = train("text.yaml")
    assert (runs.status(resumed)["resumed_from"], runs.status(resumed)["step"]) == (3, 6)
    runs.assert_close(resumed, train("text.yaml", "name=unbroken"))


def test_a_stored_sd3_run_resumes_with_its_weights_optimizer_and_samples():
    """The tiny VAE is fitted on each machine, so the losses may differ from the stored run's."""

    def moments():
        checkpoint = max(Path("runs/sd3/checkpoints").iterdir())
        return load_file(checkpoint / "weights.safetensors") | load_file(checkpoint / "optimizer.safetensors")

    stored, logged = moments(), runs.lines("runs/sd3/metrics.jsonl")
    resumed = train("sd3.yaml", "train.steps=4")
    for name, now in moments().items():
        if name.endswith("/step"):
            assert now == stored[name] + 1 == 4
        elif name.endswith("/exp_avg_sq"):
            assert (now >= 0.9 * stored[name]).all()
        elif "/" not in name:
            assert np.abs(now - stored[name]).max() <= 1.1e-3  # one step at its rate
    assert runs.lines(resumed / "metrics.jsonl")[:3] == logged
    assert runs.history(resumed)[1] == runs.history(train("sd3.yaml", "train.steps=4", "name=unbroken"))[1]


def test_a_stored_run_has_a_status_a_report_and_an_export():
    said = runs.invoke("status", "report", "export", "--step", "2", "--run", "runs/sd3").stdout.splitlines()
    assert "interrupted on this machine, at step 3" in said[0]
    assert "Loss" in Path("runs/sd3/report.html").read_text()
    assert runs.weights(said[-1]).any()


def test_a_moved_project_with_other_data_is_still_refused():
    Path("rows.jsonl").write_text(Path("rows.jsonl").read_text().replace("Count", "Mount"))
    with pytest.raises(SpotfitError, match=r"changed: .*rows\.jsonl"):
        train("text.yaml")
