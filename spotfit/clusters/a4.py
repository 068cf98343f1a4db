"""`cluster-up`, `cluster-status` and `cluster-down`, for Google's A4 High machines."""

import time
from pathlib import Path
from typing import Any

from spotfit.clouds.gcp import STORAGE, Gcp
from spotfit.clouds.rest import call
from spotfit.clusters.layout import GPUS_IN_A_MACHINE
from spotfit.clusters.toolkit import BLUEPRINTS, EXAMPLES, RELEASE, Toolkit, deployment, write_deployment
from spotfit.console import confirm, counted, log
from spotfit.errors import PassingError, SpotfitError
from spotfit.recipe.schema import Recipe
from spotfit.remote.records import poll_seconds

FILESTORE, QUOTAS = "https://file.googleapis.com/v1", "https://cloudquotas.googleapis.com/v1"
FILESTORE_GIB = 10_240
LABEL = "ghpc_deployment"
# List prices in us-central1 on 2026-07-30, from github.com/Cyclenerd/google-cloud-pricing-cost-calculator.
HOURLY = {"n2-standard-80": 3.88, "n2-standard-8": 0.39}


class A4Cluster:
    def __init__(self, recipe: Recipe) -> None:
        deployment(recipe, "", "")  # refuses a wrong recipe before any login
        self.recipe, self.cluster, self.gcp = recipe, recipe.cluster, Gcp.logged_in()
        self.settings = deployment(recipe, self.gcp.account, self.gcp.state_bucket)
        self.region = self.settings["vars"]["region"]

    def _get(self, url: str, **options: Any) -> Any:
        return call("GET", url, self.gcp.token, **options)

    def _filestores(self) -> list[dict[str, Any]]:
        return self._get(f"{FILESTORE}/projects/{self.gcp.account}/locations/-/instances").get("instances", [])

    def _is_ours(self, resource: dict[str, Any]) -> bool:
        return resource.get("labels", {}).get(LABEL) == self.cluster.name

    def _limit(self, service: str, name: str) -> float:
        about = self._get(f"{QUOTAS}/projects/{self.gcp.account}/locations/global/services/{service}/quotaInfos/{name}")
        # A region's own entry comes before the default for all the others.
        entries = sorted(about.get("dimensionsInfos", ()), key=lambda entry: not entry.get("dimensions"))
        here = (entry.get("details", {}) for entry in entries if self.region in entry.get("applicableLocations", ()))
        limit = next((float(details.get("value", 0)) for details in here), 0)
        return float("inf") if limit < 0 else limit

    def check_quota(self) -> None:
        others = [each for each in self._filestores() if not self._is_ours(each) and f"/{self.region}-" in each["name"]]
        stored = sum(int(each["fileShares"][0]["capacityGb"]) for each in others if each["tier"] == "HIGH_SCALE_SSD")
        needs = {("file.googleapis.com", "HighScaleSSDStorageGibPerRegion"): stored + FILESTORE_GIB}
        vms, size = self.gcp.listed("instances", 'machineType eq ".*/a4-highgpu-8g"'), self.recipe.compute.nodes
        if not self.cluster.reservation:  # flex-start draws on the spot quota too
            used = sum(not self._is_ours(vm) and f"/{self.region}-" in vm["zone"] for vm in vms)
            name = "PREEMPTIBLE-NVIDIA-B200-GPUS-per-project-region"
            needs["compute.googleapis.com", name] = GPUS_IN_A_MACHINE * (used + size)
        limits = {quota: self._limit(*quota) for quota in needs}
        faults = [
            f"{quota[1]}: limit {limits[quota]:g}; ask for {n}" for quota, n in needs.items() if limits[quota] < n
        ]
        if named := self.cluster.reservation:
            path = named if "/" in named else f"projects/{self.gcp.account}/reservations/{named}"
            project, name = path.split("/")[1], path.split("/")[3 if path.count("/") > 2 else -1]
            url = f"https://compute.googleapis.com/compute/v1/projects/{project}/zones/{self.cluster.zone}/reservations/{name}"
            reserved = (self._get(url, allow=(404,)) or {}).get("specificReservation", {})
            free = int(reserved.get("count", 0)) - int(reserved.get("inUseCount", 0)) + sum(map(self._is_ours, vms))
            faults += [f"the reservation {name} has {free} free in {self.cluster.zone}, of {size} needed"] * (
                free < size
            )
        if faults:
            listed = "".join(f"\n  {fault}" for fault in faults)
            raise SpotfitError(
                f"The quota in {self.region} is too small:{listed}\nAsk for more at {self.gcp.quota_page}"
            )

    def up(self, yes: bool) -> None:
        self.check_quota()
        toolkit, size = Toolkit(self.recipe, self.settings), self.recipe.compute.nodes
        parts = [f"{counted(size, 'a4-highgpu-8g machine')}", f"a Filestore of {FILESTORE_GIB // 1024} TiB"]
        if self.cluster.blueprint == "slurm":
            parts.append(f"a controller and a login node, at about ${sum(HOURLY.values()):.2f} an hour together")
        log.info(
            "These bill until `cluster-down`, even while idle, and nothing ends them by itself: %s.", "; ".join(parts)
        )
        confirm(f"Make {self.cluster.name} in {self.cluster.zone}?", yes)
        self.gcp.make_state_bucket(self.region)
        toolkit.deploy()
        log.info("%s", status_text(self.status()))

    def status(self) -> dict[str, Any]:
        vms = [
            {
                "name": vm["name"],
                "what": (kind := vm["machineType"].rpartition("/")[2]),
                "state": vm["status"],
                "address": vm["networkInterfaces"][0].get("accessConfigs", [{}])[0].get("natIP"),
                "price_per_hour": HOURLY.get(kind),
            }
            for vm in self.gcp.listed("instances", f'labels.{LABEL} = "{self.cluster.name}"')
        ]
        filestores = [
            {"name": each["name"].rpartition("/")[2], "what": f"Filestore, {each['fileShares'][0]['capacityGb']} GiB"}
            for each in filter(self._is_ours, self._filestores())
        ]
        buckets = self._get(STORAGE, params={"project": self.gcp.account, "prefix": self.cluster.name}).get("items", ())
        return {
            "name": self.cluster.name,
            "blueprint": self.cluster.blueprint,
            "billing": vms + filestores,
            "buckets": [f"gs://{each['name']}" for each in filter(self._is_ours, buckets)],
        }

    def down(self, yes: bool) -> None:
        toolkit, ours = Toolkit(self.recipe, self.settings), list(filter(self._is_ours, self._filestores()))
        lost = ", turn off its Filestore's deletion protection, and delete /home with it" * bool(ours)
        confirm(f"Destroy {self.cluster.name}{lost}? Its bucket stays.", yes)
        for each in (each for each in ours if each.get("deletionProtectionEnabled")):
            url, change = f"{FILESTORE}/{each['name']}", {"deletionProtectionEnabled": False}
            operation = call(
                "PATCH", url, self.gcp.token, params={"updateMask": "deletion_protection_enabled"}, json=change
            )
            while not operation.get("done"):
                time.sleep(poll_seconds())
                operation = self._get(f"{FILESTORE}/{operation['name']}")
        toolkit.destroy()
        if (status := self.status())["billing"]:
            raise PassingError(f"{status_text(status)}\nRun `cluster-down` again, or delete them in the console.")
        log.info("Google confirms it. %s", status_text(status))


