"""What a plain folder holds: its files, and among them the pictures, each with its caption and JSON files."""

import os
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from spotfit.inputs.picture_files import EXTENSIONS, looks_like_picture

CAPTION_KINDS = ("txt", "caption", "text")
_LITTER = frozenset(("thumbs.db", "desktop.ini", "ehthumbs.db", "__macosx", "@eadir", "$recycle.bin"))
# Most are TIFF files inside, whose first picture is only a thumbnail.
RAW_EXTENSIONS = frozenset(
    "3fr arw cr2 cr3 crw dcr dng erf iiq kdc mef mos mrw nef nrw orf pef raf raw rw2 rwl sr2 srf srw x3f".split()  # noqa: SIM905
)
_NEVER_PICTURES = (*CAPTION_KINDS, "json", "jsonl", "csv", "tar", "parquet", "npz", "safetensors")


@dataclass(frozen=True)
class FolderSample:
    """A picture with the files that lie beside it. Paths are relative to the folder."""

    key: str
    picture: str
    caption: str | None = None
    json: str | None = None
    repeats: int = 1
    folder_caption: str | None = None
    """The `name` of the `10_name` folder that it lies in, whose number is its `repeats`."""
    namesake: str | None = field(default=None, repr=False)  # a stored run has a checksum of the repr
    """If other pictures of the folder have its name, the one whose path ends most like its own."""
    is_regularisation: bool = field(default=False, repr=False)
    mask: str | None = field(default=None, repr=False)
    """Its mask file, if those are wanted. One in the folder that `data.masks` names has its whole path."""

    @property
    def files(self) -> list[str]:
        return [name for name in (self.picture, self.caption, self.json, self.mask) if name]

    @property
    def identity(self) -> tuple[object, ...]:
        """What decides the sample, beside its files' content. Uploads of stored runs are named by a hash of it."""
        first = (self.key, self.picture, self.caption, self.json, self.repeats, self.folder_caption, self.namesake)
        return (*first, self.is_regularisation, bool(self.mask)) if self.is_regularisation or self.mask else first

    def under(self, folder: str) -> "FolderSample":
        """The same sample, seen from a folder further up."""

        def moved(name: str | None) -> Any:
            return name and os.path.normpath(os.path.join(folder, name))

        key = self.key if folder == "." else f"{printable(folder)}/{self.key}"
        paths = {name: moved(getattr(self, name)) for name in ("picture", "caption", "json", "namesake", "mask")}
        return replace(self, key=key, **paths)


def is_litter(name: str) -> bool:
    """Whether a file or folder is one that operating systems and tools leave behind, such as `.DS_Store`."""
    return name.startswith(".") or name.lower() in _LITTER


def walk(root: str) -> Iterator[str]:
    """Every file but litter, relative to the root, in a fixed order. Links are followed, but never in a circle."""
    seen = set()

    def fail(error: OSError) -> None:
        raise error

    for folder, folders, files in os.walk(root, followlinks=True, onerror=fail):
        real = os.path.realpath(folder)
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not is_litter(name))
        prefix = "" if folder == root else os.path.relpath(folder, root) + "/"
        yield from (prefix + name for name in sorted(files) if not is_litter(name))


def printable(name: str) -> str:
    """A file name as text that can be stored, with any bytes that are not UTF-8 escaped."""
    return os.fsencode(name).decode(errors="backslashreplace")


def folded_name(name: str) -> str:
    """A file name in the form that names are compared in, whatever their case and Unicode form."""
    return unicodedata.normalize("NFC", name).casefold()


def has_picture_name(name: str) -> bool:
    return os.path.splitext(name)[1][1:].lower() in EXTENSIONS


def is_picture(name: str, first_bytes: Callable[[str], bytes]) -> bool:
    """Whether the file holds a picture, by its extension or, if that says nothing, by its first bytes."""
    extension = os.path.splitext(name)[1][1:].lower()
    return extension in EXTENSIONS or (extension not in _NEVER_PICTURES and looks_like_picture(first_bytes(name)))


def with_sidecars(pictures: Sequence[str], files: Sequence[str]) -> list[FolderSample]:
    """Each picture with its own among the files. Its key is its path, without the extension unless two share that."""
    exact = set(files)
    by_folded = {folded_name(name): name for name in files}

    def beside(picture: str, stem: str, kinds: tuple[str, ...]) -> str | None:
        """The file `a.jpg.txt` or `a.txt`, for each kind in turn. An exact name wins over one in another case."""
        names = [f"{start}.{kind}" for kind in kinds for start in (picture, stem)]
        for name in names:
            if name in exact:
                return name
        return next((by_folded[name] for name in map(folded_name, names) if name in by_folded), None)

    samples: dict[str, FolderSample] = {}
    for name in pictures:
        stem = os.path.splitext(name)[0]
        key = printable(name if printable(stem) in samples else stem)
        samples[key] = FolderSample(key, name, beside(name, stem, CAPTION_KINDS), beside(name, stem, ("json",)))
    return list(samples.values())


def find_namesakes(pictures: Sequence[str]) -> dict[str, str]:
    """For each picture that shares its name with others, whatever the extension, the one that ends most like it."""
    backwards = sorted((folded_name(os.path.splitext(name)[0]).split("/")[::-1], name) for name in pictures)
    namesakes, likeness = {}, Counter[str]()
    for (parts, one), (next_parts, other) in pairwise(backwards):
        shared = len(os.path.commonprefix([parts, next_parts]))  # noqa: RUF071 (these are lists)
        for picture, namesake in ((one, other), (other, one)):
            if shared > likeness[picture]:
                namesakes[picture], likeness[picture] = namesake, shared
    return namesakes


def first_bytes_in(root: str) -> Callable[[str], bytes]:
    """A function that reads the start of a file in this folder. What is no plain file gives no bytes."""

    def first_bytes(name: str) -> bytes:
        if not (path := Path(root, name)).is_file():
            return b""
        with path.open("rb") as file:
            return file.read(16)

    return first_bytes
