"""What a Google Cloud project must have before Spotfit can rent in it: billing, APIs and the login's rights."""

import time
from collections.abc import Sequence
from typing import Any

from spotfit.backends.backend_records import Lack
from spotfit.backends.gcp.gcp_api import Project, is_api_off
from spotfit.console import log
from spotfit.errors import SpotfitError
from spotfit.remote.launch_records import poll_seconds
from spotfit.storage.rest import Refused

SERVICE_USAGE = "https://serviceusage.googleapis.com/v1"
RUN_APIS = ("artifactregistry", "cloudresourcemanager", "cloudscheduler", "compute", "iam", "secretmanager")
# For a login that is not Owner: each role, by the rights of it that Spotfit uses first.
ROLES = {
    "roles/artifactregistry.admin": (
        "artifactregistry.repositories.create",
        "artifactregistry.repositories.setIamPolicy",
    ),
    "roles/cloudscheduler.admin": ("cloudscheduler.jobs.create",),
    "roles/compute.admin": (
        "compute.firewalls.create",
        "compute.instanceGroupManagers.create",
        "compute.instanceGroupManagers.delete",
        "compute.instanceTemplates.create",
        "compute.networks.create",
    ),
    "roles/iam.roleAdmin": ("iam.roles.create",),
    "roles/iam.serviceAccountAdmin": ("iam.serviceAccounts.create",),
    "roles/iam.serviceAccountUser": ("iam.serviceAccounts.actAs",),
    "roles/resourcemanager.projectIamAdmin": ("resourcemanager.projects.setIamPolicy",),
    "roles/secretmanager.admin": ("secretmanager.secrets.create",),
    "roles/serviceusage.serviceUsageAdmin": ("serviceusage.services.enable", "serviceusage.services.use"),
    "roles/storage.admin": ("storage.buckets.create",),
}


def apis_that_are_off(project: Project, apis: Sequence[str]) -> list[str]:
    parent = f"projects/{project.name}"
    names = [f"{parent}/services/{api}.googleapis.com" for api in apis]
    services = project.call("GET", f"{SERVICE_USAGE}/{parent}/services:batchGet", params={"names": names})["services"]
    return [each["config"]["name"] for each in services if each["state"] != "ENABLED"]


def enable_apis(project: Project, apis: Sequence[str]) -> None:
    """Turns on those of the APIs that are off, and waits for that."""
    try:
        off = apis_that_are_off(project, apis)
    except Refused:
        return  # a login may use APIs that it may not list, and one that is off names itself when it is called
    if not off:
        return
    log.info("Turning on %s in %s, which costs nothing.", ", ".join(off), project.name)
    url = f"{SERVICE_USAGE}/projects/{project.name}/services:batchEnable"
    finish(project, SERVICE_USAGE, project.call("POST", url, json={"serviceIds": off}))


def finish(project: Project, api: str, operation: dict[str, Any]) -> None:
    """Waits for a long-running operation of one of Google's APIs."""
    while not operation.get("done"):
        time.sleep(poll_seconds())
        operation = project.call("GET", f"{api}/{operation['name']}")
    if error := operation.get("error"):
        raise SpotfitError(f"Google reports: {error['message']}\nMend that, then run this again.")


def missing(project: Project) -> list[Lack]:
    """All that the project lacks. A check that is refused hides no other."""
    lacks = []
    for name, check in (("billing", _billing), ("APIs", _apis), ("rights", _rights)):
        try:
            lacks += check(project)
        except Refused as refusal:
            cause = "the API that tells is off" if is_api_off(refusal) else str(refusal).splitlines()[0]
            message = f"The {name} of {project.name} could not be checked: {cause}\nSee them in the console."
            lacks.append(Lack(name, message, is_binding=False))
    return lacks


def _billing(project: Project) -> list[Lack]:
    about = project.call("GET", f"https://cloudbilling.googleapis.com/v1/projects/{project.name}/billingInfo")
    if about.get("billingEnabled"):
        return []
    page = f"https://console.cloud.google.com/billing/linkedaccount?project={project.name}"
    return [Lack("billing", f"{project.name} has no open billing account.\nLink one at {page}")]


def _apis(project: Project) -> list[Lack]:
    if not (off := apis_that_are_off(project, RUN_APIS)):
        return []
    fix = f"`train` turns them on, or run: gcloud services enable {' '.join(off)}"
    return [Lack("APIs", f"These are off: {', '.join(off)}.\n{fix}", is_binding=False)]


def _rights(project: Project) -> list[Lack]:
    url = f"https://cloudresourcemanager.googleapis.com/v1/projects/{project.name}:testIamPermissions"
    asked = [right for rights in ROLES.values() for right in rights]
    held = set(project.call("POST", url, json={"permissions": asked}).get("permissions", ()))
    if not (roles := [role for role, rights in ROLES.items() if not held.issuperset(rights)]):
        return []
    lacking = ", ".join(right for right in asked if right not in held)
    return [Lack("rights", f"This login lacks {lacking}.\nGrant it Owner on {project.name}, or {', '.join(roles)}.")]
