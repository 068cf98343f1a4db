"""A task, with a kind of data of its own, is new files and one line in the registry."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support import runs

RECIPE = {
    "name": "line",
    "task": "line-fit",
    "model": "none",
    "data": {"source": "points.txt", "validation": "points.txt"},
    "train": {"method": "full", "batch_size": 8, "micro_batch": 3, "lr": 0.1, "warmup_steps": 0},
}


@pytest.fixture
def spotfit(tmp_path):
    """Runs the command of a copy of the project, to which the toy has been added."""
    tree = runs.copy_of_the_source(tmp_path / "tree")
    toy = Path(__file__).with_name("toy_task")
    assert not [path for path in toy.rglob("*.py") if (tree / path.relative_to(toy)).exists()]
    shutil.copytree(toy, tree, dirs_exist_ok=True)
    registry = tree / "spotfit/recipe/task_registry.py"
    line = '    "line-fit": "spotfit.specs.line_fit:LineFit",\n'
    registry.write_text(registry.read_text().replace("TASKS = {\n", "TASKS = {\n" + line))

    def run(*arguments):
        command = [sys.executable, "-m", "spotfit.cli", *arguments]
        done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(tree)}, capture_output=True, text=True)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run


def test_a_toy_task_trains_resumes_and_exports(spotfit):
    Path("spotfit.yaml").write_text(yaml.safe_dump(RECIPE))
    Path("points.txt").write_text("".join(f"{x / 10} {3 * x / 10 - 1}\n" for x in range(-10, 10)) + "oops\n")
    refused = spotfit("train", "--set", "train.method=lora")
    assert "`task: line-fit` does not take" in refused.stderr

    for steps in (10, 200):
        done = spotfit("train", "--on", "native", "--set", f"train.steps={steps}")
        assert done.returncode == 0, done.stderr
    status = json.loads(spotfit("status", "--json", "--run", "runs/line").stdout)
    assert (status["state"], status["resumed_from"], status["skipped"]) == ("finished", 10, {"not a pair": 1})
    metrics = runs.lines("runs/line/metrics.jsonl")
    assert 0 < sum(line["points_below"] for line in metrics) < sum(line["samples"] for line in metrics)
    assert metrics[-1]["eval_loss"] < 1e-3

    exported = Path(spotfit("export", "--run", "runs/line").stdout.strip())
    assert json.loads((exported / "line.json").read_text()) == pytest.approx({"slope": 3, "intercept": -1}, abs=0.05)
    assert "line-fit" in Path("runs/line/report.html").read_text()