def write_dry_run(recipe: Recipe, folder: Path) -> None:
    path = write_deployment(deployment(recipe, Gcp.example_account, Gcp(Gcp.example_account).state_bucket), folder)
    blueprint = f"{EXAMPLES}/{BLUEPRINTS[recipe.cluster.blueprint]}"
    log.info(
        "Wrote %s, with an example project. In Cluster Toolkit %s: gcluster deploy -d %s %s",
        path,
        RELEASE,
        path,
        blueprint,
    )


def status_text(status: dict[str, Any]) -> str:
    billing = status["billing"]
    lines = [
        f"These parts of {status['name']} bill, even while idle:"
        if billing
        else f"No machine of {status['name']} is left."
    ]
    for each in billing:
        price = each.get("price_per_hour") and f"about ${each['price_per_hour']:.2f} an hour"
        lines.append(
            f"  {each['name']}: "
            + ", ".join(filter(None, (each["what"], each.get("state"), each.get("address"), price)))
        )
    lines += [f"{bucket} bills for what it holds." for bucket in status["buckets"]]
    addresses = {each["name"]: each["address"] for each in billing if each.get("address")}
    if status["blueprint"] == "vms" and addresses:
        lines.append(f"Train with: --on {','.join(f'ssh://USER@{address}' for address in addresses.values())}")
    for address in [address for name, address in addresses.items() if "login" in name][:1]:
        lines.append(f"Train with: --on slurm --set slurm.login=USER@{address}")
    return "\n".join(lines)
