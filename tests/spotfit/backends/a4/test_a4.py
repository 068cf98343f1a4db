"""A4 High, against stand-ins for Google's APIs, `gcluster` and Terraform."""

import json
import os
import re
from pathlib import Path

import pytest
import yaml

from spotfit.backends.a4 import toolkit
from spotfit.backends.a4.cluster import A4Cluster, status_text
from spotfit.errors import SpotfitError, TransientError
from spotfit.storage.mounts import bucket_behind
from spotfit.storage.store import open_store
from tests.support import data, runs
from tests.support.gateway.gcp_compute import instance
from tests.support.gateway.gcp_services import POSIX_NAME
from tests.support.logins.gcp import write_login
from tests.support.texts import LANGUAGE, chats, jsonl
from tests.support.toolkit import PROGRAM, Toolkit

ZONE = ["cluster.zone=us-central1-b", "compute.nodes=2"]
SPOT, RESERVED, FLEX = "cluster.spot=true", "cluster.reservation=mine", "cluster.flex_start=true"


def variables(*settings):
    return toolkit.deployment(runs.recipe(*ZONE, *settings), "p", "state")["vars"]


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        (["cluster.reservation=mine"], {"a4h_cluster_size": 2, "a4h_reservation_name": "mine"}),
        (["cluster.spot=true"], {"a4h_cluster_size": 2, "a4h_enable_spot_vm": True}),
        (["cluster.flex_start=true"], {"a4h_cluster_size": 2, "a4h_dws_flex_enabled": True}),
        (
            ["cluster.spot=true", "cluster.blueprint=vms"],
            {"number_of_vms": 2, "a4h_reservation_name": "", "a4h_provisioning_model": "SPOT"},
        ),
    ],
)
def test_the_deployment_names_one_kind_of_capacity(settings, wanted):
    place = {"project_id": "p", "deployment_name": "spotfit-a4", "region": "us-central1", "zone": "us-central1-b"}
    assert variables(*settings) == place | wanted


@pytest.mark.parametrize("settings", [[], ["cluster.spot=true", "cluster.reservation=mine"]])
def test_no_kind_of_capacity_or_two_are_refused(settings):
    with pytest.raises(SpotfitError, match="exactly one"):
        variables(*settings)


def test_a_dry_run_writes_the_deployment_and_names_machine_price_and_needs_with_no_login(gateway):
    runs.write_recipe()
    said = runs.invoke("cluster-up", "--dry-run=out", sets=[*ZONE, SPOT]).stderr
    assert yaml.safe_load(Path("out/deployment.yaml").read_text())["terraform_backend_defaults"]["type"] == "gcs"
    assert re.search(r"2 x a4-highgpu-8g, spot.*\$79\.26\n.*Filestore.*\$3\.51\n", said)
    for wanted in ("$87.04 an hour", "16 for PREEMPTIBLE-NVIDIA-B200", "10240 for Filestore", "packer"):
        assert wanted in said
    assert not gateway.requests


