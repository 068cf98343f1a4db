"""What a plain folder holds: its files, and among them the pictures, each with its caption and JSON files."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from spotfit.inputs.picture_files import EXTENSIONS, looks_like_picture

CAPTION_KINDS = ("txt", "caption", "text")
_LITTER = frozenset(("thumbs.db", "desktop.ini", "ehthumbs.db", "__macosx", "@eadir", "$recycle.bin"))
# kohya's `10_name` folders. Up to three digits, so that `2024_holiday` is not trained 2,024 times.
_KOHYA_FOLDER = re.compile(r"([1-9]\d{0,2})_(\D.*)")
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
    namesake: str | None = None
    """If other pictures of the folder have its name, the one whose path ends most like its own."""

    @property
    def files(self) -> list[str]:
        return [name for name in (self.picture, self.caption, self.json) if name]

    def under(self, folder: str) -> "FolderSample":
        """The same sample, seen from a folder further up."""

        def moved(name: str | None) -> Any:
            return name and os.path.normpath(f"{folder}/{name}")

        key = self.key if folder == "." else f"{printable(folder)}/{self.key}"
        return replace(self, key=key, picture=moved(self.picture), caption=moved(self.caption), json=moved(self.json))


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


def find_samples(files: list[str], first_bytes: Callable[[str], bytes]) -> list[FolderSample]:
    """The pictures among a folder's files. A key is a picture's path, without its extension unless two share that."""

    def folded(name: str) -> str:
        return unicodedata.normalize("NFC", name).casefold()

    exact = set(files)
    by_folded = {folded(name): name for name in files}

    def beside(picture: str, stem: str, kinds: tuple[str, ...]) -> str | None:
        """The file `a.jpg.txt` or `a.txt`, for each kind in turn. An exact name wins over one in another case."""
        names = [f"{start}.{kind}" for kind in kinds for start in (picture, stem)]
        for name in names:
            if name in exact:
                return name
        return next((by_folded[name] for name in map(folded, names) if name in by_folded), None)

    samples: dict[str, FolderSample] = {}
    for name in files:
        stem, extension = os.path.splitext(name)
        if not _is_picture(name, extension[1:].lower(), first_bytes):
            continue
        top_folder = name.partition("/")[0] if "/" in name else ""
        kohya = _KOHYA_FOLDER.fullmatch(top_folder)
        key = printable(name if printable(stem) in samples else stem)
        samples[key] = FolderSample(
            key,
            picture=name,
            caption=beside(name, stem, CAPTION_KINDS),
            json=beside(name, stem, ("json",)),
            repeats=int(kohya[1]) if kohya else 1,
            folder_caption=printable(kohya[2]) if kohya else None,
        )
    return list(samples.values())


def _is_picture(name: str, extension: str, first_bytes: Callable[[str], bytes]) -> bool:
    """Whether the file is a picture, by its extension or, if that says nothing, by its first bytes."""
    return extension in EXTENSIONS or (extension not in _NEVER_PICTURES and looks_like_picture(first_bytes(name)))


def first_bytes_in(root: str) -> Callable[[str], bytes]:
    """A function that reads the start of a file in this folder. What is no plain file gives no bytes."""

    def first_bytes(name: str) -> bytes:
        if not (path := Path(root, name)).is_file():
            return b""
        with path.open("rb") as file:
            return file.read(16)

    return first_bytes
