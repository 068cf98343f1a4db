"""A cloud's whole life on real guests. Only AWS's APIs and its metadata service are stand-ins."""

import gzip
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from spotfit.runfolder.folder import RunFolder
from tests.support import data, runs
from tests.vm.conftest import BASE, REGISTRY, STEPS
from tests.vm.guest import HOST, Guest, blank_disk

pytestmark = [pytest.mark.vm, pytest.mark.timeout(4 * 3600)]
PATIENCE = 2 * 3600  # seconds; a build under emulation is slow


class Group:
    """Does what an Auto Scaling group does: it gives the launch template's user data to a new guest."""

    def __init__(self, account):
        self.account, self.guests = account, []
        subprocess.run(
            ["mke2fs", "-q", "-d", data.files("kept", {"thesis.txt": "mine"}), "data.img", "16M"], check=True
        )
        self.not_ours = {"AWSdata": Path("data.img").absolute(), "vol0blank": blank_disk("volume.img", 16 << 20)}

    def replace(self):
        if self.guests:
            self.guests[-1].cut_power()
        self.account.gateway.event = None
        self.run = self.account.run("stamps")
        self.folder = RunFolder(self.run.launch.run_location)
        assert self.run.group().wanted == 1
        gateway, store = (
            url.replace("127.0.0.1", HOST) for url in (self.account.gateway.url, os.environ["FSSPEC_S3_ENDPOINT_URL"])
        )
        endpoints = {"AWS_ENDPOINT_URL": store, "AWS_EC2_METADATA_SERVICE_ENDPOINT": f"{gateway}/169.254.169.254/"}
        options = [f"--env={name}={url}" for name, url in endpoints.items()]
        settings = {"gateway": gateway, "options": options, "boot_seconds": PATIENCE}
        guest = Guest(
            f"guest-{len(self.guests) + 1}",
            user_data=gzip.compress(self.account.user_data(self.run.launch.label).encode()),
            nvme={f"AWS{number}": blank_disk(f"scratch-{number}.img") for number in (1, 2)} | self.not_ours,
            environment={"SPOTFIT_VM_SETTINGS": json.dumps(settings)},
        )
        self.guests.append(guest)
        return guest

    def log(self):
        return runs.invoke("logs", "--run", "stamps").stdout

    def wait_for(self, condition):
        runs.wait_for(lambda: condition() or self.run.control.ending(self.run.launch), PATIENCE, pause=2)
        assert condition(), self.log()

    def saved_step(self):
        return max(
            (int(re.findall(r"step-(\d+)", name)[0]) for name in self.folder.committed("checkpoints")), default=0
        )

    def evict(self):
        """Returns the step at which the run stopped."""
        self.account.gateway.event = "Preempt"
        self.wait_for(lambda: self.run.control.vms()[-1].state == "evicted")
        status = self.folder.read_status()
        assert (status.state, "spot eviction" in status.reason) == ("interrupted", True)
        assert self.saved_step() == status.step < STEPS
        return status.step

    def wait_for_the_end(self):
        self.wait_for(lambda: self.folder.read_status().state == "finished")
        runs.wait_for(lambda: self.run.group().wanted == 0, 600, pause=2)
        self.guests[-1].cut_power()
        print(*(f"VM {vm.number}: {vm.phases}" for vm in self.run.control.vms()), sep="\n")


@pytest.fixture
def group(aws, project):
    shutil.rmtree("shards")
    shutil.copytree(project, ".", dirs_exist_ok=True)
    aws.sets.pop(0)  # the published image
    yield (started := Group(aws))
    for guest in started.guests:
        guest.cut_power()


def test_a_run_outlives_an_eviction_and_a_power_cut_and_ends_its_group(aws, group, unbroken, workstation, monkeypatch):
    from diffusers import StableDiffusion3Pipeline

    monkeypatch.setenv("HF_TOKEN", "hf_very_secret")
    untouched = [path.read_bytes() for path in group.not_ours.values()]
    with workstation.forwarded_engine() as address:
        monkeypatch.setenv("DOCKER_HOST", address)
        with aws.starting("build", "push", "train", "--yes", "--detach", seconds=PATIENCE) as train:
            first = group.replace()
    (digest,) = re.findall(r"Pushed .* \((sha256:\w+)\)", train.said)

    group.wait_for(group.saved_step)
    stopped_at = group.evict()
    assert "status: done" in first.run("cloud-init status")
    assert re.search(r"active raid0 nvme\S+ nvme\S+\n", first.run("cat /proc/mdstat"))
    assert first.run("findmnt --noheadings --output SOURCE /mnt/resource_nvme").startswith("/dev/md")
    assert first.run("docker info --format {{.DockerRootDir}}") == "/mnt/resource_nvme/docker\n"
    assert re.fullmatch(
        rf"{REGISTRY}/\S+@{digest}\n", first.run("docker images --format {{.Repository}}@{{.Digest}} --digests")
    )
    search = "grep -rl -e very_secret -e auth-token /var/lib/cloud /var/lib/spotfit /var/log /root"
    assert first.run(search, ok=False) == ""  # grep also fails when it has found one file and cannot read another

    group.replace()
    group.wait_for(lambda: group.saved_step() > stopped_at)
    assert group.folder.read_status().resumed_from == stopped_at
    group.replace()  # with no notice
    group.wait_for_the_end()
    assert stopped_at < group.folder.read_status().resumed_from < STEPS
    assert [path.read_bytes() for path in group.not_ours.values()] == untouched

    status = json.loads(runs.invoke("status", "--run", "stamps", "--json").stdout)
    assert [status[key] for key in ("state", "step", "vms", "vms_billing")] == ["finished", STEPS, 3, 0]
    assert "confirms that no VM" in runs.invoke("down", "--run", "stamps").stderr
    runs.invoke("pull", "--run", "stamps")
    runs.assert_same_run(Path("runs/stamps"), unbroken[0])
    pipeline = StableDiffusion3Pipeline.from_pretrained("runs/stamps/model")
    (picture,) = pipeline("stamp, a frog", num_inference_steps=2, height=32, width=32, output_type="np").images
    assert picture.shape == (32, 32, 3)
    assert np.isfinite(picture).all()
    assert not np.array_equal(runs.weights("runs/stamps/model"), runs.weights("model"))


def test_with_no_docker_a_vm_builds_the_image_and_its_replacement_loads_it(aws, group, unbroken):
    aws.gateway.registries[BASE.partition("/")[0]] = "http://127.0.0.1:5000"
    with aws.starting("build", "push", "train", "--yes", "--detach", seconds=PATIENCE) as train:
        first = group.replace()
    assert "the rented machine builds the image" in train.said
    group.wait_for(group.saved_step)
    stopped_at = group.evict()
    group.wait_for(lambda: any(name.endswith("kept.json") for name in aws.bucket.names("control")))
    built = first.run("docker images --quiet --no-trunc spotfit")

    second = group.replace()
    group.wait_for(lambda: group.saved_step() > stopped_at)
    assert second.run("docker images --quiet --no-trunc spotfit") == built
    group.wait_for_the_end()
    assert group.log().count("Building spotfit:") == 1
    runs.invoke("pull", "--run", "stamps")
    runs.assert_same_run(Path("runs/stamps"), unbroken[0])
