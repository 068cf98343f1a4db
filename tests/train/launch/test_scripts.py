import json
import os
import shutil
import signal
import subprocess
import sys
import types
from pathlib import Path

import psutil
import pytest

from spotfit.errors import SpotfitError
from spotfit.image.context import content_tag, context_files
from spotfit.recipe import load_recipe
from spotfit.remote.shipment import Shipment
from spotfit.specs.script_files import extra_requirements, script_files
from tests.support import data, runs
from tests.support.texts import chats, jsonl

TELLING = """
import os, sys, helper
from datasets.packaged_modules.webdataset.webdataset import WebDataset
told = [sys.argv[1:], helper.WORD, open("notes/a.md").read(), open(os.environ["SPOTFIT_DATA"]).read()]
told += [hasattr(WebDataset, "read_raw"), os.path.isdir(os.environ["SPOTFIT_SCRATCH"])]
open(os.environ["SPOTFIT_OUTPUT"] + "/told.json", "w").write(__import__("json").dumps(told))
"""


def script_recipe(code, *overrides):
    recipe = "task: script\nname: run\nscript: {file: code/custom_train.py, files: [notes], args: --to 'a; b'}"
    files = {"spotfit.yaml": recipe, "code/custom_train.py": code, "code/helper.py": "WORD = 'hi'"}
    data.files(".", files | {"code/notes/a.md": "note", "code/secret.env": "key", "rows.csv": "rows"})
    return load_recipe(None, overrides)


def test_a_script_in_the_image_gets_its_files_data_and_the_patch(engine):
    script_recipe(TELLING)
    runs.invoke("build", "train", "--on", "local", sets=["data.source=rows.csv"])
    told = json.loads(Path("runs/run/model/told.json").read_text())
    assert told == [["--to", "a; b"], "hi", "note", "rows", True, True]
    assert "already finished" in runs.invoke("train", "--on", "native", sets=["data.source=rows.csv"]).stderr


def test_a_script_that_fails_fails_the_run_with_its_own_error():
    script_recipe("raise KeyError('mine')")
    done = subprocess.run(runs.command("train"), capture_output=True, text=True)
    assert (done.returncode, runs.status("runs/run")["state"]) == (1, "failed")
    assert "ended with KeyError: 'mine'" in done.stderr
    assert not Path("runs/run/model").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("raise RuntimeError('CUDA error: an illegal memory access was encountered')", 1),
        ("raise RuntimeError('CUDA error: uncorrectable ECC error encountered')", 75),
        ("import os; os.write(2, b'  what():  CUDA error: misaligned address\\n'); os.kill(os.getpid(), 9)", 1),
        ("import os, resource as r; r.setrlimit(r.RLIMIT_CORE, (0, 0)); os.kill(os.getpid(), 4)", 1),  # SIGILL
    ],
)
def test_a_script_is_started_again_after_a_lost_gpu_but_not_after_a_fault_that_would_repeat(code, status):
    script_recipe(code)
    assert subprocess.run(runs.command("train"), capture_output=True).returncode == status


def test_a_script_goes_to_a_remote_machine_with_only_its_own_files():
    shipment = Shipment(script_recipe("", "data.source=rows.csv"), "s3://bucket", "/scratch")
    fetched = {f"/scratch/{each.path}" for each in shipment.fetched}
    assert {Path(path).name for path in fetched} == {"custom_train.py", "helper.py", "a.md", "rows.csv"}
    assert {shipment.recipe.script.file, shipment.recipe.data.source[0].path} < fetched


def test_requirements_are_baked_into_the_image_and_may_hold_no_login():
    data.files(".", {"requirements.txt": "# mine\r\nsix==1.16.0  # old\r\n".encode("utf-16")})
    listed = extra_requirements(script_recipe("", "script.requirements=[requirements.txt, tabulate]").script)
    assert context_files(listed)["docker/extras.txt"] == b"six==1.16.0\ntabulate\n"
    assert content_tag(context_files(listed), {"FLAVOUR": "cpu"}) != content_tag(context_files(), {"FLAVOUR": "cpu"})
    with pytest.raises(SpotfitError, match="holds a login") as error:
        extra_requirements(script_recipe("", "script.requirements=x @ https://me:hunter2@example.com/x.whl").script)
    assert "hunter2" not in str(error.value)


def test_a_script_that_is_not_python_is_refused_by_line():
    with pytest.raises(SpotfitError, match="line 2: this is not Python"):
        script_files(script_recipe("x = 1\ny = = 2").script)


@pytest.mark.slow
def test_the_example_is_stopped_killed_and_resumed_to_the_same_weights():
    runs.invoke("init", "--recipe", "script")
    settings = ["name=run", "compute.processes=2", "script.args=--steps 1000000 --save-every 1000"]
    process = runs.start_training("train", sets=settings)
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 75, process.communicate()[1]
    stopped_at = runs.status("runs/run")["step"]

    process = runs.start_training("train", sets=settings, until_step=stopped_at + 1)
    runs.wait_for(lambda: list(Path("runs/run/checkpoints").glob("*attempt-0002/manifest.json")))
    family = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    runs.wait_for(lambda: not any(map(runs.is_alive, family)), seconds=30)
    shutil.rmtree("scratch")

    steps = len(runs.lines("runs/run/metrics.jsonl")) + 50
    for name in ("run", "unbroken"):
        runs.invoke("train", sets=[*settings, f"name={name}", f"script.args=--steps {steps}"])
    assert runs.status("runs/run")["resumed_from"] > stopped_at
    assert runs.weights("runs/run/model").tobytes() == runs.weights("runs/unbroken/model").tobytes()
    assert [line["step"] for line in runs.lines("runs/run/metrics.jsonl")] == list(range(1, steps + 1))


@pytest.mark.slow
def test_the_notebooks_cells_train_and_resume_from_drive(monkeypatch, capsys):
    mounted, drive = [], Path("drive").absolute()
    colab = types.SimpleNamespace(drive=types.SimpleNamespace(mount=mounted.append))
    monkeypatch.setitem(sys.modules, "google.colab", colab)
    for name, value in {"NO_DEPS": "1", "NO_INDEX": "1", "NO_BUILD_ISOLATION": "0", "TARGET": "site"}.items():
        monkeypatch.setenv(f"PIP_{name}", value)
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("site"))
    drive.mkdir()
    jsonl(chats(60), drive / "chats.jsonl")
    cells = json.loads((runs.ROOT / "notebooks/colab.ipynb").read_text())["cells"]
    form, *rest = ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    for steps in (2, 4):
        exec(form, names := {})
        names |= {"SPOTFIT": str(runs.ROOT), "FOLDER": str(drive), "MODEL": "tiny", "STEPS": steps}
        for cell in rest:
            exec(cell, names)
        shutil.rmtree("scratch")  # the machine is taken away
    assert mounted == ["/content/drive"] * 2
    assert runs.status(drive / "runs/colab").items() >= {"state": "finished", "step": 4, "resumed_from": 2}.items()
    assert "<|start|>assistant" in capsys.readouterr().out
