"""Runs a user's script under the launcher, in the test's own process."""

import sys
import textwrap
from pathlib import Path

from spotfit.recipe import load_recipe
from spotfit.runfolder.job import Job
from tests.support import data
from train.launch import processes
from train.launch.run import launch

PRELUDE = """
import glob, json, os, signal, sys, time
from pathlib import Path
out, project = Path(os.environ["SPOTFIT_OUTPUT"]), Path({project!r})
def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
def wait_for_save(number=1):
    wait_for(lambda: list(project.glob(f"runs/run/checkpoints/step-{{number:08}}-*/manifest.json")))
"""


def without_accelerate(monkeypatch):
    """Starts the one process directly, which spares each start the import of torch."""
    monkeypatch.setattr(processes, "accelerate_command", lambda *_, module, **__: [sys.executable, "-m", module])


def run_script(code, *overrides):
    script = PRELUDE.format(project=str(Path.cwd())) + textwrap.dedent(code)
    data.files(".", {"spotfit.yaml": "{task: script, name: run, script: {file: mine.py}}", "mine.py": script})
    launch(Job(recipe=load_recipe(None, overrides)))
