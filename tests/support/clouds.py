"""An account in each cloud, on loopback, with a real object-store server.

For AWS, the real OpenTofu and botocore talk to moto. Azure and GCP have no such emulator, so there `tofu` only reports
to the gateway.
"""

import base64
import gzip
import json
import os
import sys
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

import fsspec.config
import pytest
import requests

from benchmarks.servers import Server, free_port
from spotfit.clouds import provider_class
from spotfit.clouds.estate import Estate
from spotfit.clouds.runs import CloudRun
from spotfit.storage.locations import object_store
from tests.support import data, runs
from tests.support.gateway import TOKEN, Gateway
from tests.support.stores import require
from tests.support.vms import Vm

TOFU = f"""#!{sys.executable} -IS
import json, os, sys, urllib.request
if sys.argv[1] == "output":
    print(open("outputs").read())
elif sys.argv[1] != "init":
    call = {{"arguments": sys.argv[1:], "variables": json.load(open("terraform.tfvars.json"))}}
    reply = json.load(urllib.request.urlopen(os.environ["SPOTFIT_CLOUD_GATEWAY"] + "/tofu", json.dumps(call).encode()))
    json.dump({{name: {{"value": value}} for name, value in reply.items()}}, open("outputs", "w"))
"""
AZ = f"""#!/bin/sh
echo '{{"id": "subscription", "accessToken": "{TOKEN}", "expires_on": 4000000000}}'
"""
# Made-up prices, in the columns of gpuhunt's catalogue.
CATALOGUES = {
    "azure": [
        f"Standard_NC24ads_A100_v4,{region},{price},24,220,1,A100,80,True"
        for region, price in (("westus3", 2), ("eastus2", 3))
    ],
    "gcp": [
        f"a2-highgpu-1g,{zone},{price},12,85,1,A100,40,True"
        for zone, price in (("us-central1-a", 2), ("us-east1-a", 3))
    ],
    "aws": ["g4dn.xlarge,us-east-1,2,4,16,1,T4,16,True"],
}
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


