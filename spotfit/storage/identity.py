"""A store that is opened with a VM's own identity, from a metadata service that can miss a request."""

import os
from functools import cache
from typing import Any

from spotfit.storage.retry import with_retries


def open_with_identity(location: str, scheme: str, options: dict[str, Any]) -> Any:
    """Left alone, s3fs keeps a client with no keys for good, and gcsfs goes on anonymously."""
    import fsspec

    def connect() -> Any:
        own: dict[str, Any] = {}
        if scheme == "s3":
            own["session"] = _session_with_keys(os.getpid())
        elif scheme == "gs":
            own["token"] = "cloud"
        return fsspec.filesystem(scheme, **(own | options))

    return with_retries(location, connect)


@cache
def _session_with_keys(process: int) -> Any:
    """One for each process, since it belongs to that process's event loop."""
    from aiobotocore.session import AioSession
    from fsspec.asyn import get_loop, sync

    session = AioSession()
    if not sync(get_loop(), session.get_credentials):
        raise ConnectionError("the metadata service gives no keys")
    return session
