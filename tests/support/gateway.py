"""The clouds' APIs and metadata services on loopback, from their documented replies.

A request for https://HOST/PATH arrives as /HOST/PATH. Objects go on to a real store's server if the test has one.
"""

import base64
import json
import re
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

TOKEN = "e30." + base64.urlsafe_b64encode(b'{"oid": "me"}').decode().rstrip("=") + ".token"
DIGEST = "sha256:" + "ab" * 32
NOT_FOUND = (404, {"error": {"message": "Not found"}})


class Gateway:
    def __init__(self):
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self.server.world, self.url = self, f"http://127.0.0.1:{self.server.server_port}"
        self.groups, self.secrets, self.objects, self.made = {}, {}, {}, {}
        self.webhooks, self.requests, self.tofu_runs = [], [], []
        self.forward, self.quotas, self.used = {}, {}, {}
        self.errors = {}  # by region or size: why no VM comes
        self.refusals = {}  # by a pattern for the request: its status
        self.replies = {}  # by a pattern for the request: a function from it to the body
        self.event = None
        self.ignores_delete = False
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self.server.shutdown()
        self.server.server_close()

    def has_vm(self, group):
        return bool(group["wanted"]) and not self.error(group)

    def error(self, group):
        return self.errors.get(group["region"]) or self.errors.get(group["instance"])

    def tofu(self, call):
        """What an apply or destroy would leave in the cloud. `tofu test` checks the stacks themselves."""
        self.tofu_runs.append(call)
        variables, is_apply = call["variables"], call["arguments"][0] == "apply"
        if "boot_script" not in variables:
            subnets = {region: f"/subnets/{region}" for region in variables.get("regions", ())}
            return {"identity": "identity", "client_id": "client", "network": "spotfit", "subnets": subnets}
        if is_apply:
            self.groups.setdefault(variables["name"], {"wanted": int("public_key" in variables)}).update(variables)
        elif not self.ignores_delete:
            self.groups.pop(variables["name"], None)
        return {}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def route(self):
        self.world, address = self.server.world, urlsplit(self.path)
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.query, self.line = dict(parse_qsl(address.query)), f"{self.command} {unquote(address.path)[1:]}"
        self.world.requests.append(self.line)
        refusal = next(
            (status for pattern, status in self.world.refusals.items() if re.search(pattern, self.line)), None
        )
        status, body, *headers = (refusal, {"error": {"message": "Refused"}}) if refusal else self.answer()
        body = (
            body if isinstance(body, bytes) else body.encode() if isinstance(body, str) else json.dumps(body).encode()
        )
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_PUT = do_POST = do_PATCH = do_DELETE = do_HEAD = route

    def on(self, pattern):
        self.found = re.fullmatch(pattern, self.line)
        return self.found

    def answer(self):
        host = self.path.split("/")[1]
        for pattern, reply in self.world.replies.items():
            if self.on(pattern):
                return 200, reply(self)
        for service in (self.metadata, self.others):
            if reply := service():
                return reply
        if not host.endswith("amazonaws.com") and self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return 401, {"error": {"message": "No token"}}
        for pattern, target in self.world.forward.items():
            if re.fullmatch(pattern, host):
                return self.pass_on(*target)
        return self.google() or self.azure() or NOT_FOUND

    def pass_on(self, url, signature=None):
        base, path = urlsplit(url), "/" + self.path.split("/", 2)[2]
        headers = {
            name: value for name, value in self.headers.items() if not (signature and name in ("Authorization", "Host"))
        }
        connection = HTTPConnection(base.netloc)
        connection.request(
            self.command, base.path + path + f"?{signature}" * bool(signature), self.body or None, headers
        )
        reply = connection.getresponse()
        return reply.status, reply.read()

    def metadata(self):
        event, headers = self.world.event, self.headers
        if self.on("GET 169.254.169.254/metadata/(.*)") and headers.get("Metadata") == "true":
            # A freeze of this VM and the eviction of another are always on the list.
            listed = [("Freeze", "vm_0"), ("Preempt", "vm_1"), *[(event, "vm_0")] * bool(event)]
            events = [{"EventType": kind, "Resources": [vm], "NotBefore": ""} for kind, vm in listed]
            replies = {"scheduledevents": {"Events": events}, "instance/compute/name": "vm_0"}
            return 200, (replies | {"identity/oauth2/token": {"access_token": TOKEN}})[self.found[1]]
        if (
            self.on("GET 169.254.169.254/computeMetadata/v1/instance/(.*)")
            and headers.get("Metadata-Flavor") == "Google"
        ):
            return 200, str(bool(event)).upper() if self.found[1] == "preempted" else {"access_token": TOKEN}
        if self.on("PUT 169.254.169.254/latest/api/token") and headers.get("X-aws-ec2-metadata-token-ttl-seconds"):
            return 200, "session"
        if (
            self.on("GET 169.254.169.254/latest/meta-data/(.*)")
            and headers.get("X-aws-ec2-metadata-token") == "session"
        ):
            if self.found[1] == "spot/instance-action":
                return (200, {"action": "terminate", "time": "2030-01-01T00:00:00Z"}) if event else NOT_FOUND
            keys = {"AccessKeyId": "loopback", "SecretAccessKey": "loopback-only", "Token": ""}
            return 200, "spotfit-vm" if self.found[1].endswith("/") else keys
        return None

    def others(self):
        world = self.world
        if self.on("POST tofu"):
            return 200, world.tofu(json.loads(self.body))
        if self.on("POST hooks.test/.*"):
            return 200, str(world.webhooks.append(json.loads(self.body)))
        if self.on("POST service-quotas/?"):
            return 200, {"Quota": {"Value": world.quotas.get(json.loads(self.body)["QuotaCode"], 64)}}
        if (
            self.on(r"POST \w+.azurecr.io/oauth2/exchange")
            and dict(parse_qsl(self.body.decode()))["access_token"] == TOKEN
        ):
            return 200, {"refresh_token": "registry-password"}
        if self.on("HEAD ghcr.io/v2/(.*)/manifests/.*"):
            if "Authorization" not in self.headers:
                return 401, "", ("WWW-Authenticate", 'Bearer realm="https://ghcr.io/token",scope="repository:x:pull"')
            return (200, "", ("Docker-Content-Digest", DIGEST)) if self.found[1] == "me/spotfit" else NOT_FOUND
        plain = {
            "GET checkip.amazonaws.com/": "198.51.100.7\n",
            "GET storage.googleapis.com/storage/v1/b/mine/iam/testPermissions": {"permissions": ["setIamPolicy"]},
            "GET ghcr.io/token": {"token": "anonymous"},
            "GET nvidia.github.io/libnvidia-container/gpgkey": "a key",
            "POST oauth2.googleapis.com/token": {"access_token": TOKEN, "expires_in": 3600},
        }
        return (200, plain[self.line]) if self.line in plain else None

    def secret(self, name, value=None):
        if self.command == "DELETE":
            return (200, {}) if self.world.secrets.pop(name, None) else NOT_FOUND
        self.world.secrets[name] = value or self.world.secrets[name]
        text = self.world.secrets[name]
        return 200, {"value": text, "payload": {"data": base64.b64encode(text.encode()).decode()}}

    def delete_group(self, name):
        if not self.world.ignores_delete:
            del self.world.groups[name]
        return 200, {}

    def google(self):
        world = self.world
        if self.on("(GET|POST) storage.googleapis.com/(?:download|upload)/storage/v1/b/[^/]+/o/?(.*)"):
            if self.command == "GET":
                return (200, world.objects[self.found[2]]) if self.found[2] in world.objects else NOT_FOUND
            if "ifGenerationMatch" in self.query and self.query["name"] in world.objects:
                return 412, {}
            world.objects[self.query["name"]] = self.body
            return 200, {}
        if self.on(r"\w+ secretmanager.googleapis.com/v1/projects/[^/]+/secrets/?([^/:]*)(.*)"):
            value = (
                base64.b64decode(json.loads(self.body)["payload"]["data"]).decode()
                if "addVersion" in self.line
                else None
            )
            return self.secret(self.found[1], value) if self.found[1] else (200, {})
        if not self.on(r"\w+ compute.googleapis.com/compute/v1/projects/[^/]+/?(.*)"):
            return None
        path = self.found[1]
        if kind := re.fullmatch(r"aggregated/(\w+)", path):
            return 200, {"items": {"zones/any": {kind[1]: self.google_list(kind[1])}}}
        if not (about := re.fullmatch(r"regions/[^/]+/instanceGroupManagers/([^/]+)/?(.*)", path)):
            metrics = ("NVIDIA_A100_GPUS", "PREEMPTIBLE_NVIDIA_A100_GPUS") if path else ("GPUS_ALL_REGIONS",)
            return 200, {
                "quotas": [{"metric": name, "limit": world.quotas.get(name, 2), "usage": 0} for name in metrics]
            }
        if not (group := world.groups.get(about[1])):
            return NOT_FOUND
        if about[2] == "resize":
            group["wanted"] = int(self.query["size"])
        errors = [{"timestamp": "0", "error": {"code": code, "message": "."}} for code in [world.error(group)] if code]
        return (
            self.delete_group(about[1])
            if self.command == "DELETE"
            else (200, {"targetSize": group["wanted"], "items": errors})
        )

    def google_list(self, kind):
        groups = self.world.groups
        if kind == "instances":
            vm = {"status": "RUNNING", "networkInterfaces": [{"accessConfigs": [{"natIP": "127.0.0.1"}]}]}
            return [
                vm for name, group in groups.items() if f'"{name}"' in self.query["filter"] and self.world.has_vm(group)
            ]
        if kind == "instanceGroupManagers":
            return [
                {"name": name, "region": f"regions/{each['region']}", "description": json.dumps(each["tags"])}
                for name, each in groups.items()
            ]
        return [{"zone": f"zones/{region}-a"} for region in ("us-central1", "us-east1")]

    def azure(self):
        world = self.world
        if self.on(r"\w+ \w+.vault.azure.net/secrets/(.*)"):
            return self.secret(self.found[1], json.loads(self.body)["value"] if self.body else None)
        if not self.on(r"\w+ management.azure.com/subscriptions/[^/]+/(.*)") or "api-version" not in self.query:
            return None
        path = self.found[1]
        if path.endswith("/usages"):
            names = ("cores", "lowPriorityCores", "standard NCADSA100v4 Family", "Standard NCASv3_T4 Family")
            return 200, {
                "value": [
                    {
                        "name": {"value": name},
                        "limit": world.quotas.get(name, 48),
                        "currentValue": world.used.get(name, 0),
                    }
                    for name in names
                ]
            }
        if path.endswith("/virtualMachineScaleSets"):
            return 200, {
                "value": [
                    {"name": name, "location": each["region"], "tags": each["tags"]}
                    for name, each in world.groups.items()
                ]
            }
        if path.endswith("/values"):
            code = world.error(world.groups[self.query["$filter"].rpartition("/")[2][:-1]])
            return 200, {"value": [{"status": {"value": "Failed"}, "properties": {"statusMessage": code}}] * bool(code)}
        if about := re.search(r"/(virtualMachineScaleSets|autoscalesettings)/([^/]+)/?(.*)", path):
            return self.scale_set(*about.groups())
        if self.command == "GET":
            return (200, {}) if path in world.made else NOT_FOUND
        world.made[path] = json.loads(self.body or "{}")
        return 200, {}

    def scale_set(self, kind, name, rest):
        if not (group := self.world.groups.get(name)):
            return NOT_FOUND
        if kind == "autoscalesettings":
            if self.command == "PUT":
                group["wanted"] = max(
                    int(each["capacity"]["minimum"]) for each in json.loads(self.body)["properties"]["profiles"]
                )
            return 200, {"properties": {"profiles": [{"capacity": {"minimum": str(n)}} for n in (0, group["wanted"])]}}
        if self.command == "DELETE":
            return self.delete_group(name)
        vm = {"instanceView": {"statuses": [{"code": "PowerState/running"}]}, "ipAddress": "127.0.0.1"}
        return 200, {"value": [{"properties": vm}] * self.world.has_vm(group)}
