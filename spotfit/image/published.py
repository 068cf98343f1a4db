"""The digest of a public image, asked of its registry directly, so that it needs no Docker."""

import re

import requests
from docker import auth

from spotfit.clouds.rest import routed
from spotfit.errors import SpotfitError
from spotfit.storage.listing import HTTP_TIMEOUT
from spotfit.storage.retry import patiently

_MANIFESTS = (
    "application/vnd.oci.image.index.v1+json,application/vnd.oci.image.manifest.v1+json,"
    "application/vnd.docker.distribution.manifest.list.v2+json,application/vnd.docker.distribution.manifest.v2+json"
)


def pinned(name: str) -> str:
    """`REPOSITORY@DIGEST`. It also shows that a machine with no login can pull it."""
    named, _, digest = name.partition("@")
    repository, tag = re.findall(r"^(.+?)(?::([\w.-]+))?$", named)[0]
    host, path = auth.resolve_repository_name(repository)
    host = "registry-1.docker.io" if host == auth.INDEX_NAME else host
    url = routed(f"https://{host}/v2/{path}/manifests/{digest or tag or 'latest'}")

    def ask() -> str:
        reply = requests.head(url, headers={"Accept": _MANIFESTS}, timeout=HTTP_TIMEOUT)
        challenge = dict(re.findall(r'(\w+)="([^"]*)"', reply.headers.get("WWW-Authenticate", "")))
        if reply.status_code == 401 and "realm" in challenge:
            reply = requests.get(routed(challenge.pop("realm")), challenge, timeout=HTTP_TIMEOUT)
            if reply.ok:
                token = reply.json().get("token") or reply.json()["access_token"]
                reply = requests.head(
                    url, headers={"Accept": _MANIFESTS, "Authorization": f"Bearer {token}"}, timeout=HTTP_TIMEOUT
                )
        if reply.status_code in (401, 403, 404):
            raise SpotfitError(
                f"image.name: {name} does not exist, or is not public.\n"
                "Name a public image, or remove the key to build one."
            )
        reply.raise_for_status()
        return reply.headers["Docker-Content-Digest"]

    return f"{repository}@{patiently(f'https://{host}', ask)}"
