"""Real object-store servers on loopback: MinIO, Azurite and gcp-storage-emulator. `.ci/servers` installs them."""

import base64
import os
import shutil
import uuid

import pytest
import requests

from benchmarks.servers import Minio, Server, free_port
from spotfit.storage.file_systems import object_store


def require(program):
    if not shutil.which(program):
        message = f"{program} is not on PATH; .ci/servers installs it"
        pytest.fail(message) if os.environ.get("REQUIRE_SERVERS") else pytest.skip(message)


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    require("minio")
    with Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    require("azurite-blob")
    port, key = free_port(), base64.b64encode(b"a key for tests").decode()
    command = ["azurite-blob", "--blobPort", str(port), "--inMemoryPersistence", "--skipApiVersionCheck"]
    settings = {"AZURITE_ACCOUNTS": f"tests:{key};state:{key}"}
    with Server([*command, "--disableTelemetry", "--silent"], port, tmp_path_factory.mktemp("azurite"), settings):
        yield f"DefaultEndpointsProtocol=http;AccountName=tests;AccountKey={key};BlobEndpoint=http://127.0.0.1:{port}/tests"


@pytest.fixture(scope="session")
def gcs_emulator(tmp_path_factory):
    require("gcp-storage-emulator")
    port = free_port()
    command = ["gcp-storage-emulator", "start", "--host", "127.0.0.1", "--port", str(port), "--in-memory", "--quiet"]
    with Server(command, port, tmp_path_factory.mktemp("gcs")):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="session")
def moto(tmp_path_factory):
    require("moto_server")
    port = free_port()
    with Server(["moto_server", "--host", "127.0.0.1", "--port", str(port)], port, tmp_path_factory.mktemp("moto")):
        yield f"http://127.0.0.1:{port}"


def _new_bucket(scheme, request, monkeypatch):
    name = f"b{uuid.uuid4().hex[:12]}"
    if scheme == "gs":
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", url := request.getfixturevalue("gcs_emulator"))
        requests.post(f"{url}/storage/v1/b?project=tests", json={"name": name}).raise_for_status()
        return f"gs://{name}"
    if scheme == "az":
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", request.getfixturevalue("azurite"))
    else:
        for setting, value in request.getfixturevalue("minio").client_settings.items():
            monkeypatch.setenv(setting, value)
    object_store(f"{scheme}://{name}")[0].mkdir(name)
    return f"{scheme}://{name}"


@pytest.fixture(params=["s3", "az", "gs"])
def bucket(request, monkeypatch):
    return _new_bucket(request.param, request, monkeypatch)


@pytest.fixture
def s3_bucket(request, monkeypatch):
    return _new_bucket("s3", request, monkeypatch)
