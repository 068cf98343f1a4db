"""The names that `--on` and `compute.target` take. It imports nothing slow, since the help of `--on` lists them."""

from typing import TYPE_CHECKING

from spotfit.backends.backend_registry import BACKENDS
from spotfit.errors import SpotfitError, did_you_mean

if TYPE_CHECKING:
    from spotfit.recipe import Recipe

NATIVE, LOCAL, CHEAPEST, SLURM = "native", "local", "cheapest", "slurm"
SSH_PREFIX = "ssh://"
NAMED_TARGETS = (NATIVE, LOCAL, *BACKENDS, CHEAPEST, SLURM)
LAST_TARGETS_TEXT = f"{', '.join(BACKENDS)}, {CHEAPEST} or {SLURM}"
"""The end of a sentence that lists every target, after those on this machine and SSH."""


def target_name(on: str | None, recipe: "Recipe | None") -> str | None:
    """The target that `--on` names, else the recipe's, else None. An unknown name is an error."""
    name = (on or (recipe.compute.target if recipe else None) or "").strip()
    if not name:
        return None
    if name.startswith(SSH_PREFIX):
        return name
    if name.lower() not in NAMED_TARGETS:
        setting, hint = "--on" if on else "compute.target", did_you_mean(name, NAMED_TARGETS)
        raise SpotfitError(
            f"{setting} is {name}, which is no target of this version.{hint}\n"
            f"Use {NATIVE}, {LOCAL}, {SSH_PREFIX}user@host, {LAST_TARGETS_TEXT}."
        )
    return name.lower()


def backend_name(on: str | None) -> str | None:
    """The backend that `--on` names beside `--all`. None means every one."""
    name = target_name(on, None)
    if name and name not in BACKENDS:
        raise SpotfitError(f"--on is {name}, but --all is about a cloud account.\nName the run with --run.")
    return name
