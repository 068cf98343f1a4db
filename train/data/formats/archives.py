"""Shards as plain tars, which can be read at any offset. Compressed tars and Parquet files are turned into them."""

import io
import json
import tarfile
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa

from spotfit.errors import SpotfitError, first_few
from spotfit.paths import BUNDLE
from train.data.formats.columnar import PARQUET_MAGIC, ColumnarFile
from train.data.formats.compression import STREAM_ERRORS, Unpacked, breaks_off, decompressed

_CHUNK_BYTES = 64 << 10
_NOT_A_SHARD = "is not a tar shard or a Parquet file.\nName shards or a folder of pictures; tables go in data.metadata."
# What users name in place of a shard, by its first bytes.
_MISTAKES = {
    b"PK\x03\x04": "is a zip file.\nUnzip it and name the folder.",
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


def unpack(source: Path, tar: IO[bytes], name: str, key_column: str) -> Fault | None:
    """Writes the shard at `source` to `tar` as a plain tar.

    `name` is for messages, and `key_column` is the Parquet column that names the samples.
    """
    fault = None
    with source.open("rb") as file:
        head = file.read(64)
        file.seek(0)
        if head.startswith(PARQUET_MAGIC):
            _parquet_to_tar(source, tar, name, key_column)
        elif (stream := decompressed(file)) is not file:
            fault = _copy_what_survives(Unpacked(stream, file, name), tar)
        else:
            mistake = next((text for magic, text in _MISTAKES.items() if head.startswith(magic)), _NOT_A_SHARD)
            raise SpotfitError(f"{name} {mistake}")
    tar.flush()
    if not is_plain_tar(Path(tar.name)):
        if not fault:
            raise SpotfitError(f"{name} {_NOT_A_SHARD}")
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


def _parquet_to_tar(source: Path, out: IO[bytes], name: str, key_column: str) -> None:
    """Writes each row as a sample: its picture, its other columns as JSON, and its key if it has one."""
    try:
        table = ColumnarFile(source)
        pictures = [column.name for column in table.schema if _holds_bytes(column.type)]
        if not pictures:
            raise SpotfitError(
                f"{name} has no column of pictures, only {first_few(table.schema.names, 12)}.\n"
                "Pictures that are given by address must be downloaded and packed first."
            )
        picture = next((column for column in pictures if column.lower() in ("image", "jpg", "png")), pictures[0])
        columns = [column for column in table.schema.names if column == picture or column not in pictures]
        keys = [column for wanted in (key_column, "__key__") for column in columns if column.lower() == wanted.lower()]
        rows = (row for batch in table.batches(columns=columns) for row in batch.to_pylist())
        with tarfile.open(fileobj=out, mode="w") as archive:
            for number, row in enumerate(rows):
                content = row.pop(picture)
                members = {
                    "image": content["bytes"] if isinstance(content, dict) else content,
                    "json": json.dumps(row, default=str).encode(),
                    "key": str(row[keys[0]]).encode() if keys else None,
                }
                for kind, data in members.items():
                    if data is not None:
                        info = tarfile.TarInfo(f"{number}.{kind}")
                        info.size = len(data)
                        archive.addfile(info, io.BytesIO(data))
                archive.members.clear()  # type: ignore[attr-defined]  # tarfile would keep every header
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if getattr(error, "errno", None):  # the disk's fault, and not the file's
            raise
        raise SpotfitError(f"{name} is a damaged Parquet file ({error}).\nDownload or write it again.") from None


def _holds_bytes(kind: pa.DataType) -> bool:
    """Whether a column holds plain bytes, or the `{bytes, path}` pair in which `datasets` stores a picture."""
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def raw_mode() -> Any:
    """The patched `datasets`' reader of tar shards, which gives each member's offset."""
    from datasets.packaged_modules.webdataset.webdataset import WebDataset

    if not hasattr(WebDataset, "read_raw"):
        raise SpotfitError(f"`datasets` lacks Spotfit's patch.\nRun: python {BUNDLE / 'patches/apply.py'}")
    return WebDataset.read_raw
