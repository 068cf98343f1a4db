"""Google Cloud, where a launch is a regional managed instance group."""

import base64
import re
from typing import Any, Self

from spotfit.backends.backend_records import Failure, Lack, Quota
from spotfit.backends.cloud.provider import Provider, Rental
from spotfit.backends.gcp import project_setup
from spotfit.backends.gcp.gcp_api import STORAGE, Project, last_part, public_address
from spotfit.backends.machine_kinds import Machine
from spotfit.console import log
from spotfit.errors import SpotfitError, TransientError
from spotfit.remote.launch_records import Group, Launch
from spotfit.storage.rest import Refused

# An instance for which there is no stock is listed too, as STAGING or STOPPING, before it vanishes.
_BILLING_STATES = ("RUNNING", "PENDING_STOP")
_FAILURES = {
    Failure.QUOTA: r"QUOTA_EXCEEDED|Quota '\w+' exceeded",
    Failure.CAPACITY: r"RESOURCE_POOL_EXHAUSTED|STOCKOUT|does not have enough resources|is currently unavailable",
    Failure.LASTING: r"CONDITION_NOT_MET|constraints/|PERMISSIONS_ERROR|ACCESS_DENIED|RESOURCE_NOT_FOUND"
    r"|INVALID_FIELD_VALUE|Required '[\w.]+' permission|images/\S+ was not found",
}
# The errors of an account, a role or an API that has not yet spread through Google.
_LATE = r"Service account \S+ does not exist|does not exist in the resource's hierarchy|before or it is disabled"


