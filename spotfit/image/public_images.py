"""The digest of a public image, asked of its registry directly, so that it needs no Docker."""

import re

import requests
from docker import auth

from spotfit.errors import SpotfitError
from spotfit.storage.files import HTTP_TIMEOUT
from spotfit.storage.rest import routed
from spotfit.storage.retry import with_retries

_MANIFESTS = (
    "application/vnd.oci.image.index.v1+json,application/vnd.oci.image.manifest.v1+json,"
    "application/vnd.docker.distribution.manifest.list.v2+json,application/vnd.docker.distribution.manifest.v2+json"
)


def pinned(name: str, key: str = "image.name") -> str:
    """The image's name as `REPOSITORY@DIGEST`. That also shows that a machine with no login can pull it."""
    repository, reply = _manifest("HEAD", name, key)
    return f"{repository}@{reply.headers['Docker-Content-Digest']}"


def amd64_only(name: str, key: str) -> str:
    """A name for the image's linux/amd64 variant alone."""
    repository, reply = _manifest("GET", name, key)
    for variant in reply.json().get("manifests", ()):
        if variant.get("platform", {}).items() >= {"os": "linux", "architecture": "amd64"}.items():
            return f"{repository}@{variant['digest']}"
    return name


def _manifest(method: str, name: str, key: str) -> tuple[str, requests.Response]:
    """The image's repository, and the registry's reply. `key` is the recipe's key that names the image."""
    named, _, digest = name.partition("@")
    repository, tag = re.findall(r"^(.+?)(?::([\w.-]+))?$", named)[0]
    host, path = auth.resolve_repository_name(repository)
    if host == auth.INDEX_NAME:
        host = "registry-1.docker.io"
        if "/" not in path:
            path = f"library/{path}"
    url = routed(f"https://{host}/v2/{path}/manifests/{digest or tag or 'latest'}")

    def ask() -> requests.Response:
        reply = requests.request(method, url, headers={"Accept": _MANIFESTS}, timeout=HTTP_TIMEOUT)
        challenge = dict(re.findall(r'(\w+)="([^"]*)"', reply.headers.get("WWW-Authenticate", "")))
        if reply.status_code == 401 and "realm" in challenge:
            reply = requests.get(routed(challenge.pop("realm")), challenge, timeout=HTTP_TIMEOUT)
            if reply.ok:
                token = reply.json().get("token") or reply.json()["access_token"]
                headers = {"Accept": _MANIFESTS, "Authorization": f"Bearer {token}"}
                reply = requests.request(method, url, headers=headers, timeout=HTTP_TIMEOUT)
        if reply.status_code in (401, 403, 404):
            raise SpotfitError(
                f"{key}: {name} does not exist, or is not public.\n"
                "Name a public image, or remove the key to have one built from Spotfit's own base."
            )
        reply.raise_for_status()
        return reply

    return repository, with_retries(f"https://{host}", ask)
