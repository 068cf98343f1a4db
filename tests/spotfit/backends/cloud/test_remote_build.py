"""No Docker on the user's machine: the real command, boot script, supervisor and object store."""

import pytest

from spotfit.image.remote_build import BUILDS
from tests.support import runs
from tests.support.vms import UNTIL_NOTICE

pytestmark = pytest.mark.servers


def docker_calls(vm):
    return {line.split()[1] for line in vm.calls() if line.startswith("docker ")}


@pytest.mark.parametrize("cloud", ["azure", "gcp"])  # `make test-vm` does the same on AWS, with a real engine
def test_the_first_vm_builds_and_its_replacement_loads(request, cloud):
    account = request.getfixturevalue(cloud)
    account.sets.pop(0)  # the published image
    with account.starting("build", "push", "train", "--yes", "--detach") as train:
        first = account.boot(container=UNTIL_NOTICE)
    assert "builds the image while it bills" in train.said
    runs.wait_for(lambda: "kept in the bucket" in first.log(), 60)
    assert docker_calls(first) & {"build", "load", "login", "pull"} == {"build"}

    second = account.boot(container="exit 0")
    assert second.process.wait(60) == 0
    assert docker_calls(second) & {"build", "load", "login", "pull", "run"} == {"load", "run"}
    assert account.bucket.names(BUILDS)
    runs.invoke("down", "--all", input="y\n")
    assert not account.bucket.names(BUILDS)


def test_a_base_that_the_vm_could_not_pull_is_refused_before_any_rent(gcp):
    said = gcp.invoke("train", "--yes", sets=["image.name=null", "image.base=ghcr.io/me/private"], ok=False).stderr
    assert "image.base: ghcr.io/me/private does not exist, or is not public" in said
    assert not gcp.gateway.tofu_runs
