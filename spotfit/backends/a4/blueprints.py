"""The toolkit's A4 High blueprints, with the few changes that no deployment variable reaches."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from spotfit.recipe.schema import Cluster

BUCKET_MODULE = "gcs_bucket"
# Driver 580 is the first on which the `cuda` flavour runs, and the `cu126` flavour has no kernels for a B200.
VM_IMAGE = {"project": "ubuntu-os-accelerator-images", "family": "ubuntu-accelerator-2204-amd64-with-nvidia-580"}
_DRIVER_PACKAGE = re.compile(r"^ *- (nvidia-open|nvidia-utils|libnvidia-nscq)-\d+\n", re.MULTILINE)


def adapted(text: str, cluster: Cluster, bucket: str, ssh_from: list[str]) -> str:
    """The blueprint's text with those changes. Raises KeyError if it lacks a module that is to be changed."""
    if cluster.blueprint == "slurm":
        blueprint = yaml.safe_load(text.replace(f"$({BUCKET_MODULE}.gcs_bucket_name)", bucket))
        modules = dict(_modules(blueprint))
        _mount_only(modules[BUCKET_MODULE], bucket)
        network = modules["a4high-slurm-net-0"]
    else:
        blueprint = yaml.safe_load(_DRIVER_PACKAGE.sub("", text))
        modules = dict(_modules(blueprint))
        blueprint["vars"]["instance_image"] = VM_IMAGE
        if cluster.spot:  # Compute Engine refuses to restart a spot VM
            modules["a4high-vms"]["settings"]["automatic_restart"] = False
        network = modules["a4high-net-0"]
    network["settings"]["allowed_ssh_ip_ranges"] = ssh_from
    return yaml.safe_dump(blueprint, sort_keys=False, width=float("inf"))


def _modules(blueprint: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    return ((module["id"], module) for group in blueprint["deployment_groups"] for module in group["modules"])


def _mount_only(module: dict[str, Any], bucket: str) -> None:
    """Makes the bucket's module mount this bucket, in place of making one.

    The blueprint would name one at random for each deployment, and no run would resume in the next.
    """
    mount = {name: module["settings"][name] for name in ("local_mount", "mount_options")}
    module["source"] = "modules/file-system/pre-existing-network-storage"
    module["settings"] = {"remote_mount": bucket, "fs_type": "gcsfuse", **mount}
