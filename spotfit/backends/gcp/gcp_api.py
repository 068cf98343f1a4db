"""One Google Cloud project's APIs, under the application default login."""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Self

from spotfit.backends.backend_records import NotLoggedIn
from spotfit.backends.cloud.provider import missing_library
from spotfit.errors import SpotfitError
from spotfit.storage.files import HTTP_TIMEOUT
from spotfit.storage.rest import Refused, call, routed
from spotfit.storage.retry import with_retries

COMPUTE = "https://compute.googleapis.com"
STORAGE = "https://storage.googleapis.com/storage/v1/b"
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform", "https://www.googleapis.com/auth/userinfo.email"]
_LOGIN = "Run `gcloud auth application-default login`, and `gcloud config set project ID` or set GOOGLE_CLOUD_PROJECT."
# These count a call against its caller's project, and a person's login has none unless the request names one.
_NEED_QUOTA_PROJECT = tuple(
    f"https://{api}.googleapis.com/" for api in ("cloudquotas", "file", "oslogin", "serviceusage")
)


class Project:
    """A project's name, and a function that gives an access token for it."""

    def __init__(self, name: str, token: Callable[[], str]) -> None:
        self.name, self.token = name, token

    @classmethod
    def logged_in(cls) -> Self:
        token, name = _default_login()
        if not name:
            raise NotLoggedIn(f"The GCP login names no project.\n{_LOGIN}")
        token()  # an expired login is an error now
        return cls(name, token)

    @classmethod
    def without_login(cls, name: str) -> Self:
        """A project that refuses every call, for a dry run."""

        def token() -> str:
            raise NotLoggedIn(f"There is no login for the project {name}.\n{_LOGIN}")

        return cls(name, token)

    def call(self, method: str, url: str, **options: Any) -> Any:
        headers = {"x-goog-user-project": self.name} if url.startswith(_NEED_QUOTA_PROJECT) else {}
        return call(method, url, self.token, headers=headers, **options)

    def compute(self, method: str, path: str, **options: Any) -> Any:
        """A call to Compute Engine, with a path below this project's."""
        return self.call(method, f"{COMPUTE}/compute/v1/projects/{self.name}{path}", **options)

    def pages(self, url: str, **params: str) -> Iterator[dict[str, Any]]:
        """A list's pages. It has none while its API is turned off."""
        page: dict[str, Any] = {"nextPageToken": None}
        while "nextPageToken" in page:
            try:
                page = self.call("GET", url, params=params | {"pageToken": page["nextPageToken"]})
            except Refused as refusal:
                if is_api_off(refusal):
                    return
                raise
            yield page

    def listed(self, kind: str, condition: str) -> list[Any]:
        """Compute Engine's resources of one kind, in all zones and regions."""
        pages = self.pages(f"{COMPUTE}/compute/v1/projects/{self.name}/aggregated/{kind}", filter=condition)
        return [item for page in pages for scope in page.get("items", {}).values() for item in scope.get(kind, ())]

    def delete_group(self, group: dict[str, Any]) -> str | None:
        """Deletes a regional managed group. It is emptied first, so that its VMs go even if it may not go yet."""
        client = "RegionInstanceGroupManagersClient"
        which = {"region": last_part(group["region"]), "instance_group_manager": group["name"]}
        if group["targetSize"]:
            with contextlib.suppress(SpotfitError):  # deleting takes other rights, and may still work
                self.stop(client, "resize", size=0, **which)
        return self.stop(client, "delete", **which)

    def delete_instance(self, vm: dict[str, Any]) -> str | None:
        return self.stop("InstancesClient", "delete", zone=last_part(vm["zone"]), instance=vm["name"])

    def stop(self, client: str, method: str, **arguments: Any) -> str | None:
        """Makes a call of Compute Engine's SDK that ends a bill. Returns why Google puts it off, if it does.

        What is gone already counts as stopped. The caller repeats this until Google no longer lists the resource.
        """
        try:  # the SDK takes seconds to load, so calls that only read do without it
            from google.api_core.exceptions import ClientError, NotFound, TooManyRequests
            from google.cloud import compute_v1
            from google.oauth2.credentials import Credentials
        except ImportError:
            raise missing_library("gcp") from None

        def attempt() -> str | None:
            settings = {"credentials": Credentials(self.token()), "client_options": {"api_endpoint": routed(COMPUTE)}}
            try:
                with getattr(compute_v1, client)(**settings) as opened:
                    send = getattr(opened, f"{method}_unary")
                    operation = send(project=self.name, timeout=max(HTTP_TIMEOUT), **arguments)
            except NotFound:
                return None
            except TooManyRequests:
                raise
            except ClientError as error:
                if error.code in (401, 403) and "rate limit" not in error.message.lower():
                    raise SpotfitError(
                        f"Google refuses to end what bills: {error.message}\n"
                        "Log in with the rights that docs/gcp.md lists, or delete it in the console."
                    ) from None
                return str(error.message)
            return "; ".join(each.message for each in operation.error.errors) or None

        return with_retries(COMPUTE, attempt)


def is_api_off(refusal: Refused) -> bool:
    return refusal.status == 403 and "or it is disabled" in str(refusal)


def last_part(link: str) -> str:
    """The name of a zone, region or machine type, which Google gives as a link."""
    return link.rpartition("/")[2]


def public_address(vm: dict[str, Any]) -> str:
    return str(vm["networkInterfaces"][0].get("accessConfigs", [{}])[0].get("natIP", ""))


def _default_login() -> tuple[Callable[[], str], str | None]:
    """A function that gives a fresh token of the application default login, and the project that it names."""
    os.environ.setdefault("NO_GCE_CHECK", "true")  # a laptop has no metadata service, and would wait for it
    try:
        import google.auth
        from google.auth.exceptions import GoogleAuthError
        from google.auth.transport.requests import Request
    except ImportError:
        raise missing_library("gcp") from None

    def refusal(error: Exception) -> NotLoggedIn:
        return NotLoggedIn(f"This machine is not logged in to GCP ({str(error).partition('. ')[0]}).\n{_LOGIN}")

    try:
        with warnings.catch_warnings(action="ignore"):
            login, project = google.auth.default(_SCOPES)
    except GoogleAuthError as error:
        raise refusal(error) from None

    def token() -> str:
        try:
            if not login.valid:
                login.refresh(Request())
        except GoogleAuthError as error:
            raise refusal(error) from None
        return str(login.token)

    return token, project
