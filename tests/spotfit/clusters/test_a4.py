"""A4 High, against stand-ins for Google's APIs, `gcluster` and Terraform."""

import io
import json
import os
import zipfile
from pathlib import Path

import pytest
import yaml

from spotfit.clusters import toolkit
from spotfit.errors import SpotfitError
from spotfit.storage.mounts import bucket_behind
from spotfit.storage.store import open_store
from tests.support import data, runs
from tests.support.texts import LANGUAGE, chats, jsonl

ZONE = ["cluster.zone=us-central1-b", "compute.nodes=2"]
PROGRAM = """#!/bin/sh
echo "$(basename "$0") $*" >>"$CALLS"
case "$*" in
  *"state list") echo module.gcs_bucket.google_storage_bucket.bucket ;;
  destroy*) touch "$CALLS.destroyed" ;;
esac
"""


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


def test_a_dry_run_writes_the_deployment_with_no_login():
    runs.write_recipe()
    runs.invoke("cluster-up", "--dry-run=out", sets=[*ZONE, "cluster.spot=true"])
    assert yaml.safe_load(Path("out/deployment.yaml").read_text())["terraform_backend_defaults"]["type"] == "gcs"


@pytest.fixture
def google(gcp, monkeypatch, tmp_path):
    monkeypatch.setenv("SPOTFIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("CALLS", os.path.abspath("calls"))
    gcp.add_programs(terraform=PROGRAM, packer=PROGRAM)
    with zipfile.ZipFile(bundle := io.BytesIO(), "w") as archive:
        archive.writestr("gcluster", PROGRAM)
    ours = {"labels": {"ghpc_deployment": "spotfit-a4"}}
    home = ours | {"name": "projects/p/locations/us-central1-b/instances/home", "tier": "HIGH_SCALE_SSD"}
    home |= {"fileShares": [{"capacityGb": "10240"}], "deletionProtectionEnabled": True}
    vm = ours | {"name": "a4-login-1", "machineType": "x/n2-standard-8", "status": "RUNNING", "zone": "x/us-central1-b"}
    vm["networkInterfaces"] = [{"accessConfigs": [{"natIP": "192.0.2.9"}]}]
    gcp.limits, gcp.made = {"HighScale": 20480, "PREEMPTIBLE": 16}, []

    def existing(resource):
        return [resource] * (Path("calls").exists() and not Path("calls.destroyed").exists())

    def quota(request):
        limit = next(value for name, value in gcp.limits.items() if name in request.line)
        return {"dimensionsInfos": [{"details": {"value": str(limit)}, "applicableLocations": ["us-central1"]}]}

    def unprotect(request):
        home.update(json.loads(request.body))
        return {"name": "operations/1", "done": not home["deletionProtectionEnabled"]}

    gcp.home, gcp.gateway.replies = (
        home,
        {
            f"GET github.com/.*/{toolkit.RELEASE}/gcluster_bundle_.*": lambda _: bundle.getvalue(),
            "GET cloudquotas.*": quota,
            "GET file.googleapis.com/.*/instances": lambda _: {"instances": existing(home)},
            "PATCH file.googleapis.com/.*/home": unprotect,
            "GET .*/aggregated/instances": lambda _: {"items": {"zone": {"instances": existing(vm)}}},
            "GET .*/reservations/mine": lambda _: {"specificReservation": {"count": "2", "inUseCount": "1"}},
            "GET storage.googleapis.com/storage/v1/b": lambda _: {"items": [ours | {"name": "spotfit-a4-1f"}]},
            "POST storage.googleapis.com/storage/v1/b": lambda request: gcp.made.append(json.loads(request.body)) or {},
        },
    )
    return gcp


@pytest.mark.servers
def test_a_short_quota_or_reservation_stops_it_before_anything_is_made(google):
    google.limits = {"HighScale": 0, "PREEMPTIBLE": 8}
    said = runs.invoke("cluster-up", "--yes", sets=[*ZONE, "cluster.spot=true"], ok=False).stderr
    assert "HighScaleSSDStorageGibPerRegion: limit 0; ask for 10240" in said
    assert "B200-GPUS-per-project-region: limit 8; ask for 16" in said
    assert "1 free" in runs.invoke("cluster-up", "--yes", sets=[*ZONE, "cluster.reservation=mine"], ok=False).stderr
    assert not google.made
    assert not Path("calls").exists()


@pytest.mark.servers
def test_a_cluster_is_made_shown_and_destroyed_but_its_bucket_is_kept(google):
    settings = [*ZONE, "cluster.spot=true"]
    assert "even while idle" in runs.invoke("cluster-up", sets=settings, input="y\n").stderr
    assert [bucket["versioning"] for bucket in google.made] == [{"enabled": True}]
    shown = runs.invoke("cluster-status", sets=settings).stdout
    assert "Filestore, 10240 GiB" in shown
    assert "slurm.login=USER@192.0.2.9" in shown
    assert "deletion protection" in runs.invoke("cluster-down", sets=settings, input="n\n", ok=False).stderr
    assert google.home["deletionProtectionEnabled"]
    assert "gs://spotfit-a4-1f" in runs.invoke("cluster-down", "--yes", sets=settings).stderr
    assert not google.home["deletionProtectionEnabled"]
    calls = Path("calls").read_text().splitlines()
    assert calls[0].startswith("gcluster deploy -d ")
    assert calls[-2].endswith("state rm module.gcs_bucket")
    assert calls[-1] == "gcluster destroy spotfit-a4 --auto-approve"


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
