"""The run that a command means, and the target that this machine last sent it to."""

import os
from pathlib import Path

import xxhash

from spotfit.errors import SpotfitError, did_you_mean
from spotfit.paths import cache_folder
from spotfit.runfolder.folder import RunFolder
from spotfit.storage.store import replacing


def existing_run(location: str) -> RunFolder:
    """The run at this location. If there is none, the error suggests one beside it."""
    run = RunFolder(location)
    if not run.exists():
        parent, _, last = location.rpartition("/")
        hint = did_you_mean(last, set(os.listdir(parent)) - {last}) if os.path.isdir(parent) else ""
        raise SpotfitError(
            f"There is no run at {location}.{hint}\nName one with --run or --recipe, and its target with --on."
        )
    return run


def _note(location: str) -> Path:
    """The file in this machine's cache that names the run's target."""
    return cache_folder() / "targets" / xxhash.xxh3_64_hexdigest(os.fsencode(location))


def remember_target(location: str, target: str) -> None:
    """Notes where the run was sent, so that later commands need no `--on`."""
    with replacing(_note(location)) as partial:
        partial.write_text(target)


def remembered_target(location: str) -> str | None:
    return _note(location).read_text() if _note(location).exists() else None
