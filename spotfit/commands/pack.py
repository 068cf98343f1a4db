"""`pack`: a folder of pictures and captions becomes WebDataset shards."""

from dataclasses import asdict

from spotfit.commands.flags import count_flag, path_flag, print_json
from spotfit.errors import SpotfitError
from spotfit.inputs.packed_samples import Conversion
from spotfit.inputs.packer import PackSizes, pack_whole_folder
from spotfit.recipe.schema import text_codec


def pack_folder(
    source: str | None,
    out: str | None,
    *,
    max_side: str | None,
    encoding: str | None,
    quality: str,
    first_line: bool,
    text_encoding: str | None,
    shard_mb: str,
    shard_samples: str,
    workers: str | None,
    as_json: bool,
    masks: str | None = None,
) -> None:
    """The arguments are the flags as they were typed."""
    packed = pack_whole_folder(
        path_flag("source", source),
        path_flag("out", out),
        Conversion(
            max_side=count_flag("max-side", max_side) if max_side else None,
            encoding=encoding.lower() if encoding else None,
            quality=count_flag("quality", quality),
            first_line=first_line,
        ),
        PackSizes(
            shard_mb=count_flag("shard-mb", shard_mb),
            shard_samples=count_flag("shard-samples", shard_samples),
            workers=count_flag("workers", workers) if workers else None,
        ),
        _encoding_flag(text_encoding) if text_encoding else None,
        path_flag("masks", masks) if masks else None,
    )
    if as_json:
        print_json(asdict(packed))


def _encoding_flag(name: str) -> str:
    try:
        return text_codec(name)
    except ValueError as error:
        raise SpotfitError(f"--encoding is {name}.\nIt {error}. For the pictures, use --format.") from None
