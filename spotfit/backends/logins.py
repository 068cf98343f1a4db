"""The backends that this machine is logged in to."""

import contextlib
from typing import NamedTuple

from spotfit.backends.backend import Backend
from spotfit.backends.backend_records import NotLoggedIn
from spotfit.backends.backend_registry import backend_class, backend_classes
from spotfit.errors import SpotfitError


class Logins(NamedTuple):
    """The accounts that were found, and the names of the backends for which there is no login."""

    backends: list[Backend]
    missing: list[str]


def find_logins(named: str | None = None) -> Logins:
    """Every account, or only the named backend's, which must then have one.

    Any fault but a missing login is an error, so that an account that may bill is never passed over.
    """
    if named:
        return Logins([backend_class(named).logged_in()], [])
    logins = Logins([], [])
    for kind in backend_classes():
        try:
            logins.backends.append(kind.logged_in())
        except NotLoggedIn:
            logins.missing.append(kind.name)
    return logins


def usable_backends() -> dict[str, Backend]:
    """The accounts that could rent a machine now, by name. One that fails for any reason is left out."""
    backends = {}
    for kind in backend_classes():
        with contextlib.suppress(SpotfitError):
            backends[kind.name] = kind.logged_in()
    return backends
