"""A new backend needs only its own folder and one line in the registry. The real commands show it, in a copy."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from spotfit.backends.backend_records import Promises
from tests.support import data, runs
from tests.support.runs import ROOT

REGISTRY_LINE = '    "toy": "spotfit.backends.toy.toy_backend:Toy",\n'
RECIPE = "name: run\ntask: script\nscript: code/work.py\ncompute: {gpu: none}"
WORK = "import os; print('at work'); open(os.environ['SPOTFIT_OUTPUT'] + '/weights', 'w').write('trained')"


@pytest.fixture
def spotfit(tmp_path):
    """Runs a command line in a copy of the source tree that has the toy, and returns all that it printed."""
    tree = runs.copy_of_the_source(tmp_path / "tree")
    toy = data.files(tree / "spotfit/backends/toy", {"__init__.py": ""})
    shutil.copy(ROOT / "tests/support/toy_backend.py", toy)
    registry = tree / "spotfit/backends/backend_registry.py"
    registry.write_text(registry.read_text().replace("}\n", REGISTRY_LINE + "}\n", 1))

    environment = os.environ | {"PYTHONPATH": str(tree), "TOY_ACCOUNT": str(tmp_path / "account")}
    environment["SPOTFIT_CACHE"] = str(tmp_path / "cache")

    def run(line, answer="", ok=True):
        command = [sys.executable, "-m", "spotfit.cli", *line.split()]
        done = subprocess.run(command, env=environment, input=answer, capture_output=True, text=True, timeout=120)
        assert (done.returncode == 0) == ok and "Traceback" not in done.stderr, done.stderr
        return done.stdout if "--json" in line else done.stdout + done.stderr

    yield run
    for process in rented_processes():  # only after a failure
        process.kill()


def rented_processes():
    pids = (int(receipt.read_text()) for receipt in Path("account/machines").glob("*"))
    return [psutil.Process(pid) for pid in pids if psutil.pid_exists(pid)]


def test_the_planner_ranks_a_new_backends_offer_and_cheapest_takes_it(spotfit):
    plan = json.loads(spotfit("plan --params 1B --json"))
    best = plan["options"][0]
    assert (best["cloud"], best["instance"], best["price_per_hour"], best["has_quota"]) == ("toy", "toy-1", 0.01, True)
    assert {option["cloud"] for option in plan["options"]} > {"toy", "gcp"}
    assert any("toy holds no deadline" in note for note in plan["notes"])

    runs.write_recipe()
    data.shards("shards", [2])
    checks = {check["name"]: check for check in json.loads(spotfit("doctor --on cheapest --json"))["checks"]}
    assert "toy-1 (1 × H100), on demand, in sold-out" in checks["target"]["message"]
    assert "does not replace a machine" in checks["promises"]["message"]
    said = spotfit("train --on cheapest", answer="n\n", ok=False)
    assert "The cheapest is toy" in said
    assert "Rent on toy" in said
    assert "toy holds no deadline" in spotfit("train --on toy --dry-run out")
    assert os.listdir("out") == ["run-job.json"]
    assert "Did you mean toy?" in spotfit("train --on tyo", ok=False)


def test_a_run_lives_its_whole_life_on_a_new_backend(spotfit):
    data.files(".", {"spotfit.yaml": RECIPE, "code/work.py": WORK})
    refused = spotfit("train --on toy", answer="n\n", ok=False)
    question = refused.index("Rent on toy, for at most $0.48?")
    assert refused.index("toy does not replace a machine") < refused.index("toy holds no deadline") < question
    assert "bucket" not in refused
    assert not Path("account").exists()

    assert "No VM came in sold-out: the shelf is empty" in spotfit("train --on toy --detach", answer="y\n")
    (machine,) = rented_processes()
    assert "toy attic: run: 1 toy, $0.02 an hour" in spotfit("status --all")
    said = spotfit("logs --follow ssh", ok=False)
    assert "at work" in said
    assert "toy offers no shell" in said

    shutil.rmtree("cache")  # with it goes the note of where the run was sent
    said = spotfit("status pull --out pulled down")
    assert "run: finished on toy: toy-1 (1 × H100) in attic" in said
    assert Path("pulled/model/weights").read_text() == "trained"
    assert "toy confirms that no VM of run is left" in said
    assert not runs.is_alive(machine)

    said = spotfit("status --all down --all train --on toy")
    for sentence in ("Nothing of Spotfit's is billing", "nothing to remove on toy", "has already finished"):
        assert sentence in said


def test_only_the_promises_that_are_lacking_are_said():
    assert Promises(healing=True, deadline=True, bucket=True).warnings("any") == []
    (warning,) = Promises(healing=True, deadline=True, bucket=False).warnings("any")
    assert warning.startswith("any has no bucket")
