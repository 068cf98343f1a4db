"""Calls to Azure's and Google's REST APIs. `$SPOTFIT_CLOUD_GATEWAY` sends them all to one other server."""

import os
from collections.abc import Callable
from typing import Any

import requests

from spotfit.errors import SpotfitError
from spotfit.storage.files import HTTP_TIMEOUT
from spotfit.storage.retry import with_retries


class Refused(SpotfitError):
    """The API answered with a 4xx status, which trying again will not change."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def routed(url: str) -> str:
    """The address to send a request to: the URL itself, or its place on the gateway."""
    gateway = os.environ.get("SPOTFIT_CLOUD_GATEWAY")
    return f"{gateway}/{url.partition('://')[2]}" if gateway else url


def call(
    method: str,
    url: str,
    token: Callable[[], str],
    *,
    allow: tuple[int, ...] = (),
    headers: dict[str, str] | None = None,
    **options: Any,
) -> Any:
    """Sends a request with a bearer token and retries. It returns the reply's JSON, or None for a status in `allow`."""

    def attempt() -> Any:
        signed = {"Authorization": f"Bearer {token()}", **(headers or {})}
        reply = requests.request(method, routed(url), headers=signed, timeout=HTTP_TIMEOUT, **options)
        if reply.status_code in allow:
            return None
        if 400 <= reply.status_code < 500 and reply.status_code != 429:
            raise Refused(
                f"{method} {url.partition('?')[0]} was refused: {_message(reply)}\n"
                "Check the rights that this cloud's page in docs/ lists.",
                reply.status_code,
            )
        reply.raise_for_status()
        return reply.json() if reply.content else {}

    return with_retries(url, attempt)


def _message(reply: requests.Response) -> str:
    try:
        return str(reply.json()["error"]["message"])
    except (ValueError, KeyError, TypeError):
        return f"{reply.status_code} {reply.text[:300]}"
