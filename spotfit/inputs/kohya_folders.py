"""The folders of kohya's scripts: `10_name` for pictures that are repeated ten times, and a project around those."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

# Up to three digits, so that `2024_holiday` is not trained 2,024 times. A name such as `1girl` may start with a digit,
# but `12_25_party` is a date.
_NUMBERED = re.compile(r"([1-9]\d{0,2})_((?!\d+(?:[-_. ]|$)).+)")
# The DCF standard has a camera name its folders with three digits and five characters, and its files with four of each.
_CAMERA_FOLDER = re.compile(r"[1-9]\d\d_[A-Z0-9_]{4}")
_CAMERA_FILE = re.compile(r"[A-Z0-9_]{4}\d{4}\.\w+")
_CAMERA_MAKERS = ("FUJI", "PANA", "LEIC", "SONY", "CANON", "NIKON", "OLYMP", "GOPRO", "RICOH")
_PICTURES = ("img", "image", "images")
_REGULARISATION = re.compile(r"reg|regulari[sz]ation|reg[-_ ](img|images|data)", re.IGNORECASE)
_OUTPUTS = re.compile(r"(model|output|log|sample)s?|out", re.IGNORECASE)


class NumberedFolder(NamedTuple):
    """A folder such as `10_ohwx cat`."""

    name: str
    repeats: int
    caption: str
    is_cameras: bool
    """Whether it is a memory card's, such as `100_FUJI`, and so means nothing."""


def numbered_folder(path: str, own_folder: str) -> NumberedFolder | None:
    """The outermost such folder on a picture's path within a source, or else the source's `own_folder`."""
    *above, own_name = own_folder.split("/")[-2:]
    *folders, file = path.split("/")
    parents = [own_name, *folders]
    for parent, name in [*zip(parents, folders, strict=False), ("".join(above), own_name)]:
        if match := _NUMBERED.fullmatch(name):
            is_makers = len(match[1]) == 3 and match[2] in _CAMERA_MAKERS
            is_dcf = bool(_CAMERA_FOLDER.fullmatch(name) and _CAMERA_FILE.fullmatch(file))
            return NumberedFolder(name, int(match[1]), match[2], is_makers or is_dcf or parent.upper() == "DCIM")
    return None


class Project(NamedTuple):
    """The folders that lie beside a project's pictures. Each path ends in a slash."""

    outputs: tuple[str, ...]
    """Such as `model/` and `log/`."""
    regularisation: tuple[str, ...]


def find_project(folders: Iterable[str]) -> Project | None:
    """The project in a source: a folder such as `img` or `reg` that holds `10_name` folders, and its siblings."""
    every = {each for folder in folders for each in _with_parents(folder)}
    homes = set()
    for folder in every:
        parent, name = posixpath.split(folder)
        kind = posixpath.basename(parent).lower()
        if _NUMBERED.fullmatch(name) and (kind in _PICTURES or _REGULARISATION.fullmatch(kind)):
            homes.add(posixpath.dirname(parent))
    if not homes:
        return None
    siblings = [folder for folder in every if posixpath.dirname(folder) in homes]

    def named(pattern: re.Pattern[str]) -> tuple[str, ...]:
        return tuple(f"{folder}/" for folder in siblings if pattern.fullmatch(posixpath.basename(folder)))

    return Project(named(_OUTPUTS), named(_REGULARISATION))


def is_named_for_regularisation(source: str) -> bool:
    """Whether a source is a folder such as `reg` or `reg/1_dog`, or a zip of one."""
    parent, name = posixpath.split(source.removesuffix(".zip"))
    return bool(_REGULARISATION.fullmatch(posixpath.basename(parent) if _NUMBERED.fullmatch(name) else name))


def _with_parents(folder: str) -> Iterator[str]:
    while folder.strip("/"):
        yield folder
        folder = posixpath.dirname(folder)
