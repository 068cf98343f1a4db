"""The server, the state that the clouds share, and the services that belong to no cloud."""

import json
import re
import threading
from http.server import ThreadingHTTPServer

from tests.support.gateway.aws import Aws
from tests.support.gateway.azure import Azure
from tests.support.gateway.gcp import Gcp
from tests.support.gateway.requests import DIGEST, METADATA_HOST, NOT_FOUND, Request, TofuError


class Gateway:
    """One loopback server for all three clouds. Tests set its attributes to cause faults, and read what was asked."""

    def __init__(self):
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Request)
        self.server.world, self.url = self, f"http://127.0.0.1:{self.server.server_port}"
        self.groups = {}  # by label: `wanted`, and the variables of its run stack
        self.secrets, self.objects, self.made = {}, {}, {}
        self.webhooks, self.requests, self.tofu_runs = [], [], []
        self.unknown = []  # the requests that nothing here knew
        self.forward, self.quotas, self.used = {}, {}, {}
        self.registries = {}  # by host: the address of a real one
        self.errors = {}  # by region or size: why no VM comes
        self.refusals = {}  # by a pattern for the request: its status
        self.replies = {}  # by a pattern for the request: a function from it to the body
        self.event = None
        self.ignores_delete = False
        self.azure, self.gcp, self.aws = Azure(self), Gcp(self), Aws(self)
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self.server.shutdown()
        self.server.server_close()

    def has_vm(self, group):
        return bool(group["wanted"]) and not self.error(group)

    def error(self, group):
        return self.errors.get(group["region"]) or self.errors.get(group["instance"])

    def answer(self, request):
        self.requests.append(request.line)
        for pattern, status in self.refusals.items():
            if re.search(pattern, request.line):
                return status, {"error": {"message": "Refused"}}
        for pattern, reply in self.replies.items():
            if request.on(pattern):
                return 200, reply(request)
        if reply := self._outside_the_clouds(request) or self._in_a_cloud(request):
            return reply
        self.unknown.append(request.line)
        return NOT_FOUND

    def _in_a_cloud(self, request):
        for part in (self.azure, self.gcp, self.aws):
            if request.on(rf"\w+ {METADATA_HOST}/({part.metadata_paths})(/.*)?"):
                return part.metadata(request)
            if re.fullmatch(part.hosts, request.host):
                return part.api(request)
        return None

    def _outside_the_clouds(self, request):
        if request.on("POST tofu"):
            return self._tofu(json.loads(request.body))
        if request.on("POST hooks.test/.*"):
            self.webhooks.append(json.loads(request.body))
            return 200, "ok"
        if request.host in self.registries:
            return request.pass_on(self.registries[request.host], kept_headers=["Docker-Content-Digest"])
        if request.on("HEAD ghcr.io/v2/(.*)/manifests/.*"):
            if "Authorization" not in request.headers:
                return 401, "", ("WWW-Authenticate", 'Bearer realm="https://ghcr.io/token",scope="repository:x:pull"')
            return (200, "", ("Docker-Content-Digest", DIGEST)) if request.found[1] == "me/spotfit" else NOT_FOUND
        plain = {
            "GET checkip.amazonaws.com/": "198.51.100.7\n",
            "GET ghcr.io/token": {"token": "anonymous"},
            "GET nvidia.github.io/libnvidia-container/gpgkey": "a key",
        }
        return (200, plain[request.line]) if request.line in plain else None

    def _tofu(self, call):
        """What an apply or destroy would leave in the cloud. `tofu test` checks the stacks themselves."""
        self.tofu_runs.append(call)
        part = {"azurerm": self.azure, "gcs": self.gcp}[call["backend"]]
        try:
            return 200, {"outputs": part.tofu(call["arguments"], call["variables"])}
        except TofuError as error:
            return 200, {"error": str(error)}
