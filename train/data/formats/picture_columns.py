"""The samples of a Parquet or Arrow file: each row's picture, with its other columns as JSON."""

import json
from pathlib import Path
from typing import Any

import pyarrow as pa

from spotfit.errors import SpotfitError, did_you_mean, first_few
from spotfit.inputs.mask_files import MASK_MEMBER, is_mask_member
from spotfit.inputs.origins import ORIGIN_MEMBER, Origin
from spotfit.inputs.picture_files import looks_like_picture
from spotfit.inputs.remarks import Remark, Remarks
from spotfit.inputs.shards import Shard
from train.data.formats.columnar import PARQUET_MAGIC, ColumnarFile
from train.data.formats.sample_tars import SampleTar

IMAGE_CHOSEN = Remark("data.image has chosen a picture", topic="count")
ONLY_A_PATH = "its row has only the picture's path"
SEVERAL_PICTURES = "its row has a list of several pictures"
_USUAL_NAMES = ("image", "jpg", "png")
_EMBED = "Write it with `save_to_disk` or `push_to_hub`, or name the pictures' folder and put this in data.metadata."
_OTHER_PICTURES = Remark("Other columns of pictures are left out", "", "To train on one, name it in data.image.")
_OTHER_BYTES = Remark("Columns of bytes that hold no pictures are left out")


def copy_rows(
    path: Path, out: SampleTar, shard: Shard, remarks: Remarks, *, image: str | None, key_column: str, takes_masks: bool
) -> None:
    """Writes each row to `out` as a sample. `image` is `data.image`, and `key_column` names the samples."""
    try:
        _copy_rows(ColumnarFile(path), out, shard, remarks, image, key_column, takes_masks)
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        if getattr(error, "errno", None):  # the disk's fault, and not the file's
            raise
        with path.open("rb") as file:
            kind = "Parquet" if file.read(4) == PARQUET_MAGIC else "Arrow"
        raise SpotfitError(f"{shard.name} is a damaged {kind} file ({error}).\nDownload or write it again.") from None


def _copy_rows(
    table: ColumnarFile,
    out: SampleTar,
    shard: Shard,
    remarks: Remarks,
    image: str | None,
    key_column: str,
    takes_masks: bool,
) -> None:
    binary = [column.name for column in table.schema if _holds_bytes(_item_type(column.type))]
    mask = next(filter(is_mask_member, binary), None) if takes_masks else None
    binary = [column for column in binary if column != mask]
    if shard.as_first_read:
        picture = _first_release_column(table, binary, shard.name, remarks)
    else:
        picture = _picture_column(table, binary, shard.name, image, remarks)
    columns = [column for column in table.schema.names if column == picture or column not in binary]
    keys = [column for wanted in (key_column, "__key__") for column in columns if column.lower() == wanted.lower()]
    class_names = table.class_names
    only_paths = 0
    for row in (row for batch in table.batches(columns=columns) for row in batch.to_pylist()):
        content, problem = _picture_in(row.pop(picture))
        members = {"image": content, f"{MASK_MEMBER}.png": _picture_in(row.pop(mask))[0] if mask else None}
        only_paths += problem == ONLY_A_PATH
        key = str(row[keys[0]]).strip() if keys else None
        names = {column: _names_of(row.get(column), classes) for column, classes in class_names.items()}
        origin = Origin(key=key, class_names=names, problem=problem) if key or names or problem else None
        details = json.dumps(row, default=str).encode()
        out.add_sample(members | {"json": details, ORIGIN_MEMBER: origin.to_member() if origin else None})
    if only_paths and only_paths == out.samples and not shard.as_first_read:
        raise SpotfitError(f"{shard.name} holds only the paths of its pictures, in the column {picture}.\n{_EMBED}")


def _picture_column(table: ColumnarFile, binary: list[str], name: str, image: str | None, remarks: Remarks) -> str:
    """The column to train on, among those of bytes. The others are remarked on."""
    first_rows = next(table.batches(columns=binary), None) if binary else None
    pictures = [column for column in binary if first_rows is None or _may_be_pictures(first_rows[column])]
    usual = [column for column in pictures or binary if column.lower() in _USUAL_NAMES]
    if image:
        chosen = _named_column(binary, pictures, name, image) if binary else None
        remarks.add(IMAGE_CHOSEN)
    elif len(usual) == 1 or len(pictures) == 1:
        chosen = (usual or pictures)[0]
    elif pictures:
        raise SpotfitError(
            f"{name} has several columns of pictures: {first_few(pictures, 12)}.\n"
            "Set data.image to the one to train on."
        )
    else:
        chosen = None
    if chosen is None:
        raise SpotfitError(
            f"{name} has no column of pictures, only {first_few(table.schema.names, 12)}.\n"
            "Pictures that are given by address must be downloaded and packed first."
        )
    for column in binary:
        if column != chosen:
            remarks.add(_OTHER_PICTURES if column in pictures else _OTHER_BYTES, column)
    return chosen


def _named_column(binary: list[str], pictures: list[str], name: str, image: str) -> str:
    """The column that `data.image` names, whatever its case."""
    if image in binary:
        return image
    if alike := next((column for column in binary if column.casefold() == image.casefold()), None):
        return alike
    there = pictures or binary
    raise SpotfitError(
        f"data.image is {image}, which is no column of pictures in {name}.{did_you_mean(image, there)}\n"
        f"It has {first_few(there, 12)}."
    )


def _first_release_column(table: ColumnarFile, binary: list[str], name: str, remarks: Remarks) -> str:
    """The column that the first release took. If a new run would not take it, that is remarked on."""
    plain = [column.name for column in table.schema if _holds_bytes(column.type)]
    if not plain:
        return _picture_column(table, binary, name, None, remarks)
    chosen = next((column for column in plain if column.lower() in _USUAL_NAMES), plain[0])
    try:
        is_same = _picture_column(table, binary, name, None, Remarks()) == chosen
    except SpotfitError:
        is_same = False
    if not is_same:
        fact = f"This run goes on with the column {chosen}, which a new run takes only if data.image names it"
        remarks.add(Remark(fact, topic="change"))
    return chosen


def _item_type(kind: pa.DataType) -> pa.DataType:
    """The type of a list's items, or any other type itself."""
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    return kind.value_type if is_list else kind


def _holds_bytes(kind: pa.DataType) -> bool:
    """Whether a column holds plain bytes, or the `{bytes, path}` pair in which `datasets` stores a picture."""
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind)


def _may_be_pictures(cells: pa.Array) -> bool:
    """Whether any of these cells holds a picture. If all are empty, the later ones may."""
    items = (item for cell in cells.to_pylist() for item in (cell if isinstance(cell, list) else [cell]))
    contents = [content for content, _ in map(_picture_in, items) if content]
    return not contents or any(looks_like_picture(content[:16]) for content in contents)


def _picture_in(cell: Any) -> tuple[bytes | None, str | None]:
    """A cell's bytes, and why it has none to train on, if there is more to say than that it is empty."""
    if isinstance(cell, list):
        if len(cell) > 1:
            return None, SEVERAL_PICTURES
        cell = cell[0] if cell else None
    if not isinstance(cell, dict):
        return cell, None
    if isinstance(cell["bytes"], bytes):
        return cell["bytes"], None
    return None, ONLY_A_PATH if cell.get("path") else None


def _names_of(numbers: Any, classes: dict[int, str]) -> str:
    """The names of a cell's classes. `datasets` writes -1 for a row with none."""
    listed = numbers if isinstance(numbers, list) else [numbers]
    return ", ".join(str(classes[each]) for each in listed if isinstance(each, int) and each in classes)
