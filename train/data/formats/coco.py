"""COCO's captions, and Karpathy's form of them, as rows that name their picture."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

from spotfit.inputs.remarks import Remark
from train.data.formats.table_file import TableFile
from train.data.formats.table_format import ReadOptions

NO_CAPTIONS = Remark(
    "COCO annotations that hold no caption, such as boxes, are not used",
    "annotation",
    "COCO's captions are in its captions_*.json files.",
)
NO_IMAGE = Remark("COCO captions whose image_id is not among the images are not used", "caption")
_BOOKKEEPING = {"coco_url", "date_captured", "flickr_url", "height", "license", "url", "width"}


def coco_rows(
    images: Iterable[Any], annotations: Iterable[Any], file: TableFile, options: ReadOptions
) -> Iterator[Any]:
    """A row for each caption, with its picture's fields. If there are no captions at all, a row for each picture."""
    # A database with no name lies in a temporary file, so memory does not grow with the number of pictures.
    with closing(sqlite3.connect("")) as database:
        database.execute("CREATE TABLE images (id TEXT PRIMARY KEY, fields TEXT)")
        entries = (_stored(image, options) for image in images if isinstance(image, dict))
        database.executemany("INSERT OR REPLACE INTO images VALUES (?, ?)", entries)
        has_captions = False
        for annotation in annotations:
            if not isinstance(annotation, dict) or "caption" not in annotation:
                file.remarks.add(NO_CAPTIONS, file.name)
                continue
            has_captions = True
            image_id = _id_text(annotation.get("image_id"))
            if found := database.execute("SELECT fields FROM images WHERE id = ?", [image_id]).fetchone():
                annotation.pop("id", None)  # the caption's own number would be taken for the picture's key
                yield json.loads(found[0]) | annotation
            else:
                file.remarks.add(NO_IMAGE, f"{image_id} in {file.name}")
        if not has_captions:
            for (fields,) in database.execute("SELECT fields FROM images ORDER BY rowid"):
                yield json.loads(fields)


def with_sentences_as_captions(row: Any) -> Any:
    """A row of Karpathy's files, with its `sentences[].raw` as a list under `caption`."""
    if not isinstance(row, dict) or not isinstance(row.get("sentences"), list):
        return row
    captions = [each["raw"] for each in row["sentences"] if isinstance(each, dict) and "raw" in each]
    others = {name: value for name, value in row.items() if name not in ("sentences", "sentids")}
    return {"caption": captions} | others if captions else row


def _stored(image: dict[str, Any], options: ReadOptions) -> tuple[str, str]:
    fields = {name: value for name, value in image.items() if name not in _BOOKKEEPING}
    fields["image_id"] = fields.pop("id", None)
    if options.key_column and not options.is_header(list(fields)):
        fields[options.key_column] = fields.get("file_name")
    return _id_text(fields["image_id"]), json.dumps(fields)


def _id_text(image_id: Any) -> str:
    """An id in one form, whether it was written as a number or as text."""
    return ascii(str(image_id).removesuffix(".0"))[1:-1]
