"""The Python names of the first release keep their import path, their parameters and their results."""

import inspect
import json
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
from invoke.collection import Collection
from invoke.program import Program
from invoke.tasks import task

from spotfit.cli import main
from spotfit.errors import TransientError
from spotfit.moved_names import MOVED_NAMES
from spotfit.paths import PACKAGE
from tests.support import data, runs

# By module and name, the parameters as the release had them.
# None is for an error, a constant, or a class whose parameters a library sets.
RELEASED = json.loads(Path(__file__).with_name("released-signatures.json").read_text())
PLAN_FLAGS = "params method optimizer precision seq_len micro_batch checkpointing tokens gpu gpus machines offline"


def parameters(function):
    """The signature without its annotations."""
    bare = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    return str(inspect.Signature(bare))


@pytest.mark.parametrize(("module", "name"), [(module, name) for module in RELEASED for name in RELEASED[module]])
def test_each_released_name_imports_with_its_parameters(module, name):
    found = import_module(module)
    for part in name.split("."):
        found = getattr(found, part)
    assert RELEASED[module][name] is None or parameters(found) == RELEASED[module][name]


def test_every_moved_name_is_pinned():
    moved = {(module, name) for module, names in MOVED_NAMES.items() for name in names}
    assert moved <= {(module, name) for module, names in RELEASED.items() for name in names}


def test_the_old_name_of_a_transient_error_catches_the_new_one():
    from spotfit.errors import PassingError

    assert PassingError is TransientError


def test_a_plan_is_still_a_dict_which_its_wording_takes(capsys):
    from spotfit.planning.plan import make_plan
    from spotfit.planning.wording import plan_text

    made = make_plan(None, (), None, **dict.fromkeys(PLAN_FLAGS.split()) | {"params": "7B", "offline": True})
    main(["plan", "--params=7B", "--offline", "--json"])
    assert made == json.loads(capsys.readouterr().out)
    main(["plan", "--params=7B", "--offline"])
    assert plan_text(made) + "\n" == capsys.readouterr().out


def test_a_users_own_tasks_lead_from_a_folder_to_a_report_by_the_released_names(capsys):
    from spotfit.chain import Chain, count_flag, forget_request, path_flag, print_json, request_for
    from spotfit.doctor import examine, report
    from spotfit.inspection import describe, run_inspection
    from spotfit.managing import find_run, write_report
    from spotfit.pack import Conversion, pack
    from spotfit.remote.watching import status_text
    from spotfit.runfolder.export import export_snapshot

    runs.write_recipe()
    data.files("photos", data.pairs("abcd"))
    conversion = Conversion(count_flag("max-side", "32"), "png", count_flag("quality", "95"), False)
    print_json(vars(pack(path_flag("source", "photos"), path_flag("out", "shards"), conversion, workers=1)))
    assert json.loads(capsys.readouterr().out)["samples"] == 4
    report(examine(None, (), "native"), as_json=True)
    assert json.loads(capsys.readouterr().out)["ok"]

    @task
    def look(_):
        request = request_for("inspect", None, None, "native")
        print(describe(run_inspection(request, None, None, speed=False, everything=False)))
        forget_request()
        assert request_for("inspect", None, None, "native") is not request

    Program(namespace=Collection(look), executor_class=Chain).run(["own", "look"])
    assert "4 usable" in capsys.readouterr().out

    runs.train("train.steps=2", "checkpoint.snapshot_every=1")
    run = find_run(None, None, (), None)
    assert "run: finished" in status_text(run.status())
    assert runs.weights(export_snapshot(run.folder(), "latest", None)).any()
    assert "Loss" in write_report([run], None).read_text()


def test_the_other_released_names_take_and_give_what_they_did():
    from spotfit.clusters.a4 import write_dry_run
    from spotfit.errors import SpotfitError
    from spotfit.managing import billing, billing_text, down_everything
    from spotfit.recipe import load_recipe
    from spotfit.recipe.loading import DEFAULT_RECIPE
    from spotfit.scaffold import write_recipe, write_workflow
    from spotfit.tuning import results

    write_recipe("demo", DEFAULT_RECIPE)
    write_workflow("demo", DEFAULT_RECIPE, "aws")
    assert "--on aws" in Path(".github/workflows/train.yml").read_text()
    write_dry_run(load_recipe(None, ["cluster.zone=us-central1-b", "cluster.spot=true"]), Path("out"))
    assert list(Path("out").iterdir())

    found = json.loads(json.dumps(billing(None)))
    assert found["billing"] == []
    assert billing_text(found).startswith("Not checked, for want of a login: azure, gcp, aws")
    with pytest.raises(SpotfitError, match="logged in to no cloud"):
        down_everything(None, True)

    with pytest.raises(SpotfitError, match="--minutes is 0"):
        results.tune(None, (), None, "0", False)
    best = {"settings": {"train.micro_batch": 2}, "samples_per_second": 3.0, "cost_per_thousand": None}
    tuning = {"gpu": None, "processes": 1, "trials": [best], "best": best, "untried": [], "written_to": None}
    assert "--set train.micro_batch=2" in results.tuning_text(tuning)


def test_the_table_is_loaded_only_for_a_module_that_is_missing():
    code = "import sys, spotfit.cli, spotfit.recipe; sys.exit('spotfit.moved_names' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
    with pytest.raises(ModuleNotFoundError, match=r"spotfit\.never"):
        import_module("spotfit.never")


def test_without_the_table_as_in_the_image_an_old_module_is_simply_missing():
    Path("spotfit").mkdir()
    shutil.copy(PACKAGE / "__init__.py", "spotfit")
    done = subprocess.run([sys.executable, "-S", "-c", "import spotfit.chain"], capture_output=True, text=True)
    assert done.stderr.splitlines()[-1] == "ModuleNotFoundError: No module named 'spotfit.chain'"
