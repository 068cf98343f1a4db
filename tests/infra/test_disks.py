import importlib
import json

import pytest

from infra.vm.disks import mount_scratch
from spotfit.remote.protocol import SSH_PROVIDER
from tests.support.vms import DISKS, Vm, disk, machine_of, os_disk

SCRATCH = "Amazon EC2 NVMe Instance Storage"
MKFS = "mkfs.ext4 -q -m 0 -E nodiscard -L spotfit"


@pytest.fixture
def changes(monkeypatch):
    """What two runs of the disk script do to a machine with these disks."""

    def run(cloud, disks, named=()):
        vm = Vm("vm", disks=disks)
        monkeypatch.setenv("PATH", vm.env["PATH"])
        machine = machine_of(cloud, vm.root, root=str(vm.root))
        for _ in range(2):
            mount_scratch(
                machine,
                importlib.import_module(f"infra.vm.{machine.config.provider_module}").Provider.scratch_model,
                list(named),
            )
        lines = (line for line in vm.calls() if not line.startswith(("lsblk", "findmnt")))
        return [line.replace(f" {vm.root}/mnt/resource_nvme", "") for line in lines]

    return run


def test_azure_stripes_its_two_scratch_disks_and_nothing_else(changes):
    assert changes("azure", DISKS["azure"]) == [
        "mdadm --create /dev/md/spotfit --run --level=0 --raid-devices=2 /dev/nvme1n1 /dev/nvme2n1",
        f"{MKFS} /dev/md/spotfit",
        "mount -o noatime /dev/md/spotfit",
    ]


@pytest.mark.parametrize(("cloud", "device"), [("gcp", "/dev/nvme0n1"), ("aws", "/dev/nvme1n1")])
def test_one_scratch_disk_is_formatted_and_a_blank_data_disk_is_not(changes, cloud, device):
    assert changes(cloud, DISKS[cloud]) == [f"{MKFS} {device}", f"mount -o noatime {device}"]


def test_what_the_deep_learning_image_has_mounted_is_reused(changes):
    volume = disk("mapper/vg.01-lv_ephemeral", None, fstype="ext4", mountpoint="/opt/dlami/nvme")
    assert changes("aws", [disk("nvme1n1", SCRATCH, fstype="LVM2_member", children=[volume])]) == [
        "mount --bind /opt/dlami/nvme"
    ]


@pytest.mark.parametrize(
    ("fields", "made"), [({"fstype": "ext4", "label": "spotfit"}, []), ({}, [f"{MKFS} /dev/md127"])]
)
def test_after_a_reboot_its_own_stripe_is_taken_up(changes, fields, made):
    member = {"fstype": "linux_raid_member", "label": "vm:spotfit", "children": [disk("md127", None, **fields)]}
    disks = [disk(f"nvme{number}n1", SCRATCH, **member) for number in (1, 2)]
    assert changes("aws", disks) == [*made, "mount -o noatime /dev/md127"]


@pytest.mark.parametrize(
    "used",
    [
        disk("nvme1n1", SCRATCH, fstype="xfs"),
        disk("nvme1n1", SCRATCH, pttype="gpt"),
        disk("nvme1n1", SCRATCH, children=[disk("nvme1n1p1", None)]),
        disk("nvme1n1", SCRATCH, fstype="linux_raid_member", label="vm:theirs", children=[disk("md0", None)]),
        disk("nvme1n1", f"{SCRATCH} Pro"),
        os_disk("nvme1n1", SCRATCH),
    ],
    ids=json.dumps,
)
def test_a_disk_that_holds_anything_is_left_alone(changes, used):
    assert changes("aws", [used]) == []


def test_an_ssh_host_formats_nothing_unless_told_to(changes):
    assert changes(SSH_PROVIDER, DISKS["aws"]) == []


def test_an_ssh_host_formats_the_named_disk(changes):
    assert changes(SSH_PROVIDER, DISKS["aws"], ["/dev/nvme2n1"])[0] == f"{MKFS} /dev/nvme2n1"


def test_an_ssh_host_refuses_a_named_disk_that_is_in_use(changes):
    with pytest.raises(OSError, match="not blank"):
        changes(SSH_PROVIDER, DISKS["aws"], ["/dev/nvme0n1"])
