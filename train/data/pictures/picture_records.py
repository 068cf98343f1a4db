"""The samples of a tar or a folder, in one form: where the picture lies, and what was written about it."""

import io
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from spotfit.errors import BadSample
from spotfit.inputs.folder_contents import CAPTION_KINDS, FolderSample, printable
from spotfit.inputs.members import LIMITS, Role, check_size, checked_size, read_limited
from spotfit.inputs.picture_files import EXTENSIONS, Header, looks_like_picture, read_header
from spotfit.inputs.text_encodings import decode_text
from train.data.formats.archives import raw_mode
from train.data.formats.compression import STREAM_ERRORS, decompressed
from train.data.index import SPILL

_COMPRESSED = ("gz", "bz2", "xz", "lz4", "zst")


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
    container: str | None = None
    """The file that holds the picture: None for the tar, SPILL, or a path in the folder."""
    offset: int = 0
    size: int = 0
    header: Header | None = None
    caption: str | None = None
    """The text of its caption file."""
    default_caption: str | None = None
    """The `name` of the `10_name` folder that it lies in."""
    json: bytes | None = None
    repeats: int = 1
    problem: str | None = None
    """Why it cannot be used."""


def folder_records(root: Path, samples: Sequence[FolderSample]) -> Iterator[Record]:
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
                record.header = read_header(file)
            if sample.caption:
                record.caption = decode_text(read_limited(root / sample.caption, "caption"))
            if sample.json:
                record.json = read_limited(root / sample.json, "JSON")
        except BadSample as reason:
            record.problem = str(reason)
        yield record


class _Span(io.RawIOBase):
    """A member of a tar as a file of its own."""

    def __init__(self, descriptor: int, offset: int, size: int) -> None:
        self.descriptor = descriptor
        self.offset = offset
        self.size = size
        self.position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, to: int, whence: int = io.SEEK_SET, /) -> int:
        if whence == io.SEEK_CUR:
            to += self.position
        elif whence == io.SEEK_END:
            to += self.size
        self.position = max(0, to)
        return self.position

    def readinto(self, buffer: Any, /) -> int:
        count = max(0, min(len(buffer), self.size - self.position))
        data = os.pread(self.descriptor, count, self.offset + self.position)
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)


class TarRecords:
    """The records of a plain tar.

    Pictures that cannot be read in place, being sparse or compressed, are written out to `spill`.
    """

    def __init__(self, tar: IO[bytes], path: Path, spill: IO[bytes]) -> None:
        self.descriptor = tar.fileno()
        self.spill = spill
        self.shard = raw_mode()(str(path))
        self.unused_pictures: list[str] = []

    def __iter__(self) -> Iterator[Record]:
        for key, members in self.shard.samples:
            record = Record(key)
            try:
                self._fill(record, {name.lower(): member for name, member in members.items()})
            except BadSample as reason:
                record.problem = str(reason)
            # A README or a licence in a shard is no sample.
            if record.problem != "no picture" or any(_kind(name) in (*CAPTION_KINDS, "json") for name in members):
                yield record

    def _fill(self, record: Record, members: dict[str, Any]) -> None:
        """Fills in the record from the sample's members, which go by what follows the key: `jpg`, `seg.png`."""
        # `0001.jpg` comes before `0001.seg.png`.
        names = sorted(members, key=lambda name: (name.count("."), not name.startswith(("image", "img", "rgb"))))

        def first(kinds: Sequence[str]) -> Any:
            return next((members[name] for kind in kinds for name in names if _kind(name) == kind), None)

        if problem := next((member.problem for member in members.values() if member.problem), None):
            raise BadSample(problem)
        if "key" in members:
            record.key = self._read(members["key"], "caption").decode(errors="replace").strip() or record.key
        pictures = self._pictures_among(names, members)
        if not pictures:
            raise BadSample("no picture")
        self.unused_pictures += [members[name].name for name in pictures[1:]]
        self._locate(record, members[pictures[0]])
        if caption := first(CAPTION_KINDS):
            record.caption = decode_text(self._read(caption, "caption"))
        if details := first(["json"]):
            record.json = self._read(details, "JSON")
        if "repeats" in members:  # `pack` writes it for a `10_name` folder
            repeats = self._read(members["repeats"], "caption").strip()
            if repeats.isdigit():
                record.repeats = min(max(int(repeats[:9]), 1), 1000)

    def _pictures_among(self, names: list[str], members: dict[str, Any]) -> list[str]:
        """The members that are named like pictures, or failing that, those whose first bytes are a picture's."""
        if named := [name for name in names if _kind(name) in EXTENSIONS or name == "image"]:
            return named
        unknown = (name for name in names if _kind(name) not in (*CAPTION_KINDS, "json"))
        return [name for name in unknown if looks_like_picture(os.pread(self.descriptor, 16, members[name].offset))]

    def _locate(self, record: Record, member: Any) -> None:
        """Notes where the record's picture can be read, and its header."""
        check_size(member.size, "picture")
        record.file_name = record.path = member.name
        if member.extents is not None or _is_compressed(member):
            content = self._read(member, "picture")
            record.header = read_header(io.BytesIO(content))
            record.container = SPILL
            record.offset = self.spill.tell()
            record.size = self.spill.write(content)
        else:
            record.offset = member.offset
            record.size = member.size
            record.header = read_header(io.BufferedReader(_Span(self.descriptor, member.offset, member.size), 16 << 10))

    def _read(self, member: Any, role: Role) -> bytes:
        """A member's whole content, with a sparse one's holes filled and a compressed one unpacked."""
        check_size(member.size, role)
        if member.extents is None:
            content = os.pread(self.descriptor, member.size, member.offset)
        else:
            whole = bytearray(member.size)
            stored = member.offset
            for start, length in member.extents:
                run = os.pread(self.descriptor, max(0, min(length, member.size - start)), stored)
                whole[start : start + len(run)] = run
                stored += length
            content = bytes(whole)
        if _is_compressed(member):
            try:
                content = decompressed(io.BytesIO(content)).read(LIMITS[role] + 1)
            except STREAM_ERRORS:
                raise BadSample(f"{role} is damaged") from None
            check_size(len(content), role)
        return content


def _is_compressed(member: Any) -> bool:
    return member.name.lower().rpartition(".")[2] in _COMPRESSED


def _kind(field: str) -> str:
    """A member's extension without its compression's: `txt` for `caption.txt.gz`."""
    *before, last = field.lower().split(".")
    return before[-1] if last in _COMPRESSED and before else last
