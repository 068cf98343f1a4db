"""A real engine, in a guest."""

import re
import shutil
from pathlib import Path

import pytest

from tests.support import runs
from tests.vm.conftest import REGISTRY, STEPS

pytestmark = [pytest.mark.vm, pytest.mark.timeout(3 * 3600)]


def test_a_plain_user_builds_pushes_and_trains(workstation, unbroken):
    run, said = unbroken
    (digest,) = re.findall(r"Pushed .* \((sha256:\w+)\)", said)
    assert f"Running {REGISTRY}/me/spotfit@{digest}" in said
    assert runs.status(run).items() >= {"state": "finished", "step": STEPS}.items()
    assert not workstation.run("find /home/user ! -user user")
    assert not workstation.run("docker ps --all --quiet")


def test_with_no_docker_here_an_ssh_host_builds_the_image(workstation, unbroken, project, monkeypatch):
    shutil.copytree(project, ".", dirs_exist_ok=True)
    monkeypatch.setenv("SPOTFIT_SSH_CONFIG", str(workstation.ssh_config))
    # Only the last layers go, so the host's build takes the rest from its cache.
    workstation.run("docker image rm --no-prune $(docker images --format {{.Repository}}:{{.Tag}} | grep spotfit:)")
    said = runs.invoke("build", "push", "train", "--on", "ssh://root@guest/srv/spotfit").stderr
    assert "the rented machine builds the image" in said
    assert "Building spotfit:cpu-" in runs.invoke("logs").stdout
    runs.invoke("pull")
    runs.assert_same_run(Path("runs/stamps"), unbroken[0])
