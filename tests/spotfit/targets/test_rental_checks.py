"""What is checked and sent before a machine is rented."""

import os
import shutil
from pathlib import Path

import pytest

from spotfit.errors import SpotfitError
from spotfit.remote.secrets import gather_secrets
from spotfit.remote.shipment import Shipment
from spotfit.storage.store import Folder
from spotfit.targets.rental_checks import check_sample
from tests.support import data, runs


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
    monkeypatch.setattr("spotfit.targets.native.has_trainer", lambda recipe: False)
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
