"""A service account's key, and gcp-storage-emulator for the buckets."""

import json
import os
import uuid
from functools import cache
from pathlib import Path

import requests

from spotfit.backends.gcp.gcp_provider import Gcp
from tests.support.logins import TOFU

CATALOGUE = [
    f"a2-highgpu-1g,{zone},{price},12,85,1,A100,40,True" for zone, price in (("us-central1-a", 2), ("us-east1-a", 3))
]


@cache
def _private_key():
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import rsa

    return rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def write_login(gateway, setenv):
    """Returns the name of its project, which is new."""
    login = {
        "type": "service_account",
        "project_id": (project := f"p{uuid.uuid4().hex[:8]}"),
        "private_key": _private_key().decode(),
    }
    login |= {"client_email": "me@test", "token_uri": f"{gateway.url}/oauth2.googleapis.com/token"}
    Path("login.json").write_text(json.dumps(login))
    setenv("GOOGLE_APPLICATION_CREDENTIALS", os.path.abspath("login.json"))
    return project


def log_in(account):
    account.add_programs(tofu=TOFU)
    project = write_login(account.gateway, account.setenv)
    account.setenv("STORAGE_EMULATOR_HOST", url := account.request.getfixturevalue("gcs_emulator"))
    account.gateway.forward["storage.googleapis.com"] = (url,)
    requests.post(f"{url}/storage/v1/b?project=x", json={"name": Gcp(project).bucket}).raise_for_status()
