"""OS Login, by which a cluster's machines know a user: by a name that Google derives, and keys that it holds."""

from typing import Any

from spotfit.backends.gcp.gcp_api import Project
from spotfit.errors import SpotfitError

USERS = "https://oslogin.googleapis.com/v1/users"


def add_key(project: Project, public_key: str) -> None:
    url = f"{USERS}/{_email(project)}:importSshPublicKey"
    project.call("POST", url, params={"projectId": project.name}, json={"key": public_key})


def user_name(project: Project) -> str | None:
    """The user's name on the machines. None if this login has none yet, or may not ask."""
    try:
        profile = project.call("GET", f"{USERS}/{_email(project)}/loginProfile", params={"projectId": project.name})
    except SpotfitError:
        return None
    accounts: list[dict[str, Any]] = profile.get("posixAccounts", [])
    return next((each["username"] for each in accounts if each.get("primary")), None)


def _email(project: Project) -> str:
    if not (email := project.call("POST", "https://oauth2.googleapis.com/tokeninfo").get("email")):
        raise SpotfitError(
            "The GCP login does not tell its email address, which OS Login needs.\n"
            "Run `gcloud auth application-default login`, with its default scopes."
        )
    return str(email)