class Account:
    def __init__(self, cloud, gateway, request, monkeypatch):
        self.cloud, self.gateway, self.request, self.setenv = cloud, gateway, request, monkeypatch.setenv
        self.vms, self.sets = [], ["image.name=ghcr.io/me/spotfit:cpu-main", "compute.gpu=none"]
        self.setenv("PATH", f"{os.path.abspath('programs')}:{os.environ['PATH']}")
        self.setenv("GPUHUNT_CATALOG_DIR", os.path.abspath("prices"))
        header = "instance_name,location,price,cpu,memory,gpu_count,gpu_name,gpu_memory,spot"
        data.files("prices", {f"{cloud}.csv": "\n".join([header, *CATALOGUES[cloud]])})
        getattr(self, f"_open_{cloud}")()

    def add_programs(self, **scripts):
        for name in scripts:
            (data.files("programs", {name: scripts[name]}) / name).chmod(0o755)

    def _open_gcp(self):
        from cryptography.hazmat.primitives import serialization
        from cryptography.hazmat.primitives.asymmetric import rsa

        self.add_programs(tofu=TOFU)
        key = rsa.generate_private_key(65537, 2048).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        login = {
            "type": "service_account",
            "project_id": (project := f"p{uuid.uuid4().hex[:8]}"),
            "private_key": key.decode(),
        }
        login |= {"client_email": "me@test", "token_uri": f"{self.gateway.url}/oauth2.googleapis.com/token"}
        Path("login.json").write_text(json.dumps(login))
        self.setenv("GOOGLE_APPLICATION_CREDENTIALS", os.path.abspath("login.json"))
        self.setenv("STORAGE_EMULATOR_HOST", url := self.request.getfixturevalue("gcs_emulator"))
        self.gateway.forward["storage.googleapis.com"] = (url,)
        requests.post(
            f"{url}/storage/v1/b?project=x", json={"name": provider_class("gcp")(project).bucket}
        ).raise_for_status()

    def _open_azure(self):
        from azure.storage.blob import BlobServiceClient, generate_account_sas

        self.add_programs(tofu=TOFU, az=AZ)
        provider, login = provider_class("azure")("subscription"), self.request.getfixturevalue("azurite")
        for name, connection in ((provider.state_bucket, login.replace("tests", "state")), (provider.bucket, login)):
            self.setenv(f"AZURE_STORAGE_CONNECTION_STRING_{name.upper()}", connection)
            service = BlobServiceClient.from_connection_string(connection)
            if service.get_container_client("spotfit").exists():
                service.delete_container("spotfit")
            service.create_container("spotfit")
        expiry = datetime.now(UTC) + timedelta(hours=1)
        signature = generate_account_sas("tests", service.credential.account_key, "o", "rwc", expiry)
        self.gateway.forward[r"\w+\.blob\.core\.windows\.net"] = (service.url.rstrip("/"), signature)

    def _open_aws(self):
        import botocore.session

        require("moto_server")
        self.request.getfixturevalue("real_tofu")
        minio, port = self.request.getfixturevalue("minio"), free_port()
        moto = Server(["moto_server", "--host", "127.0.0.1", "--port", str(port)], port, Path("moto").absolute())
        moto.start()
        self.request.addfinalizer(moto.stop)
        store, url = minio.client_settings["AWS_ENDPOINT_URL"], f"http://127.0.0.1:{port}"
        settings = {
            "AWS_ENDPOINT_URL": url,
            "AWS_ENDPOINT_URL_S3": url,
            "AWS_ENDPOINT_URL_SERVICE_QUOTAS": f"{self.gateway.url}/service-quotas",
            # S3 Control puts the account before the host's name, which then resolves nowhere.
            **dict.fromkeys(("HTTP_PROXY", "http_proxy"), url),
            "FSSPEC_S3_ENDPOINT_URL": store,
        }
        for name, value in (minio.client_settings | settings).items():
            self.setenv(name, value)
        fsspec.config.conf["s3"] = {"endpoint_url": store}  # this process has read its settings already
        self.request.addfinalizer(lambda: fsspec.config.conf.pop("s3"))
        self.gateway.forward |= {r"s3\..*": (store,), r"(ssm|api\.ecr|autoscaling)\..*": (url,)}
        provider, files = provider_class("aws")("123456789012"), object_store("s3://any")[0]
        for bucket in (provider.bucket, provider.state_bucket):
            if files.exists(bucket):
                files.rm(bucket, recursive=True)
            files.makedirs(bucket, exist_ok=True)
        self.client = lambda service: botocore.session.get_session().create_client(service, "us-east-1")
        image = self.client("ec2").describe_images(Owners=["amazon"])["Images"][0]["ImageId"]
        self.sets += ["compute.instance=g4dn.xlarge", "compute.region=us-east-1", f"compute.vm_image={image}"]

    def arguments(self, *words, sets=()):
        return [*words, "--on", self.cloud], [*self.sets, *sets]

    def invoke(self, *words, sets=(), **options):
        words, sets = self.arguments(*words, sets=sets)
        return runs.invoke(*words, sets=sets, **({"input": ""} | options))

    def run(self, name="run"):
        estate = Estate(provider_class(self.cloud).logged_in())
        return CloudRun(estate, estate.launches(name)[-1])

    def user_data(self, label):
        if self.cloud != "aws":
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


@pytest.fixture(params=["azure", "gcp", "aws"])
def account(request, gateway, monkeypatch):
    return _account(request.param, gateway, request, monkeypatch)


@pytest.fixture
def azure(request, gateway, monkeypatch):
    return _account("azure", gateway, request, monkeypatch)


@pytest.fixture
def gcp(request, gateway, monkeypatch):
    return _account("gcp", gateway, request, monkeypatch)
