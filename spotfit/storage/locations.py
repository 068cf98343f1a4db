"""What a location's text says: its scheme, its account, its login. A location is a local path or an address."""

import os
import re

from spotfit.errors import SpotfitError
from spotfit.masking import masked_address

STORE_EXTRAS = {"s3": "aws", "gs": "gcp", "az": "azure"}  # each scheme, and the pip extra that brings its SDK
# What the stores' SDKs, the Hub's client and W&B read their settings from.
SETTING_PREFIXES = ("AWS_", "AZURE_", "GOOGLE_", "GCE_", "STORAGE_EMULATOR_", "NO_GCE_", "FSSPEC_", "HF_", "WANDB_")


class MissingLibrary(SpotfitError):
    """This interpreter lacks a store's SDK. The trainer's environment has them all."""


def scheme_of(location: str) -> str:
    """`s3` for `s3://bucket/path`, and the empty string for a local path."""
    match = re.match(r"([A-Za-z][\w+]*)://", location)
    return match[1].lower() if match else ""


def uses_vm_identity(location: str) -> bool:
    """Whether this store is opened as the VM itself. `$SPOTFIT_IDENTITY` holds the scheme for which that is so."""
    return scheme_of(location) == os.environ.get("SPOTFIT_IDENTITY")


def check_no_login(location: str) -> None:
    """Refuses a login or a signature in the address of a store. Its SDK would take that for a part of a name."""
    if masked_address(location) != location:
        raise SpotfitError(
            f"{location} holds a login or a signature, which only an https:// address of a file can.\n"
            f"Take it out. {login_advice(location)}"
        )


def azure_account(location: str) -> str | None:
    """The storage account: the one in `az://container@account/path`, or else the environment's."""
    in_login = re.search(r"AccountName=(\w+)", os.environ.get("AZURE_STORAGE_CONNECTION_STRING", ""))
    named = re.match(r"az://[^/@]*@(\w+)", location) or in_login
    return named[1] if named else os.environ.get("AZURE_STORAGE_ACCOUNT_NAME")


def login_advice(location: str) -> str:
    """A sentence on how to get access to this location."""
    return {
        "s3": "Run `aws configure`, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.",
        "gs": "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS.",
        "az": "Write az://container@account/path and run `az login`, or set AZURE_STORAGE_CONNECTION_STRING.",
        "ssh": "Log in with a key, as by ssh-copy-id.",
        "hf": "Accept its terms on its Hub page, then run `hf auth login` or set HF_TOKEN.",
    }.get(scheme_of(location), "Check the address, and that its signature has not expired.")
