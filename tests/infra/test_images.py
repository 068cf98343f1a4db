"""A VM builds the image and keeps it, and its replacement reuses only a whole one. A folder is the bucket."""

import json
from pathlib import Path

import pytest

from infra.vm import images, ssh_provider
from spotfit.image.remote_build import RemoteBuild
from spotfit.remote.protocol import SSH_PROVIDER
from spotfit.storage.store import open_store
from tests.support import runs
from tests.support.vms import Vm, machine_of


@pytest.fixture
def boot(monkeypatch):
    """Gets the image on a new machine, and returns that machine once it has finished with it."""
    monkeypatch.setattr(images, "PART_BYTES", 16 << 10)

    def boot(name, *settings, provider="aws", **world):
        source, vm = RemoteBuild(runs.recipe(*settings), "cpu"), Vm(name, **world)
        monkeypatch.setenv("PATH", vm.env["PATH"])
        machine = machine_of(provider, vm.root, {"folder": "bucket"}, source.runnable(), pace=0)
        order = source.send(open_store(str(Path("bucket").absolute())))
        images.Images(machine, ssh_provider.Provider(machine)).load_or_build(order)
        vm.builds = [line for line in vm.calls() if line.startswith("docker build")]
        if vm.builds and provider != SSH_PROVIDER:
            runs.wait_for(lambda: "later VM" in machine.log_file.read_text(), 30)
        vm.image = (vm.root / "image").read_bytes()
        return vm

    return boot


def test_a_replacement_loads_the_build_and_other_code_does_not(boot):
    first, second = boot("first"), boot("second")
    assert (len(first.builds), second.builds, second.image) == (1, [], first.image)
    (kept,) = Path("bucket").rglob("kept.json")
    assert len(json.loads(kept.read_text())["parts"]) > images.STREAMS
    assert "--build-arg=COMPILER=g++" in boot("third", "train.compile=true").builds[0]


@pytest.mark.parametrize("name", ["0003", "kept.json"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-1])])
def test_a_damaged_build_is_made_again_and_mended(boot, name, damage):
    first = boot("first")
    damage(next(Path("bucket").rglob(name)))
    second = boot("second")
    assert (len(second.builds), second.image) == (1, first.image)
    assert not boot("third").builds


def test_a_save_that_fails_keeps_nothing_and_does_not_stop_the_run(boot):
    boot("first", faults={"docker save": "no space left on device"})
    assert not list(Path("bucket").rglob("kept.json"))


def test_an_ssh_host_keeps_its_build_in_its_engine(boot):
    assert "docker save" not in " ".join(boot("host", provider=SSH_PROVIDER).calls())


def test_a_build_is_tried_only_twice_and_its_words_reach_the_log(boot):
    with pytest.raises(OSError, match="build failed"):
        boot("first", faults={"docker build": "No matching distribution found"})
    assert Path("first/log").read_text().count("No matching distribution") == 2
