"""The fsspec file system behind an object store's address, logged in as the user or as the VM."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from spotfit.errors import SpotfitError
from spotfit.storage.locations import (
    STORE_EXTRAS,
    MissingLibrary,
    azure_account,
    check_no_login,
    login_advice,
    scheme_of,
    uses_vm_identity,
)
from spotfit.storage.retry import with_retries

AZURE_CONCURRENCY = 16  # blocks of 4 MB; adlfs would take an eighth of the limit on open files
_AZURE_LOGINS = ("AZURE_STORAGE_CONNECTION_STRING", "AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_SAS_TOKEN")


def object_store(location: str) -> tuple[Any, str]:
    """The fsspec file system of an object store's address, and the path in it."""
    import fsspec

    scheme = scheme_of(location)
    if scheme not in STORE_EXTRAS:
        raise SpotfitError(f"{location}: {scheme}:// cannot be used here.\nUse a folder, az://, gs:// or s3://.")
    check_no_login(location)
    if scheme == "gs":
        # gcsfs's default variant asks Google's gRPC control plane about every bucket.
        os.environ.setdefault("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
        logging.getLogger("gcsfs").setLevel(logging.CRITICAL)
    options = _options_for(location)
    path = re.sub(r"^([^/@]*)@[^/]*", r"\1", location.split("://", 1)[1]).rstrip("/")  # without Azure's @account
    try:
        if scheme == "az":
            _read_azure_names_literally()
        with _without_other_azure_logins(location):
            if uses_vm_identity(location):
                return with_retries(location, lambda: fsspec.filesystem(scheme, **(_vm_login(scheme) | options))), path
            return fsspec.filesystem(scheme, **options), path
    except ImportError:
        raise MissingLibrary(
            f"{location} needs a library that is not installed.\n"
            f"In Spotfit's folder, run: pip install '.[{STORE_EXTRAS[scheme]}]'"
        ) from None
    except ValueError as error:
        raise SpotfitError(f"{location}: {error}\n{login_advice(location)}") from None


@cache
def _read_azure_names_literally() -> None:
    """adlfs parses each name as a URL, so that every file under `cats #2/` would be the one blob `cats `."""
    import fsspec
    from adlfs import AzureBlobFileSystem

    class LiteralNames(AzureBlobFileSystem):
        @classmethod
        def _strip_protocol(cls, path: str) -> str:
            return path.lstrip("/")  # `object_store` has removed the scheme and the account

    fsspec.register_implementation("az", LiteralNames, clobber=True)


def _options_for(location: str) -> dict[str, Any]:
    options: dict[str, Any] = {"use_listings_cache": False}
    if scheme_of(location) == "gs" and os.environ.get("STORAGE_EMULATOR_HOST"):
        options["token"] = "anon"
    if scheme_of(location) == "az":
        account = azure_account(location)
        own_login = os.environ.get(f"AZURE_STORAGE_CONNECTION_STRING_{account}".upper())
        options.update(anon=False, account_name=account, connection_string=own_login, max_concurrency=AZURE_CONCURRENCY)
    return options


@contextmanager
def _without_other_azure_logins(location: str) -> Iterator[None]:
    """Hides the environment's Azure login if it is another account's, because adlfs would take it all the same."""
    hidden = {}
    if scheme_of(location) == "az" and azure_account(location) != azure_account("az://"):
        hidden = {name: os.environ.pop(name) for name in _AZURE_LOGINS if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _vm_login(scheme: str) -> dict[str, Any]:
    """The options that insist on the VM's own identity, whose metadata service can miss a request.

    Left alone after such a miss, s3fs keeps a client with no keys for good, and gcsfs goes on anonymously.
    """
    if scheme == "s3":
        return {"session": _aws_session_with_keys(os.getpid())}
    if scheme == "gs":
        return {"token": "cloud"}
    return {}


@cache
def _aws_session_with_keys(process: int) -> Any:
    """An AWS session that has fetched its keys. Each process has its own, since it belongs to an event loop."""
    from aiobotocore.session import AioSession
    from fsspec.asyn import get_loop, sync

    session = AioSession()
    if not sync(get_loop(), session.get_credentials):
        raise ConnectionError("the metadata service gives no keys")
    return session
