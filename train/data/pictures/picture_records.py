"""The samples of a tar or a folder, in one form: where the picture lies, and what was written about it."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from spotfit.errors import BadSample
from spotfit.inputs.folder_contents import FolderSample, printable
from spotfit.inputs.members import checked_size, read_limited
from spotfit.inputs.picture_files import Header, needs_an_end, read_header
from spotfit.inputs.remarks import Remark
from spotfit.inputs.text_encodings import TextDecoder

_MADE_WHOLE = Remark("Pictures that lack their last bytes were skipped, and are now trained", "picture", topic="change")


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
    problem: str | None = None
    """Why it cannot be used."""


def folder_records(root: Path, samples: Sequence[FolderSample], decoder: TextDecoder) -> Iterator[Record]:
    """The records of these samples of a folder. Only the pictures' headers are read."""
    for sample in samples:
        container = os.fsencode(sample.picture).decode("latin-1")  # any file name survives as text
        record = Record(
            sample.key,
            sample.picture,
            path=printable(str(root / sample.picture)),
            namesake=sample.namesake and printable(str(root / sample.namesake)),
            container=container,
            default_caption=sample.folder_caption,
            repeats=sample.repeats,
        )
        try:
            record.size = checked_size(root / sample.picture, "picture")
            with (root / sample.picture).open("rb") as file:
                read_picture(record, file, decoder)
            if sample.caption:
                record.caption = decoder.text(read_limited(root / sample.caption, "caption"), printable(sample.caption))
            if sample.json:
                record.json = read_limited(root / sample.json, "JSON")
        except BadSample as reason:
            record.problem = str(reason)
        yield record


def read_picture(record: Record, file: IO[bytes], decoder: TextDecoder) -> None:
    """Gives the record its picture's header. The decoder is the shard's, and takes the remarks."""
    record.header = read_header(file)
    if decoder.as_first_read and needs_an_end(file, record.header):
        decoder.remarks.add(_MADE_WHOLE, record.key)
