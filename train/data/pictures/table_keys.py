"""A table's keys as paths, and how well one fits a picture, however it was written."""

import posixpath
import re
import unicodedata
from collections.abc import Container, Sequence
from typing import NamedTuple
from urllib.parse import unquote

import xxhash

from spotfit.inputs.picture_files import EXTENSIONS
from spotfit.inputs.splits import find_splits

DEEPEST_TAIL = 8
"""Only this many of a path's last parts serve to look it up."""
NOT_A_PHOTO = re.compile(r"mask|condition|control|depth|canny", re.IGNORECASE)
"""In the name of a folder or a column: its pictures guide training in other tools, and are not trained on."""
_ABSOLUTE = re.compile(r"[/~]|[A-Za-z][A-Za-z0-9+]*:/")
_LEADS_UP = re.compile(r"^/*(\.\./)*")
_CAPTION_NUMBER = re.compile(r"(?<=\.jpg)#\d+$")  # as in Flickr8k's `a.jpg#0`
_SAME_FORMAT = {"jpeg": "jpg", "tiff": "tif"}


class Name(NamedTuple):
    """A path, in the forms that it is compared in."""

    spelling: str
    """With forward slashes and no `./`, and otherwise as it was written."""
    parts: tuple[str, ...]
    """Its folders and its file's name, in one case and one Unicode form, without a picture's extension."""
    extension: str
    is_absolute: bool


class PictureName(NamedTuple):
    """A picture's path within its source, and the folders that the source lies in."""

    name: Name
    outer: tuple[str, ...] = ()

    @property
    def parts(self) -> tuple[str, ...]:
        return self.outer + self.name.parts


class Fit(NamedTuple):
    """How well a key fits a picture. Of two fits, the greater is the better."""

    has_same_format: bool
    is_exact: bool
    """Whether the key is the picture's path within its source."""
    shared: int
    """The number of parts in which the two paths end alike."""
    is_whole: bool
    """Whether one of the paths is all of the other's end, so that no folder differs."""
    names_extension: bool
    is_spelt_alike: bool


def parse_name(path: str) -> Name:
    spelling, stem, extension, is_absolute = split_name(path)
    return Name(spelling, tuple(stem.split("/")), _SAME_FORMAT.get(extension, extension), is_absolute)


def split_name(path: str) -> tuple[str, str, str, bool]:
    """What a `Name` is made of, with its parts still joined. It takes half the time, for a table's many keys."""
    if path.startswith("file:/"):
        path = unquote(path.removeprefix("file:"))
    if "#" in path:
        path = _CAPTION_NUMBER.sub("", path)
    is_absolute = False
    if "/" in path or "\\" in path:
        path = path.replace("\\", "/")
        is_absolute = bool(_ABSOLUTE.match(path))
        path = _LEADS_UP.sub("", posixpath.normpath(path))
    plain = path.lower() if path.isascii() else unicodedata.normalize("NFC", path).casefold()
    stem, _, extension = plain.rpartition(".")
    if not stem or extension not in EXTENSIONS:
        stem, extension = plain, ""
    return path, stem, extension, is_absolute


def path_in_source(folder: str, key: str) -> str:
    """The path that a key stands for, in a table that lies in this folder of its source."""
    is_relative = folder and not _ABSOLUTE.match(key.replace("\\", "/"))
    return f"{folder}/{key}" if is_relative else key


def stem_number(stem: str) -> int:
    """The number by which a path is looked up. Two paths may share one, so what is found must still be compared."""
    return xxhash.xxh3_64_intdigest(stem.encode("utf-8", "replace"))


def path_number(parts: tuple[str, ...]) -> int:
    """The `stem_number` of a path's last parts."""
    return stem_number("/".join(parts[-DEEPEST_TAIL:]))


def tail_numbers(parts: Sequence[str]) -> list[int]:
    """The numbers of `c`, `b/c` and `a/b/c`, for the path `a/b/c`. The last is its `path_number`."""
    return [stem_number("/".join(parts[-length:])) for length in range(1, min(len(parts), DEEPEST_TAIL) + 1)]


def fit_of(key: Name, picture: PictureName, table_folders: Container[str]) -> Fit | None:
    """How well the key fits the picture. None if it means another file.

    `table_folders` are the folders that all the table's keys name, as in `data` and `data/train`.
    """
    own = picture.parts
    most = min(len(key.parts), len(own))
    shared = 0
    while shared < most and key.parts[-1 - shared] == own[-1 - shared]:
        shared += 1
    if not shared or (shared < most and _means_another_folder(key, picture, shared, table_folders)):
        return None
    name = picture.name
    length = min(len(key.spelling), len(name.spelling))
    if key.extension:
        is_spelt_alike = key.spelling[-length:] == name.spelling[-length:]
    else:
        is_spelt_alike = key.spelling.rpartition("/")[2] in name.spelling.rpartition("/")[2]
    return Fit(
        has_same_format=key.extension == name.extension or not (key.extension and name.extension),
        is_exact=key.parts == name.parts,
        shared=shared,
        is_whole=shared == most,
        names_extension=bool(key.extension) and key.extension == name.extension,
        is_spelt_alike=is_spelt_alike,
    )


def _means_another_folder(key: Name, picture: PictureName, shared: int, table_folders: Container[str]) -> bool:
    """Whether a key whose folder differs from the picture's means another file, and not a folder that has moved."""
    *above, written = key.parts[:-shared]
    own = picture.parts[-1 - shared]
    if shared < len(picture.name.parts) and not key.is_absolute:
        return True
    if "/".join([*above, own]) in table_folders:  # the table has other keys for the picture's own folder
        return True
    if NOT_A_PHOTO.search(written) and written.endswith(("s", "mask", "depth")):
        return True
    return len(find_splits([f"{written}/a", f"{own}/a"], by_file_name=False)) > 1
