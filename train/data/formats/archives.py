"""Shards as plain tars, which can be read at any offset. Compressed tars and Parquet files are turned into them."""

import io
import json
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from spotfit.console import size_text
from spotfit.errors import SpotfitError, first_few
from spotfit.inputs.limits import MAX_UNPACK_RATIO, MAX_UNPACKED_BYTES
from spotfit.paths import BUNDLE
from train.data.formats.compression import STREAM_ERRORS, decompressed
from train.data.formats.parquet import PARQUET_MAGIC, open_parquet

_ALWAYS_ALLOWED_BYTES = 64 << 20
_CHUNK_BYTES = 64 << 10
_NOT_A_SHARD = "is not a tar shard or a Parquet file.\nName shards or a folder of pictures; tables go in data.metadata."
# What users name in place of a shard, by its first bytes.
_MISTAKES = {
    b"PK\x03\x04": "is a zip file.\nUnzip it and name the folder.",
    b"version https://git-lfs": "is a Git LFS pointer.\nRun `git lfs pull`.",
    b"<": "is a web page.\nUse the address of the file itself.",
}


def is_plain_tar(path: Path) -> bool:
    """Whether the file is an uncompressed tar. One that is empty or starts with zeros is a tar with no members."""
    with path.open("rb") as file:
        block = file.read(tarfile.BLOCKSIZE)
    try:
        tarfile.TarInfo.frombuf(block, "utf-8", "replace")
    except tarfile.HeaderError:
        return not block.strip(b"\0")
    return True


def unpack(source: Path, tar: Path, name: str, key_column: str, most_bytes: int) -> None:
    """Writes the shard at `source` as a plain tar, and stops if that outgrows the limits.

    `name` is for messages, and `key_column` is the Parquet column that names the samples.
    """
    limit = min(MAX_UNPACKED_BYTES, most_bytes, _ALWAYS_ALLOWED_BYTES + MAX_UNPACK_RATIO * source.stat().st_size)
    with source.open("rb") as file, tar.open("wb") as out:

        def check_size() -> None:
            if out.tell() > limit:
                raise SpotfitError(
                    f"{name} unpacks to over {size_text(limit)}.\n"
                    "Repack it as smaller plain tars, or raise data.disk_gb. docs/data.md gives the limits."
                )

        head = file.read(64)
        file.seek(0)
        if head.startswith(PARQUET_MAGIC):
            _parquet_to_tar(source, out, name, key_column, check_size)
        elif (stream := decompressed(file)) is not file:
            _copy_what_survives(stream, out, check_size)
        else:
            mistake = next((text for magic, text in _MISTAKES.items() if head.startswith(magic)), _NOT_A_SHARD)
            raise SpotfitError(f"{name} {mistake}")
    if not is_plain_tar(tar):
        raise SpotfitError(f"{name} {_NOT_A_SHARD}")


def _copy_what_survives(stream: Any, out: IO[bytes], check_size: Callable[[], None]) -> None:
    """Copies a stream up to its first fault. That leaves a tar that is cut short, which indexing reports."""
    read = stream.read if isinstance(stream, pa.NativeFile) else stream.read1
    while True:
        try:
            chunk = read(_CHUNK_BYTES)
        except STREAM_ERRORS:
            return
        if not chunk:
            return
        out.write(chunk)
        check_size()


def _parquet_to_tar(source: Path, out: IO[bytes], name: str, key_column: str, check_size: Callable[[], None]) -> None:
    """Writes each row as a sample: its picture, its other columns as JSON, and its key if it has one."""
    try:
        table = open_parquet(source)
        pictures = [column.name for column in table.schema_arrow if _holds_bytes(column.type)]
        if not pictures:
            raise SpotfitError(
                f"{name} has no column of pictures, only {first_few(table.schema_arrow.names, 12)}.\n"
                "Pictures that are given by address must be downloaded and packed first."
            )
        picture = next((column for column in pictures if column.lower() in ("image", "jpg", "png")), pictures[0])
        columns = [column for column in table.schema_arrow.names if column == picture or column not in pictures]
        keys = [column for wanted in (key_column, "__key__") for column in columns if column.lower() == wanted.lower()]
        rows = (row for batch in table.iter_batches(32, columns=columns) for row in batch.to_pylist())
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
                check_size()
    except pa.ArrowException as error:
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
