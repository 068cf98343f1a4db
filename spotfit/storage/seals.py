"""Checksums for files that can be made again, such as those in scratch, so that a damaged one is never used."""

import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import xxhash

from spotfit.storage.locks import locked


def checksum(*paths: Path) -> str:
    """One checksum of the contents of these files, and of the names and contents of all in these folders."""
    digest = xxhash.xxh3_128()
    for path in paths:
        files = sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]
        for file in files:
            digest.update(os.fsencode(file.relative_to(path)))
            with file.open("rb") as stream:
                digest.update(hashlib.file_digest(stream, xxhash.xxh3_128).digest())
    return digest.hexdigest()


def _seal_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.seal")


def seal(*paths: Path) -> None:
    """Notes the checksum of finished files or folders, beside the first. A torn note only has them made again."""
    _seal_of(paths[0]).write_text(checksum(*paths))


def unseal(path: Path) -> None:
    _seal_of(path).unlink(missing_ok=True)


def is_sealed(*paths: Path) -> bool:
    """Whether these are exactly as they were when they were sealed together."""
    try:
        return _seal_of(paths[0]).read_bytes() == checksum(*paths).encode()
    except FileNotFoundError:
        return False


def sealed_folder(folder: Path, fill: Callable[[Path], object]) -> Path:
    """The folder, which `fill` makes anew if it is missing or damaged. Several processes may ask at once."""
    with locked(folder.with_name(f"{folder.name}.lock")):
        if not is_sealed(folder):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(exist_ok=True)
            fill(folder)
            seal(folder)
    return folder
