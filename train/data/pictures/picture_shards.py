"""Turns any shard of pictures into the plain tar that an index reads."""

from pathlib import Path
from typing import IO

from spotfit.inputs.remarks import Remarks
from spotfit.inputs.shards import Shard
from spotfit.recipe.schema import Data, Source
from train.data.formats.archives import Fault, decompress_tar
from train.data.formats.columnar import is_columnar
from train.data.formats.picture_columns import copy_rows
from train.data.formats.picture_zips import copy_zip
from train.data.formats.sample_tars import SampleTar
from train.data.formats.zipped_folder import is_zip

_NOT_A_SHARD = (
    "is not a tar shard, a zip, or a Parquet or Arrow file.\n"
    "Name shards or a folder of pictures; tables go in data.metadata."
)


def unpack_pictures(
    shard: Shard, source: Source, data: Data, fetched: Path, tar: IO[bytes], remarks: Remarks
) -> Fault | None:
    """Writes the shard, whose bytes are at `fetched`, to `tar`. Its content decides what it is, and not its name."""
    with fetched.open("rb") as file:
        head = file.read(8)
    samples = SampleTar(tar)
    if is_columnar(head):
        copy_rows(
            fetched, samples, shard, remarks, image=data.image, key_column=data.key, takes_masks=data.takes_mask_files
        )
    elif is_zip(shard.name, fetched):
        copy_zip(
            fetched,
            samples,
            shard,
            remarks,
            encoding=data.encoding,
            own_name_counts=source.takes_folder_name,
            takes_masks=data.takes_mask_files,
        )
    else:
        return decompress_tar(fetched, tar, shard.name, _NOT_A_SHARD)
    samples.close()
    return None
