"""The short form of `benchmarks.fit`, and what only a GPU's memory can show. All is at real size, with no data."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.fit import SEVERAL_GPUS
from spotfit.recipe import load_recipe
from spotfit.recipe.loader import SHIPPED
from spotfit.specs.task_spec import spec_of
from tests.support.dataless_gpu.backend import why_not
from tests.support.runs import ROOT

needs_the_device = pytest.mark.skipif(bool(why_not()) and not os.environ.get("REQUIRE_SERVERS"), reason=str(why_not()))


def run(*arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_every_shipped_recipe_that_can_be_planned_is_tried():
    recipes = {path.stem: load_recipe(path) for path in SHIPPED.glob("*.yaml")}
    assert {name for name, recipe in recipes.items() if not spec_of(recipe).has_own_loop} == set(SEVERAL_GPUS)


@pytest.mark.slow
@needs_the_device
@pytest.mark.parametrize(
    "cases",
    [
        "--recipe sd3-lora lm-125m classifier --gpu T4 --set train.batch_size=4",
        "--recipe flux2-klein-lora z-image-lora sdxl-lora flux1-lora qwen-image-lora --gpu L4 --set train.steps=2",
        "--recipe sd3-full --gpu A100-40 --set train.batch_size=2",
        "--recipe lm-7b-full --gpu 8xA100-40 --set train.batch_size=64",
    ],
)
def test_what_the_plan_says_fits_runs_within_a_tenth_of_it(cases):
    rows = run("-m", "benchmarks.fit", "--json", "--jobs=1", *cases.split())
    assert rows
    for row in rows:
        assert (row["planned_fits"], row["ran"], row["fault"]) == (True, True, None)
        assert row["peak_gb"] == pytest.approx(row["planned_gb"], rel=0.1)


@pytest.mark.slow
@needs_the_device
def test_the_device_refuses_what_cuda_would_and_sd3_keeps_its_figures():
    seen = run("-m", "tests.benchmarks.on_dataless_gpu", str(Path.cwd()))
    refused = seen["refused"]
    assert "expects one dtype" in refused["mixed dtypes"]
    assert "device" in refused["mixed devices"]
    assert "no bf16 kernel" in refused["bf16 on a T4"]
    assert "out of memory" in refused["too much"]
    assert seen["waits in a pass"] == 1

    # SD3's LoRA at batch 4, under CUDA's autocast.
    assert seen["dtypes of the blocks' norms"] == ["bfloat16"]
    assert seen["step GB"] <= 20.4
    assert seen["step ms"] <= 220
    assert seen["GB that 256 captions add"] < seen["GB that one picture adds"]
    assert seen["GB that the text encoders keep"] == 0

    # Another program leaves 10 GB of the card, for two steps or for ever.
    assert seen["micro-batches"] == [1, 1, 1, 2, 4, 4]
    assert seen["micro-batches if it never leaves"] == [1] * 6
