"""One launch as its supervisors see it, on any provider: a bucket, a secret, a group, and the VMs that boot for it.

The bucket is the gateway's `objects`, so no store's server is needed. An SSH host's is a folder.
"""

import base64
import json
import re
import time
from dataclasses import replace
from pathlib import Path
from urllib.parse import parse_qsl

from spotfit.backends.aws.aws_provider import Aws
from spotfit.backends.azure.azure_provider import Azure
from spotfit.backends.gcp.gcp_provider import Gcp
from spotfit.remote.boot_script import boot_script, vm_config
from spotfit.remote.launch_records import Launch
from spotfit.remote.protocol import SSH_PROVIDER
from tests.support import data, runs
from tests.support.gateway.requests import NOT_FOUND
from tests.support.vms import Vm

IMAGE = "spotfit.azurecr.io/spotfit@sha256:" + "0" * 64
PROVIDERS = ("gcp", "azure", "aws", SSH_PROVIDER)
# Patterns for the gateway's `refusals`.
BUCKET = r"storage\.googleapis|\.blob\.core|^\w+ s3\."
SECRET_STORE = r"secretmanager|\.vault\.|^POST ssm\."
GROUP = r"compute\.googleapis|management\.azure|^POST autoscaling\."
OBJECT = r"(GET|PUT) (?:s3\.[^/]+|\w+\.blob\.core\.windows\.net)/[^/]+/(.+)"

KEY_FILE = {
    "type": "service_account",
    "private_key_id": "PLANTEDid",
    "private_key": "-----BEGIN PRIVATE KEY-----\nPLANTED/first+line\nPLANTEDsecond==\n-----END PRIVATE KEY-----\n",
}
SECRETS = {
    "env": {
        "HF_TOKEN": "hf_PLANTED_very_secret",
        "AZURE_STORAGE_CONNECTION_STRING": "AccountName=myaccount;AccountKey=PLANTED/key+==;EndpointSuffix=test",
    },
    "files": {"GOOGLE_APPLICATION_CREDENTIALS": json.dumps(KEY_FILE)},
    "webhook": "https://hooks.test/PLANTED/secret-path",
}
SIGNED = "https://me:PLANTEDpassword@data.test/a.tar?sv=2024-11-04&sig=PLANTED%2Bsignature%3D"
LEAKS = [
    *SECRETS["env"].values(),
    "PLANTED/key+==",
    "PLANTED%2Fkey%2B%3D%3D",
    json.dumps(KEY_FILE),
    json.dumps(KEY_FILE, indent=2),
    repr(KEY_FILE),
    KEY_FILE["private_key"],
    "PLANTEDsecond==",
    SECRETS["webhook"],
    "url: /PLANTED/secret-path",
    SIGNED,
    "password PLANTEDpassword, signature PLANTED+signature=",
    "--token PLANTEDflag",
]
"""The ways in which programs print this launch's secrets. Each has the word PLANTED."""