class Gcp(Provider):
    """One Google Cloud project."""

    name = "gcp"
    scheme = "gs"
    example_account = "example-project"
    regions = ("us-central1", "us-east1", "us-west1")
    region_pattern = r"[a-z]+-[a-z]+\d+"
    ssh_rule = "google_compute_firewall.ssh"
    reaches_ungranted_buckets = True
    quota_page = "https://console.cloud.google.com/iam-admin/quotas"
    # A deleted role's name cannot be used again from its 7th day to its 37th. The role is free, and nobody holds it.
    kept_resources = ("google_storage_bucket.results", "google_project_iam_custom_role.resize")

    def __init__(self, account: str, project: Project | None = None) -> None:
        """Without `project`, which carries the login, it can only make names."""
        super().__init__(account)
        self.project = project or Project.without_login(account)

    @classmethod
    def logged_in(cls) -> Self:
        project = Project.logged_in()
        return cls(project.name, project)

    def needs(self, machine: Machine, spot: bool) -> list[str]:
        metric, apis = f"NVIDIA_{machine.quota}_GPUS", ", ".join(project_setup.RUN_APIS)
        regional = f"PREEMPTIBLE_{metric} (or, where that is 0, {metric})" if spot else metric
        return [
            "A project with a paid billing account: the free trial rents no GPUs.",
            "A login, by `gcloud auth application-default login`, that is Owner of it.",
            f"A quota of {machine.gpus} for {regional} in the region.",
            f"A quota of {machine.gpus} for GPUS_ALL_REGIONS, which is often 0 in a new project.",
            f"These APIs, which Spotfit turns on: {apis}.",
        ]

    def missing(self) -> list[Lack]:
        return project_setup.missing(self.project)

    def prepare(self) -> None:
        project_setup.enable_apis(self.project, project_setup.RUN_APIS)

    def classify(self, error: str) -> Failure | None:
        return next((failure for failure, pattern in _FAILURES.items() if re.search(pattern, error)), None)

    def is_late(self, error: str) -> bool:
        return bool(re.search(_LATE, " ".join(error.split())))

    def has_state_bucket(self) -> bool:
        return self.project.call("GET", f"{STORAGE}/{self.state_bucket}", allow=(404,)) is not None

    def make_state_bucket(self, region: str) -> None:
        if self.has_state_bucket():
            return
        private = {"uniformBucketLevelAccess": {"enabled": True}, "publicAccessPrevention": "enforced"}
        bucket = {"name": self.state_bucket, "location": region, "labels": {"spotfit": "state"}}
        settings = bucket | {"versioning": {"enabled": True}, "iamConfiguration": private}
        self.project.call("POST", f"{STORAGE}?project={self.account}", json=settings)

    def state_backend(self, key: str, home: str) -> dict[str, Any]:
        return {"gcs": {"bucket": self.state_bucket, "prefix": key}}

    def grant_for(self, location: str) -> str | None:
        bucket = location.split("/")[2]
        url = f"{STORAGE}/{bucket}/iam/testPermissions?permissions=storage.buckets.setIamPolicy"
        return bucket if (self.project.call("GET", url, allow=(403, 404)) or {}).get("permissions") else None

    def example_outputs(self, region: str) -> dict[str, Any]:
        return {"identity": f"spotfit-vm@{self.account}.iam.gserviceaccount.com", "network": "spotfit"}

    def base_variables(self, regions: list[str]) -> dict[str, Any]:
        return {}  # its networks span all regions

    def run_variables(self, rental: Rental, base: dict[str, Any]) -> dict[str, Any]:
        machine = rental.machine
        own = {"zones": rental.zones, "accelerator": _accelerator(machine), "local_ssds": machine.local_ssds}
        return {"identity": base["identity"], "network": base["network"], **own}

    def vm_settings(self, launch: Launch, home: str, base: dict[str, Any]) -> dict[str, str]:
        project = f"projects/{self.account}"
        return {
            "bucket": self.bucket,
            "group": project + _group_path(launch.label, launch.region),
            "secret": f"{project}/secrets/{launch.secret_name}",
        }

    def container_env(self, home: str, base: dict[str, Any]) -> dict[str, str]:
        return {"GCE_METADATA_DETECT_RETRIES": "6", "GCE_METADATA_TIMEOUT": "10"}

    def quotas(self, machine: Machine, region: str, spot: bool) -> list[Quota]:
        listed = {
            quota["metric"]: quota
            for path in ("", f"/regions/{region}")
            for quota in self.project.compute("GET", path)["quotas"]
        }
        metric = f"NVIDIA_{machine.quota}_GPUS"
        if spot and listed.get(f"PREEMPTIBLE_{metric}", {}).get("limit"):  # at 0, spot VMs take standard quota
            metric = f"PREEMPTIBLE_{metric}"
        found = (listed[name] for name in (metric, "GPUS_ALL_REGIONS") if name in listed)
        limited = (quota for quota in found if quota["limit"] >= 0)
        return [Quota(quota["metric"], quota["limit"], quota["usage"], machine.gpus) for quota in limited]

    def zones(self, machine: Machine, region: str, spot: bool) -> list[str]:
        gpu = _accelerator(machine)
        offered = self.project.listed("acceleratorTypes" if gpu else "machineTypes", f'name = "{gpu or machine.name}"')
        zones = (last_part(item["zone"]) for item in offered)
        return sorted(zone for zone in zones if zone.rpartition("-")[0] == region)

    def registry(self, home: str) -> str:
        return f"{home}-docker.pkg.dev/{self.account.replace(':', '/')}/spotfit"

    def registry_login(self, home: str) -> tuple[str, str]:
        return "oauth2accesstoken", self.project.token()

    def put_secret(self, name: str, home: str, value: str) -> None:
        secrets = f"https://secretmanager.googleapis.com/v1/projects/{self.account}/secrets"
        settings = {"replication": {"automatic": {}}, "labels": {"spotfit": "run"}}
        self.project.call("POST", f"{secrets}?secretId={name}", allow=(409,), json=settings)
        payload = {"payload": {"data": base64.b64encode(value.encode()).decode()}}
        self.project.call("POST", f"{secrets}/{name}:addVersion", json=payload)

    def delete_secret(self, name: str, home: str) -> None:
        url = f"https://secretmanager.googleapis.com/v1/projects/{self.account}/secrets/{name}"
        self.project.call("DELETE", url, allow=(404,))

    def _instances(self, label: str) -> list[dict[str, Any]]:
        return self.project.listed("instances", f'labels.spotfit-launch = "{label}"')

    def group(self, label: str, region: str) -> Group | None:
        found = self.project.compute("GET", _group_path(label, region), allow=(404,))
        instances = self._instances(label)
        vms = [public_address(vm) for vm in instances if vm["status"] in _BILLING_STATES]
        if found is None:
            return Group(0, vms) if instances else None
        state = Group(found["targetSize"], vms)
        if state.wanted and not vms:  # an apply succeeds with no VM, and only the group says why
            errors = self.project.compute("GET", f"{_group_path(label, region)}/listErrors").get("items", ())
            if latest := max(errors, key=lambda each: each["timestamp"], default=None):
                state.error = f"{latest['error']['code']}: {latest['error']['message']}"
        return state

    def start(self, label: str, region: str) -> None:
        self._allow_other_zones(label, region)
        self._change("POST", f"{_group_path(label, region)}/resize", region, params={"size": 1})

    def _allow_other_zones(self, label: str, region: str) -> None:
        """Lets the group replace a VM in another zone. The oldest OpenTofu provider that is allowed cannot set it."""
        policy = {"forceUpdateOnRepair": "YES", "onRepair": {"allowChangingZone": "YES"}}
        try:
            self._change("PATCH", _group_path(label, region), region, json={"instanceLifecyclePolicy": policy})
        except SpotfitError as error:
            log.warning("An evicted VM will be replaced in its own zone only. %s", str(error).splitlines()[0])

    def _change(self, method: str, path: str, region: str, **options: Any) -> None:
        """Makes a change and waits for it. Compute Engine accepts any at once, and only its operation can fail."""
        operation = self.project.compute(method, path, **options)
        while operation["status"] != "DONE":
            operation = self.project.compute("POST", f"/regions/{region}/operations/{operation['name']}/wait")
        if errors := operation.get("error", {}).get("errors"):
            said = "; ".join(f"{each['code']}: {each['message']}" for each in errors)
            raise SpotfitError(f"Google could not change the group: {said}\nMend that, then run this again.")

    def boot_log(self, label: str, region: str) -> str:
        for vm in self._instances(label):
            try:
                path = f"/zones/{last_part(vm['zone'])}/instances/{vm['name']}/serialPort"
                return str(self.project.compute("GET", path).get("contents", ""))
            except Refused:  # only a running instance has a console
                continue
        return ""

    def delete_group(self, label: str, region: str) -> None:
        found = self.project.compute("GET", _group_path(label, region), allow=(404,))
        if found is None:  # what is left has been abandoned by its group
            reasons = [self.project.delete_instance(vm) for vm in self._instances(label)]
            reason = next(filter(None, reasons), None)
        else:
            reason = self.project.delete_group(found)
        if reason:
            raise TransientError(f"Google puts off deleting {label}: {reason}\nRun `down` again.")

    def labels(self, regions: list[str]) -> dict[str, str]:
        groups = self.project.listed("instanceGroupManagers", 'name eq "spotfit-.*"')
        # A group takes no labels, so its description holds them.
        return {
            each["name"]: last_part(each["region"]) for each in groups if '"spotfit"' in each.get("description", "")
        }


def _group_path(label: str, region: str) -> str:
    return f"/regions/{region}/instanceGroupManagers/{label}"


def _accelerator(machine: Machine) -> str | None:
    """The GPU to attach, for a size that does not come with one."""
    return f"nvidia-tesla-{machine.gpu.lower()}" if machine.name.startswith("n1-") else None
