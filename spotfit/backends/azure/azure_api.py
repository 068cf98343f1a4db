"""The way to Azure's APIs, by REST or by its SDKs, with the login of the `az` command, which OpenTofu uses too."""

import logging
import time
from collections.abc import Callable
from functools import cached_property, partial
from importlib import import_module
from types import ModuleType
from typing import Any, TypeVar

import requests

from spotfit.backends.backend_records import NotLoggedIn
from spotfit.backends.cloud.provider import missing_library
from spotfit.console import log
from spotfit.errors import SpotfitError
from spotfit.storage.rest import Refused, call, routed
from spotfit.storage.retry import with_retries

T = TypeVar("T")
MANAGEMENT = "https://management.azure.com"
COMPUTE, RESOURCES, STORAGE = "2024-07-01", "2021-04-01", "2023-05-01"  # versions of the APIs
ROLE_SECONDS = 600  # how long a new role can take to hold
LOGIN = "Install the Azure CLI, then run `az login`, and `az account set --subscription ID` if you have several."


class _RoutedSession(requests.Session):
    """A session that reroutes each request as it is sent, since the SDKs check that their addresses are Azure's."""

    def request(self, method: Any, url: Any, *arguments: Any, **options: Any) -> requests.Response:
        return super().request(method, routed(url), *arguments, **options)


class Api:
    """The APIs of one subscription. It is also the SDKs' credential, so that `az` is asked once for each token."""

    def __init__(self, account: str) -> None:
        self.account, self.subscription = account, f"/subscriptions/{account}"
        self.tokens: dict[str, Any] = {}

    def get_token(self, scope: str, **_: Any) -> Any:
        """An access token, as the SDKs ask a credential for one. It is renewed two minutes before it expires."""
        identity = _library("azure.identity")
        logging.getLogger("azure.identity").setLevel(logging.CRITICAL)
        if scope not in self.tokens or self.tokens[scope].expires_on < time.time() + 120:
            try:
                self.tokens[scope] = identity.AzureCliCredential(process_timeout=60).get_token(scope)
            except _library("azure.core.exceptions").ClientAuthenticationError as error:
                raise NotLoggedIn(f"The Azure login does not work ({error.message}).\n{LOGIN}") from None
        return self.tokens[scope]

    def token(self, resource: str = MANAGEMENT) -> str:
        return self.get_token(f"{resource}/.default").token

    def request(self, method: str, path: str, version: str, **options: Any) -> Any:
        """One REST call to Azure Resource Manager."""
        url = f"{MANAGEMENT}{path}{'&' if '?' in path else '?'}api-version={version}"
        return call(method, url, self.token, **options)

    def listed(self, path: str, version: str, allow: tuple[int, ...] = (404,)) -> list[Any]:
        """Every item of a list, from all its pages. A status in `allow` makes it empty."""
        page = self.request("GET", path, version, allow=allow) or {"value": []}
        found = list(page["value"])
        while page.get("nextLink"):
            page = call("GET", page["nextLink"], self.token)
            found += page["value"]
        return found

    def vault(self, method: str, url: str, **options: Any) -> None:
        """One REST call to a key vault, which takes a token of its own."""
        call(method, f"{url}?api-version=7.4", partial(self.token, "https://vault.azure.net"), **options)

    @cached_property
    def compute(self) -> Any:
        return self._client(_library("azure.mgmt.compute").ComputeManagementClient)

    @cached_property
    def monitor(self) -> Any:
        return self._client(_library("azure.mgmt.monitor").MonitorManagementClient)

    def _client(self, kind: Any) -> Any:
        session = _RoutedSession()
        transport = _library("azure.core.pipeline.transport").RequestsTransport
        limits = {"connection_timeout": 20, "read_timeout": 60}
        # `by_sdk` does the retrying, for as long as every other request is retried.
        return kind(self, self.account, transport=transport(session=session, **limits), retry_total=0)

    def by_sdk(self, what: str, action: Callable[[], T]) -> T | None:
        """An SDK's answer, or None if Azure has no such thing. `what` names the call in an error."""

        def attempt() -> T | None:
            try:
                return action()
            except _library("azure.core.exceptions").HttpResponseError as error:
                status = error.status_code or 500
                if status == 404:
                    return None
                if status >= 500 or status in (408, 429):
                    raise
                cause = str(error.message).splitlines()[0]
                raise Refused(
                    f"{what} was refused: {cause}\nCheck the rights that docs/azure.md lists.", status
                ) from None

        return with_retries(MANAGEMENT, attempt)


def _library(name: str) -> ModuleType:
    """Imports one of Azure's SDKs, or says how to install it."""
    try:
        return import_module(name)
    except ImportError:
        # Not as NotLoggedIn, for which `status --all` would pass over an account that may bill.
        error = missing_library("azure")
        raise (SpotfitError(str(error)) if name.startswith("azure.mgmt") else error) from None


def retry_until_it_holds(action: Callable[[], object]) -> None:
    """Repeats an action while Azure refuses it, as it does for some minutes after a new role, provider or account."""
    deadline, has_said = time.monotonic() + ROLE_SECONDS, False
    while True:
        try:
            action()
            return
        except SpotfitError as error:
            is_early = error.status in (403, 404, 409) if isinstance(error, Refused) else "refused" in str(error)
            if not is_early or time.monotonic() > deadline:
                raise
            if not has_said:
                log.info("Waiting for Azure, which can take ten minutes the first time: %s", str(error).splitlines()[0])
            has_said = True
        time.sleep(10)
