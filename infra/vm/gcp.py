"""Google Cloud as its VM sees it, through the REST APIs, since the VM has no SDK."""

from __future__ import annotations

import base64
import json
from typing import Any, Callable
from urllib.parse import quote

from .vm_provider import VmProvider

METADATA = "http://169.254.169.254/computeMetadata/v1/instance"
COMPUTE = "https://compute.googleapis.com/compute/v1"
STORAGE = "https://storage.googleapis.com"


class Provider(VmProvider):
    """Cloud Storage, Secret Manager, Artifact Registry and a managed instance group."""

    scratch_model = r"nvme_card\d*"  # nvme_card-pd is the boot disk

    def _metadata(self, path: str) -> bytes:
        return self.machine.fetch("GET", f"{METADATA}/{path}", {"Metadata-Flavor": "Google"})

    def _token(self) -> str:
        return json.loads(self._metadata("service-accounts/default/token"))["access_token"]

    def _call(self, method: str, url: str, body: bytes | None = None) -> Any:
        headers = {"Authorization": f"Bearer {self._token()}", "Content-Type": "application/octet-stream"}
        return self.machine.open(method, url, headers, body)

    def open(self, name: str) -> Any:
        return self._call("GET", f"{STORAGE}/download/storage/v1/b/{self.own['bucket']}/o/{quote(name, '')}?alt=media")

    def write(self, name: str, content: bytes, if_absent: bool = False) -> None:
        query = f"uploadType=media&name={quote(name, '')}"
        if if_absent:
            query += "&ifGenerationMatch=0"
        self._call("POST", f"{STORAGE}/upload/storage/v1/b/{self.own['bucket']}/o?{query}", content).close()

    def secret(self) -> str:
        url = f"https://secretmanager.googleapis.com/v1/{self.own['secret']}/versions/latest:access"
        return base64.b64decode(json.load(self._call("GET", url))["payload"]["data"]).decode()

    def registry_login(self) -> tuple[str, str]:
        return "oauth2accesstoken", self._token()

    def notice(self) -> str | None:
        return "a spot eviction" if self._metadata("preempted").strip() == b"TRUE" else None

    def _compute(self, method: str, url: str) -> Any:
        with self._call(method, url, b"" if method == "POST" else None) as reply:
            found = json.load(reply)
        if "error" in found:
            raise OSError(str(found["error"]))
        return found

    def _resize(self, size: int) -> None:
        operation = self._compute("POST", f"{COMPUTE}/{self.own['group']}/resize?size={size}")
        region = self.own["group"].rsplit("/", 2)[0]
        while operation["status"] != "DONE":  # a request that was accepted can still fail
            operation = self._compute("POST", f"{COMPUTE}/{region}/operations/{operation['name']}/wait")

    def prove_right(self) -> None:
        self._resize(self._compute("GET", f"{COMPUTE}/{self.own['group']}")["targetSize"])

    def end_group(self) -> None:
        self._resize(0)

    def _delete_group(self) -> None:
        self._compute("DELETE", f"{COMPUTE}/{self.own['group']}")

    def ways_to_end(self) -> list[Callable[[], None]]:
        return [self.end_group, self._delete_group]
