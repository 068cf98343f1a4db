"""The run that a command means, and the target that this machine last sent it to."""

import os
from pathlib import Path

import xxhash

from spotfit.errors import SpotfitError, did_you_mean
from spotfit.paths import cache_folder
from spotfit.runfolder.folder import RunFolder
from spotfit.storage.store import replacing


def existing_run(location: str) -> RunFolder:
    if not (run := RunFolder(location)).read_recipe():
        parent, _, last = location.rpartition("/")
        hint = did_you_mean(last, set(os.listdir(parent)) - {last}) if os.path.isdir(parent) else ""
        raise SpotfitError(
            f"There is no run at {location}.{hint}\nName one with --run or --recipe, and its target with --on."
        )
    return run


def _note(location: str) -> Path:
    return cache_folder() / "targets" / xxhash.xxh3_64_hexdigest(os.fsencode(location))


def remember_target(location: str, target: str) -> None:
    with replacing(_note(location)) as partial:
        partial.write_text(target)


def remembered_target(location: str) -> str | None:
    return _note(location).read_text() if _note(location).exists() else None
