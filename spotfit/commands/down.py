"""`down`: ends one run, or all that Spotfit has in the user's accounts."""

from collections.abc import Sequence

from spotfit.backends.logins import find_logins
from spotfit.commands.found_run import find_run
from spotfit.commands.target_names import backend_name
from spotfit.errors import SpotfitError


def down_run(run: str | None, recipe_name: str | None, overrides: Sequence[str], on: str | None, *, now: bool) -> None:
    find_run(run, recipe_name, overrides, on).down(now)


def down_everything(on: str | None, yes: bool) -> None:
    """Ends every run on the named backend, or on each that has a login. Results stay."""
    backends = find_logins(backend_name(on)).backends
    if not backends:
        raise SpotfitError("This machine is logged in to no cloud.\nLog in, and name the cloud with --on.")
    for backend in backends:
        backend.remove_everything(yes)
