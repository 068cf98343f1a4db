"""The paths at which a script finds the recipe's data."""

import os
import re
from pathlib import Path

import xxhash

from spotfit.inputs.shards import Shard
from spotfit.recipe.schema import Source
from spotfit.storage.files import File, own_names
from spotfit.storage.locks import locked
from spotfit.storage.patterns import split_pattern
from spotfit.storage.seals import is_sealed, seal
from spotfit.storage.transfers import download
from train.session import Session

_MISREAD = re.compile(r"[:*?\[{\ud800-\udfff]")  # the last are bytes that are not UTF-8


def local_paths(sources: list[Source], shards: list[Shard], session: Session) -> str:
    """A path on this machine for each source, joined as in PATH. A remote source is downloaded."""
    paths = []
    for number, source in enumerate(sources):
        files = [shard.file for shard in shards if shard.source == number]
        is_local = files[0].is_local
        paths.append(plain_path(source.path, session.work) if is_local else _downloaded(source, files, session.scratch))
    return os.pathsep.join(paths)


def plain_path(location: str, work: Path) -> str:
    """A local path or glob, through a link if a script might split it at a colon, or take a name for a pattern."""
    literal, pattern = split_pattern(location)
    if not (_MISREAD.search(literal) and os.path.exists(literal)):
        return location
    name = _MISREAD.sub("_", Path(literal).name)  # libraries tell a file's format by its name
    link = work / "script-links" / xxhash.xxh3_64_hexdigest(os.fsencode(literal)) / name
    if not link.is_symlink():
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(literal)
    return str(link / pattern)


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
