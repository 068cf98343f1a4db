"""An account in each cloud, on loopback, with a real object-store server.

For AWS, the real OpenTofu and botocore talk to moto. Azure and GCP have no such emulator, so there `tofu` only reports
to the gateway.
"""

import base64
import contextlib
import gzip
import json
import os
import re
import subprocess
import threading
import time
from functools import cached_property
from importlib import import_module
from pathlib import Path

import pytest

from spotfit.backends.backend_registry import backend_class, backend_classes
from spotfit.backends.cloud.cloud_backend import CloudBackend
from spotfit.backends.rented_run import RentedRun
from spotfit.commands.request import checked_request
from spotfit.remote.launch_records import Control
from spotfit.remote.protocol import Heartbeat
from spotfit.storage.store import open_store
from spotfit.targets.target import Options
from tests.support import data, runs
from tests.support.gateway import Gateway
from tests.support.stores import require
from tests.support.vms import Vm

CLOUDS = [kind.name for kind in backend_classes() if issubclass(kind, CloudBackend)]
"""The backends whose resources OpenTofu makes."""
PASSED_TO_CONTAINERS = (
    "AWS_",
    "AZURE_",
    "FSSPEC_",
    "STORAGE_",
    "GCE_",
    "NO_",
    "no_",
    "HTTP",
    "http",
    "HF_HUB",
    "OMP_",
    "SPOTFIT_PAT",
)


@pytest.fixture
def gateway(monkeypatch):
    server = Gateway()
    monkeypatch.setenv("SPOTFIT_CLOUD_GATEWAY", server.url)
    yield server
    server.close()


@pytest.fixture
def real_tofu(monkeypatch):
    require("tofu")
    monkeypatch.setenv("TF_CLI_CONFIG_FILE", str(runs.ROOT / ".cache/servers/tofurc"))
    monkeypatch.setenv("GOGC", "400")  # each command loads a provider's whole schema, which Go would walk many times


