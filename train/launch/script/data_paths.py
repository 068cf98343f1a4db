"""The paths at which a script finds the recipe's data."""

import os
from pathlib import Path

import xxhash

from spotfit.inputs.shards import Shard
from spotfit.recipe.schema import Source
from spotfit.storage.files import File, own_names
from spotfit.storage.locks import locked
from spotfit.storage.seals import is_sealed, seal
from spotfit.storage.transfers import download
from train.session import Session


def local_paths(sources: list[Source], shards: list[Shard], session: Session) -> str:
    """A path on this machine for each source, joined as in PATH. A remote source is downloaded."""
    paths = []
    for number, source in enumerate(sources):
        files = [shard.file for shard in shards if shard.source == number]
        paths.append(source.path if files[0].is_local else _downloaded(source, files, session.scratch))
    return os.pathsep.join(paths)


def _downloaded(source: Source, files: list[File], scratch: Path) -> str:
    identity = repr([(file.name, file.stamp) for file in files])
    folder = scratch / "script-data" / xxhash.xxh3_64_hexdigest(identity.encode())
    paths = [folder / os.path.normpath(f"/{name}").lstrip("/") for name in own_names(files)]
    # The seal lies beside the lock, out of the script's sight, and does not cover what the script adds to the folder.
    with locked(lock := folder.with_suffix(".lock")):
        if not is_sealed(lock, *paths):
            for file, path in zip(files, paths, strict=True):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.unlink(missing_ok=True)
                download(file, path)
            seal(lock, *paths)
    is_one_file = len(files) == 1 and source.path.partition("?")[0].endswith(paths[0].name)
    return str(paths[0] if is_one_file else folder)
