"""Which mask file belongs to which picture, judged by their names."""

import base64
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from spotfit.errors import SpotfitError
from spotfit.inputs.folder_contents import FolderSample, folded_name, has_picture_name, printable, walk
from spotfit.inputs.remarks import Remark, Remarks

MASK_MEMBER, ALPHA_MEMBER = "mask", "alpha"
BLANK_MASK = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGP4DwABAQEAsTj2FAAAAABJRU5ErkJggg=="
)
"""A PNG of one white pixel. In a tar it means no mask, since `datasets` wants the same members in all samples."""
UNUSED_MASKS = Remark("Masks are left out", "file", "To weight the loss with them, set `data.masks: true`.")
_WITHOUT_PICTURE = Remark("Files of data.masks fit no picture of this source, or several alike", "file")
_WORDS = r"masks?|masklabel|alpha|mattes?"
_NAMED_AFTER = re.compile(rf"(.+?)[-_. ](?:{_WORDS})[-_]?\d*|(?:{_WORDS})[-_.](.+)")
_FOLDER = re.compile(rf"(.*[-_ ])?({_WORDS})([-_ ](images?|imgs?|maps?|data|\d+))?")
_MEMBER = re.compile(rf"(.*\.)?({_WORDS})")


class _Clue(NamedTuple):
    """What a mask's path says of its picture."""

    mask: str
    names: list[str]
    """What the picture may be called, with or without its extension."""
    folders: tuple[str, ...]
    is_beside: bool
    """Whether the picture lies in just those folders. If not, they are only among those on its path."""


def is_mask_member(name: str) -> bool:
    """Whether a tar's member or a table's column of this name, without its extension, holds a mask."""
    return bool(_MEMBER.fullmatch(name.lower()))


def pair_masks(
    pictures: Iterable[str], masks: Iterable[str], last_choice: Collection[str] = (), *, are_apart: bool = False
) -> dict[str, str]:
    """The mask of each picture that has one among these files. One that fits several pictures alike serves none.

    `are_apart` says that the files lie in a folder of masks, and so need not be named like masks. A picture of
    `last_choice` gets one from another folder only if no other fits.
    """
    by_name: dict[str, dict[tuple[str, ...], list[str]]] = defaultdict(lambda: defaultdict(list))
    for picture in pictures:
        *folders, name = folded_name(picture).split("/")
        for each in {name, posixpath.splitext(name)[0]}:
            by_name[each][tuple(folders)].append(picture)

    def distance(folders: tuple[str, ...], there: list[str]) -> tuple[bool, int]:
        return there[0] in last_choice, len(folders)

    paired: dict[str, str] = {}
    clues = filter(None, (_clue_in(mask, are_apart) for mask in masks))
    for clue in sorted(clues, key=lambda clue: (not clue.is_beside, -len(clue.folders))):  # the surest first
        homes = next((by_name[name] for name in clue.names if name in by_name), {})
        fitting = homes.get(clue.folders, [])
        if not (fitting or clue.is_beside):
            wanted = set(clue.folders)
            free = [home for home in homes.items() if wanted.issubset(home[0]) and home[1][0] not in paired]
            free.sort(key=lambda home: distance(*home))
            is_clear = len(free) == 1 or (len(free) > 1 and distance(*free[0]) < distance(*free[1]))
            fitting = free[0][1] if is_clear else []
        for picture in fitting:
            paired.setdefault(picture, clue.mask)
    return paired


def _clue_in(mask: str, is_apart: bool) -> _Clue | None:
    """None for a file that is no mask, such as a depth map."""
    *folders, stem = folded_name(posixpath.splitext(mask)[0]).split("/")
    named_after = _NAMED_AFTER.fullmatch(stem)
    names = [named_after[1] or named_after[2]] if named_after else []
    others = tuple(folder for folder in folders if not _FOLDER.fullmatch(folder))
    if is_apart or len(others) < len(folders):
        return _Clue(mask, [stem, *names], others, is_beside=False)
    return _Clue(mask, names, others, is_beside=True) if names else None


def with_masks_of_folder(
    samples: Sequence[FolderSample], root: str, folder: str, remarks: Remarks
) -> list[FolderSample]:
    """The samples of `root`, each with its mask in `folder` if it has one there. Regularisation pictures have none."""
    masks = list(filter(has_picture_name, walk(folder)))
    paths = {os.path.join(root, each.picture): each for each in samples if not each.is_regularisation}
    paired = pair_masks(paths, masks, are_apart=True)
    for mask in sorted(set(masks).difference(paired.values())):
        remarks.add(_WITHOUT_PICTURE, printable(mask))
    found = {paths[path].picture: os.path.join(folder, mask) for path, mask in paired.items()}
    return [replace(each, mask=found.get(each.picture, each.mask)) for each in samples]


def with_masks_beside(samples: Sequence[FolderSample], root: str) -> list[FolderSample]:
    """The samples that a glob has chosen, each with the mask that lies beside it, though the glob misses that."""
    folders = sorted({posixpath.dirname(sample.picture) for sample in samples})
    beside = (posixpath.join(each, name) for each in folders for name in sorted(os.listdir(os.path.join(root, each))))
    pictures = {sample.picture for sample in samples}
    paired = pair_masks(pictures, (name for name in beside if has_picture_name(name) and name not in pictures))
    return [replace(each, mask=each.mask or paired.get(each.picture)) for each in samples]


def outside_of(folder: str | None, root: str, names: Iterable[str]) -> list[str]:
    """The files of a source, without those of a folder of masks that lies within it."""
    inside = os.path.relpath(os.path.realpath(folder), os.path.realpath(root)) if folder else ".."
    if inside == ".":
        raise SpotfitError(f"{folder} is named for both the pictures and their masks.\nName the masks' own folder.")
    return [name for name in names if not name.startswith(f"{inside}/")]