class Account:
    """A login to one cloud's stand-in, with a recipe, and ways to run commands and boot VMs against it."""

    def __init__(self, cloud, gateway, request, monkeypatch):
        self.cloud, self.gateway, self.request, self.setenv = cloud, gateway, request, monkeypatch.setenv
        self.kind, self.monkeypatch = backend_class(cloud).provider_class, monkeypatch
        self.beats = True  # whether a VM that no test boots gives a first heartbeat
        self.vms, self.sets = [], ["image.name=ghcr.io/me/spotfit:cpu-main", "compute.gpu=none"]
        self.setenv("PATH", f"{os.path.abspath('programs')}:{os.environ['PATH']}")
        self.setenv("GPUHUNT_CATALOG_DIR", os.path.abspath("prices"))
        login = import_module(f"tests.support.logins.{cloud}")
        header = "instance_name,location,price,cpu,memory,gpu_count,gpu_name,gpu_memory,spot"
        data.files("prices", {f"{cloud}.csv": "\n".join([header, *login.CATALOGUE])})
        login.log_in(self)

    def add_programs(self, **scripts):
        for name in scripts:
            (data.files("programs", {name: scripts[name]}) / name).chmod(0o755)

    def arguments(self, *words, sets=()):
        return [*words, "--on", self.cloud], [*self.sets, *sets]

    def invoke(self, *words, sets=(), glance=False, **options):
        """Without `glance`, `train` runs as on a laptop that lacks the trainer, which saves seconds."""
        words, sets = self.arguments(*words, sets=sets)
        if "train" in words and not glance:
            laptop = data.files("laptop", {"sitecustomize.py": "import sys\nsys.modules['torch'] = None\n"})
            options.setdefault("env", os.environ | {"PYTHONPATH": str(laptop.absolute())})
        with self._beating() if "train" in words else contextlib.nullcontext():
            return runs.invoke(*words, sets=sets, **({"input": ""} | options))

    def train(self, *sets, detach=True):
        """`train --yes` in this process, with no glance at the data, for speed."""
        self.monkeypatch.setattr("spotfit.targets.native.has_trainer", lambda recipe: False)
        with self._beating():
            checked_request(["train"], None, [*self.sets, *sets], self.cloud, Options(yes=True, detach=detach)).train()

    @contextlib.contextmanager
    def starting(self, *words, sets=(), seconds=900):
        """Runs a `train` that must succeed. Inside, its group wants a VM, which the test is to boot."""
        words, sets = self.arguments(*words, sets=sets)
        earlier, said = self.wanting(), Path("train.log").absolute()
        with said.open("w") as log:
            train = subprocess.Popen(runs.command(*words, sets=sets), stdin=subprocess.DEVNULL, stderr=log)
        try:
            runs.wait_for(lambda: self.wanting() - earlier or train.poll() is not None, seconds, pause=0.3)
            assert train.poll() is None, said.read_text()
            yield train
            assert train.wait(seconds) == 0, said.read_text()
        finally:
            train.kill()
            train.wait()
            train.said = said.read_text()

    def start(self, sets=(), **world):
        """`train --detach`, and the VM that it waits for."""
        with self.starting("train", "--yes", "--detach", sets=sets):
            return self.boot(**world)

    def wanting(self):
        """The labels of the groups that want a VM and can get one."""
        if self.kind.name == "aws":
            groups = () if self.gateway.aws.launch_error else self.gateway.aws.groups()
            return {group["AutoScalingGroupName"] for group in groups if group["DesiredCapacity"]}
        groups = dict(self.gateway.groups)
        return {label for label, group in groups.items() if "boot_script" in group and self.gateway.has_vm(group)}

    @cached_property
    def bucket(self):
        provider = self.kind.logged_in()
        return open_store(provider.address(provider.bucket))

    def beat(self, label, **fields):
        """The first heartbeat of a new VM in this group."""
        config = json.loads(re.search(r'(?m)^\{"provider".*', self.user_data(label))[0])
        control, now = Control(self.bucket, config["name"]), time.time()
        number = len(control.vms()) + 1
        vm = Heartbeat(number=number, launch=config["launch"], started=now, beat=now, spend=0, **fields)
        self.bucket.write(f"{control.prefix}/vms/{number:04}.json", vm.to_json().encode())

    @contextlib.contextmanager
    def _beating(self):
        """Inside, each group that comes to want a VM gets a first heartbeat, as if one had booted."""
        done, heard = threading.Event(), self.wanting()

        def watch():
            while not done.wait(0.2):
                if not self.beats:
                    continue
                for label in self.wanting() - heard:
                    heard.add(label)
                    self.beat(label)

        (watcher := threading.Thread(target=watch)).start()
        try:
            yield
        finally:
            done.set()
            watcher.join()

    def run(self, name="run"):
        backend = backend_class(self.cloud).logged_in()
        return RentedRun(backend, backend.launches(name)[-1])

    def user_data(self, label):
        if self.kind.name != "aws":
            return self.gateway.groups[label]["boot_script"]
        (version,) = self.client("ec2").describe_launch_template_versions(LaunchTemplateName=label)[
            "LaunchTemplateVersions"
        ]
        return gzip.decompress(base64.b64decode(version["LaunchTemplateData"]["UserData"])).decode()

    def boot(self, name="run", **world):
        """What the group does when it wants a VM: a new one, with an empty disk."""
        run = self.run(name)
        assert run.group().wanted == 1
        self.gateway.event = None
        env = {key: value for key, value in os.environ.items() if key.startswith(PASSED_TO_CONTAINERS)}
        self.discard_vm()
        vm = Vm("vm", self.cloud, settings={"gateway": self.gateway.url, "pace": 0.1}, container_env=env, **world)
        self.vms.append(vm)
        return vm.boot(self.user_data(run.launch.label))

    def discard_vm(self):
        if self.vms:
            self.vms[-1].kill()
            self.vms[-1].root = self.vms[-1].root.rename(self.vms[-1].root.with_name(f"vm-{len(self.vms)}"))


def _account(cloud, gateway, request, monkeypatch):
    runs.write_recipe()
    data.shards("shards", [7, 4, 2], ((32, 32), (32, 32), (64, 24)))
    opened = Account(cloud, gateway, request, monkeypatch)
    request.addfinalizer(opened.discard_vm)
    return opened


@pytest.fixture(params=CLOUDS)
def account(request, gateway, monkeypatch):
    return _account(request.param, gateway, request, monkeypatch)


@pytest.fixture
def azure(request, gateway, monkeypatch):
    return _account("azure", gateway, request, monkeypatch)


@pytest.fixture
def aws(request, gateway, monkeypatch):
    return _account("aws", gateway, request, monkeypatch)


@pytest.fixture
def gcp(request, gateway, monkeypatch):
    return _account("gcp", gateway, request, monkeypatch)
