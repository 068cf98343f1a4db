"""A plain folder of pictures, each with the caption and JSON files that lie beside it."""

import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from spotfit.inputs.picture_files import EXTENSIONS, looks_like_picture

CAPTION_KINDS = ("txt", "caption", "text")
_LITTER = frozenset(("thumbs.db", "desktop.ini", "ehthumbs.db", "__macosx", "@eadir", "$recycle.bin"))
# Up to three digits, so that `2024_holiday` is not trained 2,024 times.
_KOHYA_FOLDER = re.compile(r"([1-9]\d{0,2})_(\D.*)")
_NEVER_PICTURES = (*CAPTION_KINDS, "json", "jsonl", "csv", "tar", "parquet", "npz", "safetensors")


@dataclass(frozen=True)
class FolderSample:
    """Paths are relative to the folder."""

    key: str
    picture: str
    caption: str | None = None
    json: str | None = None
    repeats: int = 1
    folder_caption: str | None = None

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
    return name.startswith(".") or name.lower() in _LITTER


def walk(root: str) -> Iterator[str]:
    """Every file but litter, relative to the root, in a fixed order. Links are followed, but never in a circle."""
    seen = set()

    def fail(error: OSError) -> None:
        raise error

    for folder, folders, files in os.walk(root, followlinks=True, onerror=fail):
        real = os.path.realpath(folder)
        folders[:] = [] if real in seen else sorted(name for name in folders if not is_litter(name))
        if real not in seen:
            seen.add(real)
            prefix = os.path.relpath(folder, root) + "/" if folder != root else ""
            yield from (prefix + name for name in sorted(files) if not is_litter(name))


def printable(name: str) -> str:
    """A file name that is not UTF-8, as text that can be stored."""
    return os.fsencode(name).decode(errors="backslashreplace")


def find_samples(root: str, files: list[str]) -> list[FolderSample]:
    def folded(name: str) -> str:
        return unicodedata.normalize("NFC", name).casefold()

    exact, by_folded = set(files), {folded(name): name for name in files}

    def beside(picture: str, stem: str, kinds: tuple[str, ...]) -> str | None:
        names = [f"{start}.{kind}" for kind in kinds for start in (picture, stem)]
        in_any_case = (by_folded.get(folded(name)) for name in names)
        return next(filter(None, chain(filter(exact.__contains__, names), in_any_case)), None)

    samples: dict[str, FolderSample] = {}
    for name in files:
        stem, extension = os.path.splitext(name)
        if not _is_picture(Path(root, name), extension[1:].lower()):
            continue
        kohya = _KOHYA_FOLDER.fullmatch(name.partition("/")[0] if "/" in name else "")
        key = printable(name if printable(stem) in samples else stem)
        samples[key] = FolderSample(
            key,
            name,
            beside(name, stem, CAPTION_KINDS),
            beside(name, stem, ("json",)),
            int(kohya[1]) if kohya else 1,
            printable(kohya[2]) if kohya else None,
        )
    return list(samples.values())


def _is_picture(path: Path, extension: str) -> bool:
    if extension in EXTENSIONS:
        return True
    if extension in _NEVER_PICTURES or not path.is_file():
        return False
    with path.open("rb") as file:
        return looks_like_picture(file.read(16))
