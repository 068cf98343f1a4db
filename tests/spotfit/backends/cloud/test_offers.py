import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from spotfit.backends.machines import choose_machine
from spotfit.backends.prices import hourly_price
from spotfit.backends.registry import CLOUDS
from spotfit.errors import SpotfitError
from spotfit.recipe.schema import Compute
from spotfit.remote.secrets import gather_secrets
from spotfit.remote.shipment import Shipment
from spotfit.storage.store import Folder
from spotfit.targets.rental_checks import check_sample
from tests.support import data, runs
from tests.support.stores import require


@pytest.mark.parametrize(
    ("cloud", "settings", "name"),
    [
        ("azure", {"gpu": "a100", "processes": 2}, "Standard_NC48ads_A100_v4"),
        ("azure", {"gpu": "standard_nc96ads_a100_v4"}, "Standard_NC96ads_A100_v4"),
        ("gcp", {"gpu": "A100-80GB"}, "a2-ultragpu-1g"),
        ("gcp", {"gpu": "A100-40"}, "a2-highgpu-1g"),
        ("aws", {"gpu": "T4"}, "g4dn.xlarge"),
    ],
)
def test_the_smallest_machine_that_matches_is_chosen(cloud, settings, name):
    assert choose_machine(cloud, Compute(**settings)).name == name


def test_a_gpu_that_the_cloud_lacks_is_refused():
    with pytest.raises(SpotfitError, match="It has A100-80, H100-NVL, T4"):
        choose_machine("azure", Compute(gpu="V100"))


def test_no_price_is_invented():
    with pytest.raises(SpotfitError, match="price_per_hour"):
        hourly_price(choose_machine("aws", Compute()), "us-east-1", True)


@pytest.mark.parametrize(("cloud", "fix"), [("azure", "az login"), ("gcp", "gcloud auth"), ("aws", "aws configure")])
def test_a_missing_login_is_named(cloud, fix):
    assert fix in runs.invoke("build", "push", "train", "--on", cloud, ok=False).stderr


def test_local_files_are_sent_once_and_train_as_they_did_here():
    from train.diffusion.families.sd3.tiny_sd3 import tiny_model

    data.shards("shards", [3, 2])
    data.files(".", {"t.csv": "id,title\n" + "".join(f"{a}-{b},title {b}\n" for a in range(2) for b in range(3))})
    shutil.copytree(tiny_model(), "model")
    sets = ["model=./model", "data.metadata=t.csv", "data.caption={title}"]
    root = os.path.abspath("there")
    (shipment := Shipment(runs.recipe(*sets), root, root)).send(Folder(root))
    sent = {path: path.stat().st_ino for path in Path(root).rglob("*")}
    os.utime("shards/000.tar")
    Shipment(runs.recipe(*sets), root, root).send(Folder(root))
    assert sent == {path: path.stat().st_ino for path in Path(root).rglob("*")}
    remote = shipment.recipe
    there = runs.train(
        *sets,
        f"model={remote.model}",
        f"data.source={remote.data.source[0].path}",
        f"data.metadata={remote.data.metadata}",
        "name=there",
    )
    assert (runs.weights(there / "model") == runs.weights(runs.train(*sets) / "model")).all()


def test_another_clouds_store_needs_a_login_to_send(monkeypatch):
    with pytest.raises(SpotfitError, match="AWS_SECRET_ACCESS_KEY"):
        gather_secrets(runs.recipe(), ["s3"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "key")
    assert gather_secrets(runs.recipe(), ["s3"]).env["AWS_SECRET_ACCESS_KEY"] == "key"
    assert gather_secrets(runs.recipe(), []).env == {}


def test_without_the_trainer_the_start_of_a_shard_is_still_checked(web, monkeypatch):
    monkeypatch.setattr("spotfit.targets.native.has_trainer", lambda: False)
    data.tar("shards/good.tar.gz", data.pairs("ab"), "w:gz")
    data.tar("shards/text.tar", {"a.txt": "no picture"})
    web.serve("shards")
    check_sample(runs.recipe(f"data.source={web.url}/good.tar.gz"))
    with pytest.raises(SpotfitError, match="no tar shard of pictures"):
        check_sample(runs.recipe(f"data.source={web.url}/text.tar"))


def test_a_sweep_names_a_run_for_each_combination():
    runs.write_recipe()
    runs.invoke("train", "--dry-run", "out", "--sweep", "train.lr=1e-4,2e-4", "--sweep", "train.seed=1")
    assert sorted(os.listdir("out")) == ["run-lr-1e-4-seed-1-job.json", "run-lr-2e-4-seed-1-job.json"]
    assert "train.lr is x" in runs.invoke("train", "--sweep", "train.lr=1,x", ok=False).stderr


@pytest.mark.parametrize("cloud", CLOUDS)
def test_the_github_workflow_logs_in_by_oidc_and_detaches(cloud):
    runs.invoke("init", "--github", "--on", cloud, "--out", "my: recipe.yaml")
    workflow = yaml.safe_load(Path(".github/workflows/train.yml").read_text())
    steps = workflow["jobs"]["train"]["steps"]
    assert workflow["permissions"]["id-token"] == "write"
    assert "rm -rf" in steps[0]["run"]
    assert steps[-1]["run"] == f'spotfit train --on {cloud} --recipe "$RECIPE" --yes --detach'
    assert Path(steps[-1]["env"]["RECIPE"]).exists()
    assert "already exists" in runs.invoke("init", "--github", ok=False).stderr


@pytest.mark.servers
@pytest.mark.parametrize("cloud", CLOUDS)
def test_the_github_workflow_passes_actionlint(cloud):
    require("actionlint")
    runs.invoke("init", "--github", "--on", cloud)
    assert subprocess.run(["actionlint", ".github/workflows/train.yml"]).returncode == 0
