"""What surrounds the guests: two real registries, a folder of wheels, and a workstation with a real engine."""

import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from benchmarks.debian import STAMPS
from benchmarks.servers import Server
from spotfit.inputs.packer import Conversion, pack
from tests.support import runs
from tests.vm.guest import ACCELERATOR, HOST, KEPT, Guest, overlay

# moto gives this address and login for ECR, so one registry serves both the workstation and the cloud.
REGISTRY = "123456789012.dkr.ecr.us-east-1.amazonaws.com"
LOGIN = ("AWS", "123456789012-auth-token")
BASE = f"{HOST}:5000/debian-with-python:12"
STEPS = {"tcg": 40, "kvm": 4000}[ACCELERATOR]  # long enough to be interrupted twice
RECIPE = {
    "name": "stamps",
    "model": "model",
    "data": {"source": "shards", "resolution": 32, "trigger": "stamp"},
    "train": {"method": "full", "steps": STEPS, "batch_size": 4, "lr": 1e-3, "warmup_steps": 2, "log_samples": True},
    "sd3": {"t5_length": 8},
    "preview": {"steps": 0},
    "checkpoint": {"every_steps": STEPS // 10, "snapshot_every": 0},
    "compute": {"gpu": "none"},
    "image": {"base": BASE},
}
SOURCE = ["tasks.py", "invoke.yaml", "spotfit", "train", "docker", "patches", "infra", "recipes"]


@pytest.fixture(scope="session", autouse=True)
def _only_loopback():
    if [name for _, name in socket.if_nameindex()] != ["lo"] or not (KEPT / "made-from").exists():
        pytest.skip("the guests need their disk and a network of their own; run `make test-vm`")


def registry_server(folder, port, storage, **more):
    settings = {
        "version": 0.1,
        "storage": {"filesystem": {"rootdirectory": str(storage)}},
        "http": {"addr": f":{port}"},
    }
    (folder / "config.yml").write_text(json.dumps(settings | more))
    return Server(["docker-registry", "serve", "config.yml"], port, folder)


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    """It asks for a login. Its layers are kept between runs, but it starts with no image."""
    folder = tmp_path_factory.mktemp("registry")
    subprocess.run(["htpasswd", "-cbB", folder / "users", *LOGIN], check=True, capture_output=True)
    for manifests in list(KEPT.glob("registry/**/_manifests")):
        shutil.rmtree(manifests)
    login = {"htpasswd": {"realm": "tests", "path": str(folder / "users")}}
    with registry_server(folder, 80, KEPT / "registry", auth=login) as server:
        yield server


@pytest.fixture(scope="session")
def downloads(tmp_path_factory):
    """What a build needs: the base image in a public registry, and the wheels."""
    folder, wheels = tmp_path_factory.mktemp("public"), [sys.executable, "-m", "http.server", "-d", KEPT / "wheels"]
    with registry_server(folder, 5000, KEPT / "public"), Server([*wheels, "8099"], 8099, folder):
        if not (copied := KEPT / "public/copied").exists():
            image = BASE.replace(HOST, "docker://127.0.0.1")
            subprocess.run(["skopeo", "copy", "--dest-tls-verify=false", f"tarball:{KEPT}/base.tar", image], check=True)
            copied.touch()
        yield


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """A user's folder: a recipe, the Tux Paint stamps in shards, and a tiny model."""
    from train.diffusion.families.sd3.tiny_sd3 import build_pipeline

    folder = tmp_path_factory.mktemp("project")
    (folder / "spotfit.yaml").write_text(yaml.safe_dump(RECIPE))
    pack(STAMPS, folder / "shards", Conversion(first_line=True))
    build_pipeline().save_pretrained(folder / "model")
    return folder


@pytest.fixture(scope="session")
def workstation(tmp_path_factory, registry, downloads, project):
    """Its disk is kept for the engine's layer cache, but only after a clean shutdown."""
    kept, in_use = KEPT / "workstation.qcow2", KEPT / "workstation-in-use.qcow2"
    overlay(kept).replace(in_use)
    guest = Guest(tmp_path_factory.mktemp("workstation"), in_use)
    try:
        guest.wait_until_up()
        guest.run("rm -rf /home/user/* /home/user/.docker /home/user/.cache /srv/spotfit")
        guest.send(runs.ROOT, SOURCE, "spotfit")
        guest.send(project, ["."], "project")
        yield guest
    finally:
        guest.shut_down()
        in_use.replace(kept)


def invoke_as_user(guest, arguments, ok=True):
    return guest.run(f"cd project && python3 -m invoke --search-root ~/spotfit {arguments}", "user", ok=ok)


@pytest.fixture(scope="session")
def unbroken(workstation, tmp_path_factory):
    """The run that `invoke build push train --on local` gives a plain user, and what the command said."""
    command = f"build push train --on local --set image.registry={REGISTRY}/me"
    assert f"docker login {REGISTRY}" in invoke_as_user(workstation, command, ok=False)
    workstation.run(f"docker login -u {LOGIN[0]} --password-stdin {REGISTRY}", "user", LOGIN[1].encode())
    print(said := invoke_as_user(workstation, command))
    return workstation.receive("project/runs/stamps", Path(tmp_path_factory.mktemp("unbroken"), "run")), said