@pytest.fixture
def google(gateway, monkeypatch, tmp_path):
    """The stand-in for the toolkit, which leads to those for the project."""
    monkeypatch.setenv("SPOTFIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("SPOTFIT_POLL_SECONDS", "0.01")
    monkeypatch.setenv("PATH", f"{tmp_path / 'programs'}:{os.environ['PATH']}")
    for path in data.files("programs", dict.fromkeys(("terraform", "packer", "gcloud"), PROGRAM)).iterdir():
        path.chmod(0o755)
    data.files(Path.home() / ".ssh", {"id_ed25519": "", "id_ed25519.pub": "ssh-ed25519 MINE me@home"})
    write_login(gateway, monkeypatch.setenv)
    gateway.gcp.compute.reservations["mine"] = {"count": "2"}
    yield Toolkit(gateway)
    assert not gateway.unknown


def cluster(*settings):
    return A4Cluster(runs.recipe(*ZONE, *settings))


def left(google):
    compute = google.compute
    return [*compute.instances, *google.world.groups, *compute.disks, *compute.images, *google.services.filestores]


def test_a_short_quota_or_reservation_stops_it_before_anything_is_made(google):
    google.services.limits = {
        "HighScaleSSDStorageGibPerRegion": 0,
        "PREEMPTIBLE-NVIDIA-B200-GPUS-per-project-region": 8,
    }
    google.compute.reservations["mine"]["inUseCount"] = "1"
    with pytest.raises(SpotfitError, match=r"PerRegion: limit 0; ask for 10240\n.*B200.*: limit 8; ask for 16"):
        cluster(SPOT).up(yes=True)
    with pytest.raises(SpotfitError, match="1 free"):
        cluster(RESERVED).up(yes=True)
    assert not [*left(google), *google.services.buckets, *google.services.ssh_keys]


def test_a_gcloud_with_no_login_stops_it_before_anything_is_made(google):
    google.is_gcloud_logged_in = False
    with pytest.raises(SpotfitError, match="gcloud auth login"):
        cluster(SPOT).up(yes=True)
    assert not left(google)


def test_a_cluster_is_priced_made_and_shown_with_a_way_in(google):
    runs.write_recipe()
    said = runs.invoke("cluster-up", sets=[*ZONE, SPOT], input="y\n").stderr
    assert "$87.04 an hour" in said.partition("[y/N]")[0]
    for wanted in ("Filestore, 10240 GiB", "a VM image", f"slurm.login={POSIX_NAME}@192.0.2.9"):
        assert wanted in said
    assert google.services.ssh_keys == ["ssh-ed25519 MINE"]
    assert google.deployed.modules["a4high-slurm-net-0"]["settings"]["allowed_ssh_ip_ranges"] == ["198.51.100.7/32"]
    (state,) = (each for name, each in google.services.buckets.items() if name.startswith("spotfitstate"))
    assert state["versioning"] == {"enabled": True}
    before = left(google)
    assert "delete /home" in runs.invoke("cluster-down", sets=[*ZONE, SPOT], input="n\n", ok=False).stderr
    assert left(google) == before


def test_down_needs_neither_the_reservation_nor_gclouds_login_nor_this_machines_files(google, monkeypatch, caplog):
    cluster(RESERVED).up(yes=True)
    google.compute.reservations, google.is_gcloud_logged_in = {}, False
    monkeypatch.setenv("SPOTFIT_CACHE", os.path.abspath("another"))
    cluster(RESERVED).down(yes=True)
    assert not left(google)
    assert not any(google.state.values())
    assert "Going on" not in caplog.text
    assert f"gs://{google.mounted} bills" in caplog.text
    cluster(RESERVED).down(yes=True)


@pytest.mark.parametrize("capacity", [SPOT, FLEX])
def test_when_the_toolkit_fails_the_machines_are_deleted_by_label_and_no_others(google, capacity):
    cluster(capacity).up(yes=True)
    theirs = {"ghpc_deployment": "spotfit-a4-two"}
    google.compute.instances["theirs"] = instance("theirs", "a4-highgpu-8g", "us-central1-b", theirs)
    google.compute.templates["theirs"] = {"properties": {"labels": theirs}}
    google.world.groups["spotfita4-theirs"] = {"wanted": 0, "region": "r", "instance": "", "template": "theirs"}
    google.broken, google.compute.busy = {"cluster"}, 3
    with pytest.raises(TransientError, match="networks and templates may be left"):
        cluster(capacity).down(yes=True)
    assert left(google) == ["theirs", "spotfita4-theirs"]
    google.broken = set()
    cluster(capacity).down(yes=True)
    assert not any(google.state.values())


def test_with_no_toolkit_at_all_nothing_is_left_billing(google):
    cluster(SPOT).up(yes=True)
    Path("programs/packer").unlink()
    with pytest.raises(TransientError, match="packer"):
        cluster(SPOT).down(yes=True)
    assert not left(google)


def test_home_keeps_its_protection_while_any_machine_is_left(google, monkeypatch):
    cluster(SPOT).up(yes=True)
    google.world.ignores_delete = True
    monkeypatch.setenv("SPOTFIT_GONE_SECONDS", "0")
    with pytest.raises(TransientError, match=r"a4highnodeset-0.*may bill.*\n/home is untouched"):
        cluster(SPOT).down(yes=True)
    assert [home["deletionProtectionEnabled"] for home in google.services.filestores.values()] == [True]


def test_each_deployment_mounts_the_same_bucket_and_the_image_is_built_once(google):
    cluster(SPOT).up(yes=True)
    first = google.mounted
    cluster(SPOT).up(yes=True)
    assert google.images_built == 1
    cluster(SPOT).down(yes=True)
    cluster(SPOT).up(yes=True)
    assert google.mounted == first
    assert google.services.buckets[first]["hierarchicalNamespace"] == {"enabled": True}


@pytest.mark.parametrize("task", ["up", "down"])
def test_a_bucket_that_the_toolkit_made_itself_is_kept_and_used(google, task, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(toolkit, "adapted", lambda text, *_: text)
        patch.setattr(A4Cluster, "_make_bucket", lambda *_: None)
        cluster(SPOT).up(yes=True)
    getattr(cluster(SPOT), task)(yes=True)
    assert google.mounted == google.own_bucket
    assert google.own_bucket in google.services.buckets


def test_plain_vms_get_a_driver_that_runs_a_b200_and_a_way_in(google):
    (made := cluster(SPOT, "cluster.blueprint=vms")).up(yes=True)
    assert google.drivers() == {"580"}
    assert google.deployed.modules["a4high-net-0"]["settings"]["allowed_ssh_ip_ranges"] == ["198.51.100.7/32"]
    assert f"--on ssh://{POSIX_NAME}@192.0.2.1,ssh://{POSIX_NAME}@192.0.2.2" in status_text(made.status())
    made.down(yes=True)
    assert not left(google)


def test_a_project_that_never_had_a_cluster_shows_none_and_is_left_as_it_is(google):
    assert cluster(SPOT).status()["billing"] == []
    assert "file" in google.google.apis_off


def test_a_path_on_a_gcsfuse_mount_is_known_as_its_bucket():
    mounts = "/dev/sda1 / ext4 rw\nb-1f /gcs fuse.gcsfuse rw\nb-1f /gcs-checkpoints fuse.gcsfuse rw\n"
    paths = ("/gcs-checkpoints/runs/a", "/gcs", "/gcs-other")
    assert [bucket_behind(path, mounts) for path in paths] == ["gs://b-1f/runs/a", "gs://b-1f", None]


@pytest.mark.servers
@pytest.mark.parametrize("bucket", ["gs"], indirect=True)
def test_a_run_on_a_mount_needs_no_rename_and_is_not_misled_by_stale_reads(bucket, monkeypatch):
    """Like gcsfuse, this mount uploads a file when it is synced, and then shows it for ever as it first was."""
    mount, store, sync, replace = Path("mount").absolute(), open_store(bucket), os.fsync, os.replace

    def uploading(descriptor):
        if (path := Path(os.readlink(f"/proc/self/fd/{descriptor}"))).is_relative_to(mount):
            store.upload(path, path.relative_to(mount).as_posix())
        sync(descriptor)

    def refusing(source, destination):
        assert not Path(destination).is_relative_to(mount)
        replace(source, destination)

    stale = {"runs/run/status.json": '{"state": "finished", "step": 99}', "runs/run/attempts/000002": "deleted"}
    data.files(mount, stale)
    monkeypatch.setenv(
        "SPOTFIT_MOUNTS", str(data.files(".", {"mounts": f"{bucket[5:]} {mount} fuse.gcsfuse rw"}) / "mounts")
    )
    monkeypatch.setattr(os, "fsync", uploading)
    monkeypatch.setattr(os, "replace", refusing)
    jsonl(chats())
    for steps in (3, 6):
        runs.train(*LANGUAGE, f"output={mount}/runs", f"compute.serving={mount}/models", f"train.steps={steps}")
    assert (
        json.loads(store.read("runs/run/status.json")).items() >= {"step": 6, "resumed_from": 3, "attempt": 2}.items()
    )
    assert list(mount.glob("runs/run/checkpoints/*/optimizer.safetensors"))
    unbroken = runs.train(*LANGUAGE, "name=unbroken", "train.steps=6")
    assert store.read("models/run-step-6/model.safetensors") == (unbroken / "model/model.safetensors").read_bytes()