class Life:
    """The launch. `written` has each write to a cloud's bucket, as a name and its content."""

    def __init__(self, gateway, provider="gcp"):
        self.gateway, self.provider, self.vms, self.written = gateway, provider, [], []
        self.launch = Launch(
            name="run", number=1, run_location="", recipe_digest="", created=0, where="", region="r", price_per_hour=3.6
        )
        self.lost_replies, self.emptied_at = 0, None
        self.marked_in_time = False
        """Whether the marker was there when the group was emptied."""
        self.folder = Path("bucket").absolute()
        self.group = gateway.groups[self.launch.label] = {"wanted": 1, "region": "r", "instance": "i", "tags": {}}
        gateway.secrets[self.launch.label] = json.dumps(SECRETS)
        self.own = self._settings()
        gateway.server.handle_error = lambda *_: None  # a supervisor that is killed hangs up
        self.answer, gateway.answer = gateway.answer, self._watched
        self.leaks = data.files("said", {"leaks": "\n".join(LEAKS) + "\n"}).absolute() / "leaks"
        self.set_job([])

    def _settings(self):
        if self.provider == SSH_PROVIDER:
            data.files("host", {"secret": json.dumps(SECRETS)})
            return {"folder": str(self.folder), "secret": str(Path("host/secret").absolute())}
        if self.provider == "azure":
            self.gateway.azure.sets.apply(self.group | {"name": self.launch.label, "start": "", "deadline": ""})
        outputs = self.gateway.azure.tofu(["apply"], {"account": "account", "regions": []})
        return {"gcp": Gcp, "azure": Azure, "aws": Aws}[self.provider]("account").vm_settings(self.launch, "r", outputs)

    def _watched(self, request):
        """The gateway's reply, with a note of what it has changed."""
        is_refused = any(re.search(pattern, request.line) for pattern in list(self.gateway.refusals))
        reply = self.answer(request) if is_refused else self._without_servers(request) or self.answer(request)
        if not self.group["wanted"] and not self.emptied_at:
            self.emptied_at, self.marked_in_time = time.time(), bool(self.stored("ends/0001"))
        if reply[0] < 300 and request.command != "GET" and re.search(BUCKET, request.line):
            self.written.append((request.query.get("name") or request.on(OBJECT)[2], request.body))
            if self.lost_replies:
                self.lost_replies -= 1
                return 500, ""
        return reply

    def _without_servers(self, request):
        """What Azurite, MinIO and moto would answer. Other tests hold the VM's requests to those."""
        objects = self.gateway.objects
        if found := request.on(OBJECT):
            if found[1] == "GET":
                return (200, objects[found[2]]) if found[2] in objects else NOT_FOUND
            if request.headers["If-None-Match"] and found[2] in objects:
                return 412, ""
            objects[found[2]] = request.body
            return 201, ""
        if request.on(r"POST ssm\..*"):
            return 200, {"Parameter": {"Value": self.gateway.secrets[self.launch.label]}}
        if request.on(r"POST api\.ecr\..*"):
            return 200, {"authorizationData": [{"authorizationToken": base64.b64encode(b"AWS:login").decode()}]}
        if request.on(r"POST autoscaling\..*"):
            if dict(parse_qsl(request.body.decode())).get("DesiredCapacity") == "2":
                return 400, "ValidationError"
            self.group["wanted"] = 0
            return 200, ""
        if request.on(r"GET [^/]+/latest/meta-data/instance-id"):
            return 200, "i-0"
        return None

    def put(self, name, content):
        if self.provider == SSH_PROVIDER:
            data.files(self.folder, {name: content})
        else:
            self.gateway.objects[name] = content

    def objects(self):
        if self.provider != SSH_PROVIDER:
            return dict(self.gateway.objects)
        files = (path for path in self.folder.rglob("[!.]*") if path.is_file())
        return {str(path.relative_to(self.folder)): path.read_bytes() for path in files}

    def set_job(self, fetch):
        job = {"job": {"source": [SIGNED]}, "env": {}, "fetch": fetch, "hidden": ["PLANTEDflag"]}
        self.put(self.launch.job, json.dumps(job).encode())

    def ask_down(self):
        self.put("control/run/stops/0001", b"down")

    def boot(self, container="exit 0", limits=(), boot_seconds=3600, pace=0.01, **world):
        config = vm_config(self.provider, self.launch, runs.recipe(), IMAGE, self.own)
        config = replace(config, **{"reserve_seconds": 5, **dict(limits)})
        settings = {"gateway": self.gateway.url, "boot_seconds": boot_seconds, "pace": pace}
        self.script = boot_script(config, "/var/lib/spotfit", "ssh-ed25519 first")
        cloud = "gcp" if self.provider == SSH_PROVIDER else self.provider
        self.vms.append(Vm(f"vm{len(self.vms)}", cloud, container=container, settings=settings, **world))
        return self.vms[-1].boot(self.script)

    def stored(self, name):
        return json.loads(self.objects().get(f"control/run/{name}.json", "{}"))

    def log(self):
        return b"".join(text for name, text in sorted(self.objects().items()) if "/logs/" in name).decode()

    def starts(self):
        return sum(line.startswith("docker run") for line in self.vms[-1].calls())

    def is_wanted(self):
        return Path(self.own["secret"]).exists() if self.provider == SSH_PROVIDER else bool(self.group["wanted"])

    def ending(self):
        """Once the supervisor has left, the group must be empty, and no secret may have got out."""
        assert self.vms[-1].process.wait(60) == 0, self.vms[-1].log()
        assert not self.is_wanted()
        sent = [*self.written, *self.gateway.webhooks, *(vm.log() for vm in self.vms)]
        sent += [each for each in self.objects().items() if each[0] != self.launch.job]
        assert not re.findall(".{,40}PLANTED.{,40}", "\n".join(str(each) for each in sent if "PLANTED" in str(each)))
        marker = self.stored("ends/0001")
        return marker.get("state"), marker.get("cause")

    def events(self):
        return [each["event"] for each in self.gateway.webhooks]

    def close(self):
        for vm in self.vms:
            vm.kill()
