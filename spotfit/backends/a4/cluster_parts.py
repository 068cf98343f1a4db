"""What exists of an A4 High cluster, by Google's own word, and how to delete it with no help from the toolkit."""

import os
import re
import time
from collections.abc import Callable
from typing import Any

from spotfit.backends.gcp.gcp_api import COMPUTE, STORAGE, Project, last_part
from spotfit.backends.gcp.project_setup import finish
from spotfit.console import log
from spotfit.errors import SpotfitError, TransientError, first_few
from spotfit.recipe.schema import Cluster
from spotfit.remote.launch_records import poll_seconds

FILESTORE = "https://file.googleapis.com/v1"
LABEL = "ghpc_deployment"
GONE_SECONDS = 1800

Resource = dict[str, Any]
"""One thing in the project, as Google's API describes it."""


class Parts:
    """Finds one cluster's resources by the toolkit's label, and deletes them."""

    def __init__(self, project: Project, cluster: Cluster) -> None:
        self.project, self.cluster = project, cluster
        self.labelled = f'labels.{LABEL} = "{cluster.name}"'
        # The toolkit's name for the Slurm cluster. Two deployments can share it.
        self.slurm_name = re.sub("[^a-z0-9]", "", cluster.name)[:10]

    def is_ours(self, resource: Resource) -> bool:
        return bool(resource.get("labels", {}).get(LABEL) == self.cluster.name)

    def machines(self) -> list[Resource]:
        return self.project.listed("instances", self.labelled)

    def groups(self) -> list[Resource]:
        """The groups in which the controller queues for flex-start machines. Only their templates have labels."""
        named = self.project.listed("instanceGroupManagers", f'name eq "{self.slurm_name}-.*"')
        return [group for group in named if self.is_ours(self._template(group).get("properties", {}))]

    def _template(self, group: Resource) -> Resource:
        path = re.sub(r".*/projects/[^/]+", "", group["instanceTemplate"])
        return self.project.compute("GET", path, allow=(404,)) or {}

    def all_filestores(self) -> list[Resource]:
        pages = self.project.pages(f"{FILESTORE}/projects/{self.project.name}/locations/-/instances")
        return [each for page in pages for each in page.get("instances", ())]

    def filestores(self) -> list[Resource]:
        return list(filter(self.is_ours, self.all_filestores()))

    def images(self) -> list[Resource]:
        url = f"{COMPUTE}/compute/v1/projects/{self.project.name}/global/images"
        return [each for page in self.project.pages(url, filter=self.labelled) for each in page.get("items", ())]

    def loose_disks(self) -> list[Resource]:
        """The controller's state disk, which has no labels, once no machine holds it."""
        named = self.project.listed("disks", f'name = "{self.slurm_name}-controller-save"')
        return [disk for disk in named if last_part(disk["zone"]) == self.cluster.zone and not disk.get("users")]

    def buckets(self) -> list[Resource]:
        pages = self.project.pages(STORAGE, project=self.project.name, prefix=self.cluster.name)
        return [each for page in pages for each in page.get("items", ()) if self.is_ours(each)]

    def delete_machines(self) -> None:
        """Deletes until Google lists no machine, and no group that could bring one."""

        def left() -> list[Resource]:
            # The controller makes its nodes again for as long as it lives.
            return sorted(self.machines() + self.groups(), key=lambda each: not each["name"].endswith("-controller"))

        def delete(each: Resource) -> str | None:
            return self.project.delete_group(each) if "targetSize" in each else self.project.delete_instance(each)

        self._delete_all(left, delete, "/home is untouched. ")

    def lift_protection(self) -> None:
        """Turns off the Filestore's deletion protection."""
        for each in self.filestores():
            if each.get("deletionProtectionEnabled"):
                mask, change = {"updateMask": "deletion_protection_enabled"}, {"deletionProtectionEnabled": False}
                operation = self.project.call("PATCH", f"{FILESTORE}/{each['name']}", params=mask, json=change)
                finish(self.project, FILESTORE, operation)

    def delete_storage(self) -> None:
        """Deletes the Filestore, the disks and the VM images. The buckets stay."""

        def delete_filestore(each: Resource) -> str | None:
            if each["state"] != "DELETING":
                self.project.call("DELETE", f"{FILESTORE}/{each['name']}", allow=(404,))
            return None

        def delete_disk(each: Resource) -> str | None:
            return self.project.stop("DisksClient", "delete", zone=self.cluster.zone, disk=each["name"])

        self._delete_all(self.filestores, delete_filestore)
        self._delete_all(self.loose_disks, delete_disk)
        self._delete_all(self.images, lambda each: self.project.stop("ImagesClient", "delete", image=each["name"]))

    def _delete_all(
        self, find: Callable[[], list[Resource]], delete: Callable[[Resource], str | None], note: str = ""
    ) -> None:
        """Repeats `delete` on what `find` lists, until that is nothing. `delete` may return why it has to wait."""
        deadline = time.monotonic() + float(os.environ.get("SPOTFIT_GONE_SECONDS", GONE_SECONDS))
        announced: set[str] = set()
        while found := find():
            names, reasons, refusals = [last_part(each["name"]) for each in found], [], []
            if new := [name for name in names if name not in announced]:
                log.info("Deleting %s, and waiting for Google to confirm it.", first_few(new))
                announced.update(new)
            for each in found:
                try:
                    reasons.append(delete(each))
                except SpotfitError as error:  # the others must still be stopped
                    refusals.append(error)
            if refusals:
                raise refusals[0]
            if time.monotonic() > deadline:
                said = "".join(f" {reason}" for reason in dict.fromkeys(reasons) if reason)
                raise TransientError(
                    f"Google still shows {first_few(names)}, which may bill.{said}\n"
                    f"{note}Run `cluster-down` again, or delete them in the console."
                )
            time.sleep(poll_seconds())
