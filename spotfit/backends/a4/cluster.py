"""`cluster-up`, `cluster-status` and `cluster-down`, for Google's A4 High machines."""

from pathlib import Path
from typing import Any

from spotfit.backends.a4 import cluster_costs, cluster_quota, oslogin
from spotfit.backends.a4.cluster_parts import LABEL, Parts, Resource
from spotfit.backends.a4.toolkit import (
    BLUEPRINTS,
    EXAMPLES,
    RELEASE,
    Toolkit,
    check_gcloud,
    check_programs,
    deployment,
    write_deployment,
)
from spotfit.backends.cloud import ssh_access
from spotfit.backends.gcp.gcp_api import STORAGE, last_part, public_address
from spotfit.backends.gcp.gcp_provider import Gcp
from spotfit.backends.gcp.project_setup import enable_apis
from spotfit.backends.slurm.a4_layout import FILESTORE_GIB, GPUS_IN_A_MACHINE
from spotfit.console import confirm, log
from spotfit.errors import SpotfitError, TransientError
from spotfit.recipe.schema import Recipe

APIS = ("cloudquotas", "cloudresourcemanager", "compute", "file", "iam", "logging", "oslogin", "storage")
# The toolkit's own label, which tells the bucket of runs from those of its scripts.
_BUCKET_OF_RUNS = {"ghpc_module": "cloud-storage-bucket"}


class A4Cluster:
    """The cluster that a recipe's `cluster` section describes, in the project of the GCP login."""

    def __init__(self, recipe: Recipe) -> None:
        deployment(recipe, "", "")  # refuses a wrong recipe before any login
        self.recipe, self.cluster, self.gcp = recipe, recipe.cluster, Gcp.logged_in()
        self.project, self.parts = self.gcp.project, Parts(self.gcp.project, recipe.cluster)
        self.settings = deployment(recipe, self.gcp.account, self.gcp.state_bucket)
        self.region = self.settings["vars"]["region"]

    def check_quota(self) -> None:
        cluster_quota.check_quota(self.parts, self.region, self.recipe.compute.nodes)

    def up(self, yes: bool) -> None:
        """Checks, asks unless `yes` is set, and deploys. It is safe to repeat."""
        check_programs()
        check_gcloud()
        enable_apis(self.project, APIS)
        self.check_quota()
        kept = self._kept_bucket()
        bucket = kept["name"] if kept else self._new_bucket_name()
        toolkit = Toolkit(self.cluster, self.settings, bucket, ssh_access.own_ranges(self.recipe.compute.ssh_from))
        if kept and kept["location"].lower() != self.region:
            log.warning("Its runs are in gs://%s, in %s. Traffic between regions bills.", bucket, kept["location"])
        log.info("%s", cluster_costs.quote(self.recipe))
        confirm(f"Make {self.cluster.name} in {self.cluster.zone}, and add your SSH key to OS Login?", yes)
        oslogin.add_key(self.project, ssh_access.public_key())
        self.gcp.make_state_bucket(self.region)
        if self.cluster.blueprint == "slurm" and not kept:
            self._make_bucket(bucket)
        toolkit.deploy(has_image=any(image["status"] == "READY" for image in self.parts.images()))
        log.info("%s", status_text(self.status()))
        key = ssh_access.private_key()
        log.info("Log in once with `ssh`, to check the host key. If it does not offer your key, run `ssh-add %s`.", key)

    def _kept_bucket(self) -> Resource | None:
        """The bucket that this cluster's runs were last kept in."""
        found = [each for each in self.parts.buckets() if each["labels"].items() >= _BUCKET_OF_RUNS.items()]
        return max(found, key=lambda each: each["timeCreated"], default=None)

    def _new_bucket_name(self) -> str:
        return f"{self.cluster.name}-{self.gcp.bucket.removeprefix('spotfit')}"

    def _make_bucket(self, name: str) -> None:
        settings = {
            "name": name,
            "location": self.region,
            "labels": {LABEL: self.cluster.name, **_BUCKET_OF_RUNS},
            "hierarchicalNamespace": {"enabled": True},
            "iamConfiguration": {"uniformBucketLevelAccess": {"enabled": True}, "publicAccessPrevention": "enforced"},
            "softDeletePolicy": {"retentionDurationSeconds": "0"},  # or each pruned checkpoint bills for a week more
        }
        self.project.call("POST", STORAGE, params={"project": self.project.name}, json=settings)

    def status(self) -> dict[str, Any]:
        """What exists and bills, as `cluster-status --json` prints it."""
        billing: list[dict[str, Any]] = [
            {
                "name": vm["name"],
                "what": last_part(vm["machineType"]),
                "state": vm["status"],
                "address": public_address(vm) or None,
                "price_per_hour": cluster_costs.machine_price(self.recipe, last_part(vm["machineType"])),
            }
            for vm in self.parts.machines()
        ]
        user = oslogin.user_name(self.project) if billing else None
        billing += [{"name": each["name"], "what": "a flex-start group"} for each in self.parts.groups()]
        for each in self.parts.filestores():
            gib = int(each["fileShares"][0]["capacityGb"])
            price = cluster_costs.filestore_price(gib)
            billing.append({"name": last_part(each["name"]), "what": f"Filestore, {gib} GiB", "price_per_hour": price})
        billing += [{"name": each["name"], "what": f"a disk, {each['sizeGb']} GB"} for each in self.parts.loose_disks()]
        billing += [{"name": each["name"], "what": "a VM image"} for each in self.parts.images()]
        return {
            "name": self.cluster.name,
            "blueprint": self.cluster.blueprint,
            "billing": billing,
            "buckets": [f"gs://{each['name']}" for each in self.parts.buckets()],
            "user": user,
        }

    def down(self, yes: bool) -> None:
        """Deletes all but the buckets. The machines go first, even if the toolkit fails, and /home only after them."""
        confirm(
            f"Destroy {self.cluster.name}, turn off its Filestore's deletion protection, and delete /home with it? "
            "Buckets stay.",
            yes,
        )
        toolkit, fault = None, None
        try:
            toolkit = Toolkit(self.cluster, self.settings, (self._kept_bucket() or {}).get("name", "none"), [])
            toolkit.destroy_machines(self.project.token())
        except (SpotfitError, OSError) as error:
            fault = str(error).partition("\n")[0]
            log.warning("%s Going on through Google's API.", fault)
        self.parts.delete_machines()
        self.parts.lift_protection()
        if toolkit and toolkit.is_created:
            try:
                toolkit.destroy_the_rest(self.project.token())
                fault = None
            except SpotfitError as error:
                fault = str(error).partition("\n")[0]
        self.parts.delete_storage()
        status = self.status()
        if status["billing"]:
            raise TransientError(f"{status_text(status)}\nRun `cluster-down` again, or delete them in the console.")
        log.info("Google confirms it. %s", status_text(status))
        if fault:
            raise TransientError(
                f"Cluster Toolkit could not finish, so networks and templates may be left: {fault}\n"
                "Mend that and run `cluster-down` again, or delete them in the console."
            )


