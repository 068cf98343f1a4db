"""A sample's mask: where the index finds it, and its values within the sample's crop."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from spotfit.inputs.mask_pixels import decode_alpha, decode_mask
from spotfit.inputs.picture_files import Header
from spotfit.inputs.remarks import Remark
from spotfit.recipe.schema import Data
from spotfit.specs.source_accounts import no_mask_error
from train.data.pictures.framing import covering, framing_of
from train.data.staged_shard import StagedShard

MASK_COLUMNS = {
    "mask": pa.string(),  # `file`, `alpha`, or null for none
    "mask_container": pa.string(),
    "mask_offset": pa.int64(),
    "mask_size": pa.int64(),
}
NO_MASK = Remark("Pictures with no mask are trained whole", "picture")
STRETCHED = Remark(
    "Masks of another shape than their picture are stretched to fit", "mask", "See them in `spotfit inspect`."
)


def read_mask_file(shard: StagedShard, row: dict[str, Any]) -> bytes | None:
    """The bytes of the sample's mask file, if it has one."""
    if row["mask"] != "file":
        return None
    return shard.read({name: row[f"mask_{name}"] for name in ("container", "offset", "size")})


def mask_to_size(
    picture: bytes, mask_file: bytes | None, header: Header, size: tuple[int, int], anchor: tuple[float, float]
) -> np.ndarray:
    """The mask, cropped as `decode_to_size` crops its picture. With no file, it is the picture's alpha."""
    whole = decode_alpha(picture, header) if mask_file is None else decode_mask(mask_file, header)
    original = (header.width, header.height)
    cover, (left, top) = covering(original, size), framing_of(original, size, anchor).corner
    edges = np.array([(left, top), (left + size[0], top + size[1])]) * whole.size / cover
    return np.array(whole.resize(size, Image.Resampling.BOX, tuple(edges.ravel().tolist())))


def check_some_are_masked(data: Data, indexes: Iterable[pa.Table]) -> None:
    """Refuses `data.masks` if none of these usable pictures has a mask."""
    if data.masks and not any(pc.count(rows["mask"]).as_py() for rows in indexes):
        raise no_mask_error(data)
