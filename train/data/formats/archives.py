"""Shards as plain tars, which can be read at any offset. Compressed tars are turned into them."""

import tarfile
from pathlib import Path
from typing import IO, Any, NamedTuple

from spotfit.errors import SpotfitError
from spotfit.paths import BUNDLE
from train.data.formats.compression import STREAM_ERRORS, Unpacked, breaks_off, decompressed

_CHUNK_BYTES = 64 << 10
_NOT_A_TAR = "is not a tar shard.\nGive it the ending of its format."
# What users name in place of a shard, by its first bytes.
_MISTAKES = {
    b"7z\xbc\xaf\x27\x1c": "is a 7z archive, which Spotfit cannot read.\nUnpack it, and name the folder.",
    b"Rar!\x1a\x07": "is a rar archive, which Spotfit cannot read.\nUnpack it, and name the folder.",
    b"version https://git-lfs": "is a Git LFS pointer.\nRun `git lfs pull`.",
    b"<": "is a web page.\nUse the address of the file itself.",
}


class Fault(NamedTuple):
    """What is wrong with a shard's compressed stream."""

    cause: str
    spoils_all: bool
    """Whether any of its bytes may be wrong, as when its checksum fails. Otherwise it only breaks off."""


def is_plain_tar(path: Path) -> bool:
    """Whether the file is an uncompressed tar. One that is empty or starts with zeros is a tar with no members."""
    with path.open("rb") as file:
        block = file.read(tarfile.BLOCKSIZE)
    try:
        tarfile.TarInfo.frombuf(block, "utf-8", "replace")
    except tarfile.HeaderError:
        return not block.strip(b"\0")
    return True


def decompress_tar(source: Path, tar: IO[bytes], name: str, if_no_tar: str = _NOT_A_TAR) -> Fault | None:
    """Writes the compressed tar at `source` to `tar`. If it is none, the error is its `name` and `if_no_tar`."""
    with source.open("rb") as file:
        head = file.read(64)
        file.seek(0)
        if (stream := decompressed(file)) is file:
            mistake = next((text for magic, text in _MISTAKES.items() if head.startswith(magic)), if_no_tar)
            raise SpotfitError(f"{name} {mistake}")
        fault = _copy_what_survives(Unpacked(stream, file, name), tar)
    tar.flush()
    if not is_plain_tar(Path(tar.name)):
        if not fault:
            raise SpotfitError(f"{name} {if_no_tar}")
        tar.truncate(0)
    return fault


def _copy_what_survives(stream: Unpacked, out: IO[bytes]) -> Fault | None:
    """Copies a stream up to its end, where its checksum is checked, or up to its first fault."""
    while True:
        try:
            chunk = stream.read(_CHUNK_BYTES)
        except STREAM_ERRORS as error:
            return Fault(str(error), spoils_all=not breaks_off(error))
        if not chunk:
            return None
        out.write(chunk)


def raw_mode() -> Any:
    """The patched `datasets`' reader of tar shards, which gives each member's offset."""
    from datasets.packaged_modules.webdataset.webdataset import WebDataset

    if not hasattr(WebDataset, "read_raw"):
        raise SpotfitError(f"`datasets` lacks Spotfit's patch.\nRun: python {BUNDLE / 'patches/apply.py'}")
    return WebDataset.read_raw