def needs(recipe: Recipe) -> list[str]:
    """What the project and this machine must have, a sentence each."""
    cluster, size = recipe.cluster, recipe.compute.nodes
    if cluster.reservation:
        capacity = f"{size} free in the reservation {cluster.reservation}, in {cluster.zone}."
    else:
        capacity = f"A quota of {GPUS_IN_A_MACHINE * size} for {cluster_quota.GPU_QUOTA}."
    return [
        "A project with a paid billing account, and a login that is Owner of it.",
        capacity,
        f"A quota of {FILESTORE_GIB} for Filestore's {cluster_quota.FILESTORE_QUOTA}.",
        f"These APIs, which Spotfit turns on: {', '.join(APIS)}.",
        "On this machine: terraform 1.12.2 or newer, packer, and gcloud with `gcloud auth login`.",
    ]


def write_dry_run(recipe: Recipe, folder: Path) -> None:
    """Writes the toolkit's deployment file, and logs the price and the needs. It takes no login."""
    path = write_deployment(deployment(recipe, Gcp.example_account, Gcp(Gcp.example_account).state_bucket), folder)
    log.info("%s", cluster_costs.quote(recipe))
    log.info("The account must have:%s", "".join(f"\n  {line}" for line in needs(recipe)))
    log.info(
        "Wrote %s, with an example project. It fills in %s of Cluster Toolkit %s, which `cluster-up` changes as "
        "docs/clusters.md lists.",
        path,
        f"{EXAMPLES}/{BLUEPRINTS[recipe.cluster.blueprint]}",
        RELEASE,
    )


def status_text(status: dict[str, Any]) -> str:
    """The result of `A4Cluster.status`, as `cluster-status` prints it."""
    billing, user = status["billing"], status.get("user") or "USER"
    if billing:
        lines = [f"These parts of {status['name']} bill, even while idle:"]
    else:
        lines = [f"No machine of {status['name']} is left."]
    for each in billing:
        price = f"about ${each['price_per_hour']:.2f} an hour" if each.get("price_per_hour") else None
        facts = (each["what"], each.get("state"), each.get("address"), price)
        lines.append(f"  {each['name']}: {', '.join(filter(None, facts))}")
    lines += [f"{bucket} bills for what it holds." for bucket in status["buckets"]]
    addresses = {each["name"]: each["address"] for each in billing if each.get("address")}
    if status["blueprint"] == "vms" and addresses:
        lines.append(f"Train with: --on {','.join(f'ssh://{user}@{address}' for address in addresses.values())}")
    if login_nodes := [address for name, address in addresses.items() if "login" in name]:
        lines.append(f"Train with: --on slurm --set slurm.login={user}@{login_nodes[0]}")
    return "\n".join(lines)
