"""The stores, as the container on a cloud's VM opens them: with a login from the metadata service."""

import os
import subprocess
import sys

import pytest

from spotfit.backends.aws.aws_provider import Aws
from spotfit.errors import SpotfitError, TransientError
from spotfit.storage.retry import with_retries
from tests.support import runs

WRITE = """
import sys
from spotfit.console import plain_errors
from spotfit.storage.store import open_store
with plain_errors():
    open_store(sys.argv[1]).write("name", b"content")
"""


def write_from_a_container(location, env, without):
    env = {name: value for name, value in os.environ.items() if name not in without} | env
    done = subprocess.run([sys.executable, "-c", WRITE, location], env=env, cwd=runs.ROOT, capture_output=True)
    assert b"Traceback" not in done.stderr, done.stderr.decode()
    return done.returncode


@pytest.mark.servers
@pytest.mark.parametrize(("missed", "patience", "status"), [(12, "60", 0), (10**6, "1", 75)])
def test_on_aws_a_missed_metadata_request_is_repeated_and_an_outage_leads_to_a_restart(
    s3_bucket, gateway, missed, patience, status
):
    gateway.aws.missed = missed
    env = Aws("123456789012").container_env("us-east-1", {})
    env |= {"SPOTFIT_IDENTITY": "s3", "SPOTFIT_PATIENCE": patience}
    env["AWS_EC2_METADATA_SERVICE_ENDPOINT"] = f"{gateway.url}/169.254.169.254/"
    without = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_EC2_METADATA_DISABLED")
    assert write_from_a_container(s3_bucket, env, without) == status


def test_on_gcp_a_missed_token_does_not_make_it_anonymous(gateway, monkeypatch):
    from google.auth.compute_engine import _metadata

    from spotfit.storage.file_systems import object_store

    monkeypatch.setattr(_metadata, "_GCE_METADATA_HOST", gateway.url.removeprefix("http://"))
    monkeypatch.delenv("STORAGE_EMULATOR_HOST")
    monkeypatch.setenv("SPOTFIT_IDENTITY", "gs")
    monkeypatch.setenv("SPOTFIT_PATIENCE", "0")
    with pytest.raises(TransientError):
        object_store("gs://bucket")
    assert gateway.requests


@pytest.mark.parametrize(("identity", "kind"), [("az", TransientError), ("s3", SpotfitError)])
def test_a_missing_token_passes_only_in_the_store_of_the_vms_own_cloud(monkeypatch, identity, kind):
    from azure.identity import CredentialUnavailableError

    def ask():
        raise CredentialUnavailableError("ManagedIdentityCredential authentication unavailable")

    monkeypatch.setenv("SPOTFIT_IDENTITY", identity)
    monkeypatch.setenv("SPOTFIT_PATIENCE", "0")
    with pytest.raises(SpotfitError) as caught:
        with_retries("az://container@account", ask)
    assert caught.type is kind


@pytest.mark.servers
@pytest.mark.parametrize("bucket", ["az"], indirect=True)
def test_an_upload_to_azure_holds_only_a_part_of_its_file_in_memory(bucket, tmp_path):
    import tracemalloc

    from spotfit.storage.store import open_store

    store, size = open_store(bucket), 200 << 20
    with (tmp_path / "checkpoint").open("wb") as file:
        file.truncate(size)
    tracemalloc.start()
    try:
        store.upload(tmp_path / "checkpoint", "checkpoint")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    store.remove("checkpoint")
    assert peak < 0.6 * size
