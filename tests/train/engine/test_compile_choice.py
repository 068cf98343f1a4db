from types import SimpleNamespace

import pytest
import torch

from spotfit.gpus import Gpu
from spotfit.image.context import ImageSource
from spotfit.planning.workloads import recipe_workload
from spotfit.runfolder.records import Frozen, FrozenFile
from spotfit.specs.task_spec import spec_of
from tests.support import runs, texts
from train.engine import compile_choice
from train.engine.compile_choice import choose_compiling
from train.launch.trials import Trials

L4, H100 = Gpu("L4", 0, (8, 9)), Gpu("H100", 0, (9, 0))


def choice(*settings, steps, gpus=(L4,), row_bytes=0, is_trained=True):
    """For 24 blocks of 84M parameters, as in SD3, and an epoch of 100 steps of 4 samples."""
    blocks = [torch.nn.Linear(9165, 9165, device="meta").requires_grad_(is_trained)] * 24
    shards = [FrozenFile(name="data", size=400 * row_bytes, stamp="")]
    frozen = Frozen(window=1, steps_per_epoch=100, schedule_steps=steps, shards=shards)
    recipe = runs.recipe("train.compile=auto", "train.method=lora", *settings)
    return choose_compiling(SimpleNamespace(recipe=recipe, frozen=frozen, gpus=gpus, processes=len(gpus)), blocks)


def test_auto_compiles_only_where_the_run_is_long_and_says_why():
    pictures = "data.resolution=1024"
    assert choice(pictures, steps=2000) == (
        True,
        "train.compile is auto, and compiles: by a rough estimate the run takes 0:44:03, "
        "and compiling repays itself from 0:20:00.",
    )
    assert "does not compile" in choice(pictures, steps=500).reason
    assert not choice("data.resolution=512", steps=2000).compiles
    assert not choice(pictures, steps=2000, gpus=(H100,)).compiles
    assert not choice(pictures, steps=2000, gpus=(L4,) * 4).compiles


def test_the_length_of_texts_is_taken_from_the_datas_size():
    assert choice(*texts.LANGUAGE, steps=3000, row_bytes=8000).compiles
    assert not choice(*texts.LANGUAGE, steps=3000, row_bytes=800).compiles
    assert not choice(*texts.LANGUAGE, "data.max_length=200", steps=3000, row_bytes=8000).compiles


def test_true_compiles_any_run_that_trains_a_block():
    assert choice("train.compile=true", steps=1).compiles
    assert not choice("train.compile=true", steps=1, is_trained=False).compiles


def test_auto_gets_an_image_with_a_compiler_and_a_plan_that_fits_without_one():
    recipe = runs.recipe("train.compile=Auto", "train.steps=1")
    assert ImageSource(recipe, "cpu").arguments["COMPILER"] == "g++"
    assert not recipe_workload(recipe, spec_of(recipe).shape(recipe), offline=True).setup.compiled


@pytest.mark.parametrize(("setting", "tried"), [("false", [True]), ("true", [False]), ("auto", [])])
def test_tune_tries_the_other_setting_but_leaves_auto(setting, tried, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda program: program)
    frozen = Frozen(window=1, steps_per_epoch=1, schedule_steps=1, shards=[])
    session = SimpleNamespace(recipe=runs.recipe(f"train.compile={setting}"), frozen=frozen, processes=1)
    assert Trials(session, None, None, None)._axes()["train.compile"] == tried


@pytest.mark.parametrize("is_long", [False, True])
def test_auto_trains_as_false_does_in_a_short_run_and_where_there_is_no_compiler(is_long, monkeypatch, caplog):
    def no_compiler(graph, inputs):
        raise FileNotFoundError("g++")

    runs.ready_to_compile()
    monkeypatch.setattr("torch._dynamo.lookup_backend", lambda name: no_compiler)
    monkeypatch.setattr(compile_choice, "LEAST_BLOCK_SECONDS", 3600 if is_long else 0)
    texts.jsonl([{"text": "ab"[n % 2] * 5, "label": n % 2} for n in range(8)])
    settings = (*texts.CLASSIFIER, "train.method=lora")
    auto, eager = runs.train(*settings, "train.compile=auto"), runs.train(*settings, "name=eager")
    assert ("Compiling failed (FileNotFoundError: g++)" in caplog.text) == is_long
    assert ("is auto, and does not compile" in caplog.text) != is_long
    (runs.assert_close if is_long else runs.assert_same_run)(auto, eager)
