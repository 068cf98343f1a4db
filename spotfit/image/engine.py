"""The connection to the Docker engine, and its faults as messages."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

import requests
import urllib3
from docker import APIClient, ContextAPI
from docker.credentials import StoreError
from docker.errors import APIError, DockerException
from docker.utils import kwargs_from_env

from spotfit.errors import SpotfitError, TransientError

CONNECT_SECONDS = 10
REPLY_SECONDS = 3600  # a push is silent while a registry takes in a layer of gigabytes


class EngineDown(SpotfitError):
    """No Docker engine answers."""

    def __init__(self, cause: str, fix: str, otherwise: str) -> None:
        super().__init__(f"{cause}.\n{fix}, or {otherwise}.")
        self.cause = cause


class StreamFailure(Exception):
    """The failure of a build, push or pull. The engine answers 200, and reports it inside the reply."""


def connect(otherwise: str = "use --on native") -> APIClient:
    """A client of the engine. `otherwise` is what the error suggests doing without one."""
    try:
        engine = APIClient(version="auto", timeout=CONNECT_SECONDS, **_address())
    except (DockerException, OSError) as error:
        if "Permission denied" in str(error):
            fix = "Join the docker group with `sudo usermod -aG docker $USER` and log in again"
            raise EngineDown("Docker refuses this user", fix, otherwise) from None
        where = f" at {os.environ['DOCKER_HOST']}" if os.environ.get("DOCKER_HOST") else ""
        raise EngineDown(f"Docker is not running{where}", "Install or start the Docker engine", otherwise) from None
    engine.timeout = REPLY_SECONDS
    return engine


def _address() -> dict[str, Any]:
    """The engine's address, as `docker` finds it. Docker Desktop and rootless engines have it only in a context."""
    if os.environ.get("DOCKER_HOST"):
        return kwargs_from_env()
    context = ContextAPI.get_context(os.environ.get("DOCKER_CONTEXT") or None)
    if context is None or context.Name == "default":
        return {}
    return {"base_url": context.Host, "tls": context.TLSConfig or False}


@contextlib.contextmanager
def engine_errors() -> Iterator[None]:
    """Turns the Docker library's errors into Spotfit's."""
    try:
        yield
    except APIError as error:
        raise SpotfitError(f"Docker refused: {error.explanation}\nSee `spotfit doctor`.") from None
    except (requests.RequestException, urllib3.exceptions.HTTPError, ConnectionError):
        raise TransientError("Docker has stopped answering.\nStart it, then run this again.") from None
    except StoreError as error:
        raise SpotfitError(
            f"Docker's credential helper failed: {error}\n"
            "Install it, or remove `credsStore` and `credHelpers` from Docker's config.json."
        ) from None
    except DockerException as error:
        raise SpotfitError(f"Docker: {error}\nSee `spotfit doctor`.") from None


def events(stream: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """The events of a streamed reply. One that reports an error is a StreamFailure."""
    for event in stream:
        if failure := (event.get("errorDetail") or {}).get("message") or event.get("error"):
            raise StreamFailure(without_colours(failure).strip())
        yield event


def without_colours(text: str) -> str:
    return re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", text)
