"""The samples of a tar or a folder, in one form: where the picture lies, and what was written about it."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple

from spotfit.errors import BadSample
from spotfit.inputs.folder_contents import FolderSample, printable
from spotfit.inputs.mask_pixels import has_alpha, mask_header
from spotfit.inputs.members import checked_size, read_limited
from spotfit.inputs.picture_files import Header, needs_an_end, read_header
from spotfit.inputs.remarks import Remark
from spotfit.inputs.text_encodings import TextDecoder
from train.data.lots import lot_of

_MADE_WHOLE = Remark("Pictures that lack their last bytes were skipped, and are now trained", "picture", topic="change")


class MaskFile(NamedTuple):
    """Where a sample's mask file lies, as `Record` says it of the picture."""

    container: str | None
    offset: int
    size: int
    header: Header


class Extras(NamedTuple):
    """What is found out about each picture only if the recipe has a use for it."""

    mask_files: bool = False
    alpha: bool = False
    lot: bool = False


@dataclass
class Record:
    """One sample as it was found, before its caption is made."""

    key: str
    file_name: str = ""
    """The picture's name, for tables that are keyed by it."""
    path: str = ""
    """The fullest path that is known of the picture: with the source's own folders, which a table's keys may name."""
    namesake: str | None = None
    """The `path` of the picture that a table's key could most easily mean in its place."""
    fields: dict[str, str] = field(default_factory=dict)
    """Its other members of text, such as `cls`, for templates and filters."""
    class_names: dict[str, str] = field(default_factory=dict)
    """For each field of its JSON that holds the number of a class, that class's name."""
    container: str | None = None
    """The file that holds the picture: None for the tar, SPILL, or a path in the folder."""
    offset: int = 0
    size: int = 0
    header: Header | None = None
    caption: str | None = None
    """The text of its caption file, with its line breaks."""
    default_caption: str | None = None
    """The `name` of the `10_name` folder that it lies in."""
    json: bytes | None = None
    repeats: int = 1
    is_regularisation: bool = False
    mask_file: MaskFile | None = None
    alpha_is_mask: bool = False
    lot: int | None = None
    """For `data.holdout`."""
    problem: str | None = None
    """Why it cannot be used."""


def folder_records(
    root: Path, samples: Sequence[FolderSample], decoder: TextDecoder, extras: Extras
) -> Iterator[Record]:
    """The records of these samples of a folder. Only the pictures' headers are read."""
    for sample in samples:
        record = Record(
            sample.key,
            sample.picture,
            path=printable(str(root / sample.picture)),
            namesake=sample.namesake and printable(str(root / sample.namesake)),
            container=_as_container(sample.picture),
            default_caption=sample.folder_caption,
            repeats=sample.repeats,
            is_regularisation=sample.is_regularisation,
        )
        try:
            record.size = checked_size(root / sample.picture, "picture")
            with (root / sample.picture).open("rb") as file:
                header = read_picture(record, file, decoder, extras)
            if sample.mask:
                size = checked_size(root / sample.mask, "mask")
                with (root / sample.mask).open("rb") as file:
                    record.mask_file = MaskFile(_as_container(sample.mask), 0, size, mask_header(file, header))
            if sample.caption:
                record.caption = decoder.text(read_limited(root / sample.caption, "caption"), printable(sample.caption))
            if sample.json:
                record.json = read_limited(root / sample.json, "JSON")
        except BadSample as reason:
            record.problem = str(reason)
        yield record


def _as_container(path: str) -> str:
    return os.fsencode(path).decode("latin-1")  # any file name survives as text


def read_picture(record: Record, file: IO[bytes], decoder: TextDecoder, extras: Extras) -> Header:
    """Gives the record its picture's header and extras. The decoder is the shard's, and takes the remarks."""
    record.header = read_header(file)
    if decoder.as_first_read and needs_an_end(file, record.header):
        decoder.remarks.add(_MADE_WHOLE, record.key)
    record.alpha_is_mask = extras.alpha and has_alpha(file)
    if extras.lot:
        file.seek(0)
        record.lot = lot_of(file.read())
    return record.header
