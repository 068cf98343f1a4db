"""Whether the project's quota, or the reservation, has room for an A4 High cluster."""

from spotfit.backends.a4.cluster_parts import Parts, Resource
from spotfit.backends.gcp.gcp_api import COMPUTE, Project
from spotfit.backends.gcp.gcp_provider import Gcp
from spotfit.backends.slurm.a4_layout import FILESTORE_GIB, GPUS_IN_A_MACHINE, MACHINE
from spotfit.errors import SpotfitError

QUOTAS = "https://cloudquotas.googleapis.com/v1"
FILESTORE_QUOTA = "HighScaleSSDStorageGibPerRegion"
GPU_QUOTA = "PREEMPTIBLE-NVIDIA-B200-GPUS-per-project-region"  # flex-start draws on it too


def check_quota(parts: Parts, region: str, size: int) -> None:
    """Refuses a cluster of `size` machines that would not fit beside what else the project has in the region."""
    project, reservation = parts.project, parts.cluster.reservation
    others = [each for each in parts.all_filestores() if not parts.is_ours(each) and f"/{region}-" in each["name"]]
    stored = sum(int(each["fileShares"][0]["capacityGb"]) for each in others if each["tier"] == "HIGH_SCALE_SSD")
    needs = {("file", FILESTORE_QUOTA): stored + FILESTORE_GIB}
    vms = project.listed("instances", f'machineType eq ".*/{MACHINE}"')
    if not reservation:
        used = sum(not parts.is_ours(vm) and f"/{region}-" in vm["zone"] for vm in vms)
        needs["compute", GPU_QUOTA] = GPUS_IN_A_MACHINE * (used + size)
    faults = []
    for (api, name), needed in needs.items():
        limit = _limit(project, api, name, region)
        if limit < needed:
            faults.append(f"{name}: limit {limit:g}; ask for {needed}")
    if reservation and (free := _free_in(reservation, parts, vms)) < size:
        faults.append(f"the reservation {reservation} has {free} free in {parts.cluster.zone}, of {size} needed")
    if faults:
        listed = "".join(f"\n  {fault}" for fault in faults)
        raise SpotfitError(f"The quota in {region} is too small:{listed}\nAsk for more at {Gcp.quota_page}")


def _limit(project: Project, api: str, name: str, region: str) -> float:
    """The quota's limit in the region."""
    service = f"{QUOTAS}/projects/{project.name}/locations/global/services/{api}.googleapis.com"
    about = project.call("GET", f"{service}/quotaInfos/{name}")
    # A region's own entry comes before the default for all the others.
    entries = sorted(about.get("dimensionsInfos", ()), key=lambda entry: not entry.get("dimensions"))
    here = (entry.get("details", {}) for entry in entries if region in entry.get("applicableLocations", ()))
    limit = next((float(details.get("value", 0)) for details in here), 0)
    return float("inf") if limit < 0 else limit


def _free_in(reservation: str, parts: Parts, vms: list[Resource]) -> int:
    """The reservation's free machines, and those that this cluster already takes from it."""
    path = reservation if "/" in reservation else f"projects/{parts.project.name}/reservations/{reservation}"
    words = path.split("/")  # projects/OWNER/reservations/NAME, which may go on to name a block
    owner, name = words[1], words[3] if len(words) > 3 else words[-1]
    url = f"{COMPUTE}/compute/v1/projects/{owner}/zones/{parts.cluster.zone}/reservations/{name}"
    reserved = (parts.project.call("GET", url, allow=(404,)) or {}).get("specificReservation", {})
    return int(reserved.get("count", 0)) - int(reserved.get("inUseCount", 0)) + sum(map(parts.is_ours, vms))
