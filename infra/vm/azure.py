"""Azure as its VM sees it, through the REST APIs, since the VM has no SDK."""

from __future__ import annotations

import json
import threading
from email.utils import formatdate
from typing import Any, Callable
from urllib.parse import quote, urlencode

from .machine import Machine, has_status
from .vm_provider import VmProvider

METADATA = "http://169.254.169.254/metadata"
MANAGEMENT = "https://management.azure.com"
COMPUTE = "api-version=2024-07-01"
STOPS = {"Preempt": "a spot eviction", "Reboot": "a reboot", "Redeploy": "a redeployment", "Terminate": "a scale-in"}


class Provider(VmProvider):
    """Blob Storage, Key Vault, a container registry and a scale set."""

    scratch_model = "Microsoft NVMe Direct Disk( v2)?"

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self.vm_name = ""
        """Empty until the metadata service has told it."""
        self.rewriting = threading.Lock()

    def _metadata(self, path: str) -> bytes:
        # The first request for events can take two minutes.
        return self.machine.fetch("GET", f"{METADATA}/{path}", {"Metadata": "true"}, wait=150)

    def _token(self, resource: str) -> str:
        query = urlencode({"api-version": "2018-02-01", "resource": resource, "client_id": self.own["client_id"]})
        return json.loads(self._metadata(f"identity/oauth2/token?{query}"))["access_token"]

    def _blob(self, method: str, name: str, body: bytes | None, headers: dict[str, str]) -> Any:
        headers = {
            **headers,
            "Authorization": f"Bearer {self._token('https://storage.azure.com/')}",
            "x-ms-version": "2023-11-03",
            "x-ms-date": formatdate(usegmt=True),
        }
        return self.machine.open(method, f"{self.own['container']}/{quote(name)}", headers, body)

    def _json(self, method: str, url: str, resource: str, document: Any = None) -> Any:
        headers = {"Authorization": f"Bearer {self._token(resource)}", "Content-Type": "application/json"}
        body = json.dumps(document).encode() if document else None
        return json.loads(self.machine.fetch(method, url, headers, body) or "{}")

    def open(self, name: str) -> Any:
        return self._blob("GET", name, None, {})

    def write(self, name: str, content: bytes, if_absent: bool = False) -> None:
        headers = {"x-ms-blob-type": "BlockBlob", "Content-Type": "text/plain"}
        if if_absent:
            headers["If-None-Match"] = "*"
        self._blob("PUT", name, content, headers).close()

    def secret(self) -> str:
        return self._json("GET", f"{self.own['secret']}?api-version=7.4", "https://vault.azure.net")["value"]

    def registry_login(self) -> tuple[str, str]:
        registry = self.machine.config.image.partition("/")[0]
        form = {"grant_type": "access_token", "service": registry, "access_token": self._token(f"{MANAGEMENT}/")}
        reply = self.machine.fetch("POST", f"https://{registry}/oauth2/exchange", {}, urlencode(form).encode())
        return "00000000-0000-0000-0000-000000000000", json.loads(reply)["refresh_token"]

    def notice(self) -> str | None:
        """An event is never acknowledged, since that would shorten the notice."""
        if not self.vm_name:
            self.vm_name = self._metadata("instance/compute/name?api-version=2021-02-01&format=text").decode()
        events = json.loads(self._metadata("scheduledevents?api-version=2020-07-01"))["Events"]
        for event in events:
            if self.vm_name in event["Resources"] and event["EventType"] in STOPS:
                return STOPS[event["EventType"]]
        return None

    def _manage(self, method: str, path: str, document: Any = None) -> Any:
        return self._json(method, f"{MANAGEMENT}{path}", f"{MANAGEMENT}/", document)

    def _rewrite_autoscale(self, changes: dict[str, Any]) -> None:
        path = f"{self.own['autoscale']}?api-version=2022-10-01"
        with self.rewriting:  # or the proof could write back what it read before the ending
            setting = self._manage("GET", path)
            for profile in setting["properties"]["profiles"]:
                profile.update(changes)
            self._manage("PUT", path, setting)

    def end_group(self) -> None:
        """Autoscale would undo a capacity of 0, so every profile goes to 0 first."""
        self._rewrite_autoscale({"capacity": {"minimum": "0", "maximum": "0", "default": "0"}})
        self._manage("POST", f"{self.own['group']}/delete?{COMPUTE}", {"instanceIds": ["*"]})

    def delete_set(self) -> None:
        self._manage("DELETE", f"{self.own['group']}?{COMPUTE}&forceDeletion=true")

    def ways_to_end(self) -> list[Callable[[], None]]:
        """They have no right in common. Powering off is not one of them: a stopped VM bills."""
        return [self.end_group, self.delete_set]

    def prove_right(self) -> None:
        try:
            self._rewrite_autoscale({})
        except OSError as error:
            if not has_status(error, 401, 403):
                raise
            # Azure checks the right before it looks for the set, and every label ends in a number.
            self._manage("DELETE", f"{self.own['group']}-absent?{COMPUTE}")
            self.machine.log("This VM may not write its autoscale setting, so it will end by deleting its set.")
