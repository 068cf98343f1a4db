"""The scratch NVMe. Only a blank disk is written to, and only one of the cloud's scratch model or named by the user."""

from __future__ import annotations

import json
import re
from typing import Any, Iterator

from .machine import Machine

LABEL = "spotfit"
COLUMNS = "NAME,TYPE,MODEL,FSTYPE,LABEL,PTTYPE,MOUNTPOINT"


def _tree(devices: list[Any]) -> Iterator[Any]:
    """These devices of `lsblk`, each followed by its partitions and stripes."""
    for device in devices:
        yield device
        yield from _tree(device.get("children", []))


def _is_blank(device: Any) -> bool:
    return not any(device.get(field) for field in ("fstype", "pttype", "mountpoint", "children"))


def mount_scratch(machine: Machine, model: str, named: list[str]) -> bool:
    """Mounts the scratch disks, striped if there are several. Returns whether it mounted anything.

    `model` is a pattern for their whole model string. `named` are the disks that an SSH host's owner has given up.
    """
    target = str(machine.scratch)
    machine.scratch.mkdir(parents=True, exist_ok=True)
    if not model and not named:
        return False
    devices = json.loads(machine.run("lsblk", "--json", "--paths", "--output", COLUMNS))["blockdevices"]
    if target in machine.run("findmnt", "--raw", "--noheadings", "--output", "TARGET").split():
        return False
    disks = [
        disk
        for disk in devices
        if disk["type"] == "disk"
        and (disk["name"] in named or (model and re.fullmatch(model, (disk["model"] or "").strip())))
        and not any(each["mountpoint"] in ("/", "/boot", "[SWAP]") for each in _tree([disk]))
    ]
    mounted = [each["mountpoint"] for each in _tree(disks) if each["mountpoint"]]
    ours = [each["name"] for each in _tree(disks) if each["label"] == LABEL and each["fstype"] == "ext4"]
    # A stripe that a killed boot made, but did not format.
    stripes = [
        each for disk in disks if (disk["label"] or "").endswith(f":{LABEL}") for each in disk.get("children", [])
    ]
    blank = [each["name"] for each in stripes[:1] + disks if _is_blank(each)]
    if mounted and not named:  # the VM's image has mounted them itself
        machine.run("mount", "--bind", mounted[0], target)
    elif ours:
        machine.run("mount", "-o", "noatime", ours[0], target)
    elif blank:
        device = blank[0]
        if len(blank) > 1 and not stripes:
            device = f"/dev/md/{LABEL}"
            machine.run("mdadm", "--create", device, "--run", "--level=0", f"--raid-devices={len(blank)}", *blank)
        machine.run("mkfs.ext4", "-q", "-m", "0", "-E", "nodiscard", "-L", LABEL, device)
        machine.run("mount", "-o", "noatime", device, target)
    elif named:
        raise OSError(f"compute.format_disks: {', '.join(named)} is missing or not blank, so it is left alone")
    else:
        machine.log(f"There is no blank scratch NVMe, so {target} stays on the disk that holds it.")
        return False
    return True
