"""Which of a folder's files are the pictures to train on, judged by how other tools lay a folder out."""

import posixpath
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from spotfit.inputs.by_products import MASKS, REGULARISATION, by_products
from spotfit.inputs.dataset_folders import CARD
from spotfit.inputs.folder_contents import (
    RAW_EXTENSIONS,
    FolderSample,
    find_namesakes,
    has_picture_name,
    is_picture,
    printable,
    with_sidecars,
)
from spotfit.inputs.kohya_folders import find_project, numbered_folder
from spotfit.inputs.leftovers import RAW_FILES, name_leftovers
from spotfit.inputs.mask_files import UNUSED_MASKS, pair_masks
from spotfit.inputs.remarks import Remark, Remarks
from spotfit.inputs.splits import Split, names_if_split
from spotfit.inputs.stray_captions import with_stray_captions

PLAIN_FOLDER = "a folder of pictures"
_METADATA = re.compile(r"(^|/)metadata\.(csv|jsonl|parquet)$", re.IGNORECASE)
_CAMERA = Remark("A camera's folders are not taken for kohya's, so their pictures are trained once")
_TWICE = Remark(
    "Pictures that differ only in their extension are all trained", "picture", "Remove any that are copies."
)
_ONLY_BY_PRODUCTS = Remark("Every picture looks like a mask or a preview, but there are no others, so they are trained")


class Wanted(NamedTuple):
    """What is taken from a folder beside the photos of its subject."""

    regularisation: bool = True
    mask_files: bool = False
    mask_folder: str | None = None
    """A folder whose masks come before those among the pictures."""
    markdown: bool = False
    """For text: whether `.md` files are documents."""


USUALLY_WANTED = Wanted()


class Photos(NamedTuple):
    """The pictures to train on."""

    names: list[str]
    regularisation: set[str]
    """Those of them that lie in a kohya project's `reg/`."""
    masks: dict[str, str]
    """The mask file of each that has one, if those are wanted."""


@dataclass
class FolderContents:
    """A folder's files, sorted out. Each is in a sample, is a table, is known litter, or is named in a remark."""

    samples: list[FolderSample]
    tables: list[str] = field(default_factory=list)
    """Those that describe the samples, such as `train/metadata.jsonl`."""
    other_tables: list[str] = field(default_factory=list)
    """Files that look like tables too, and are remarked on as unused."""
    layout: str = PLAIN_FOLDER
    remarks: Remarks = field(default_factory=Remarks)

    @property
    def is_inferred(self) -> bool:
        return self.layout != PLAIN_FOLDER


def is_metadata(name: str) -> bool:
    """Whether `datasets` would take this file for the table of an image folder."""
    return bool(_METADATA.search(name))


def sort_out(
    names: Sequence[str],
    folder: str,
    split: Split | None,
    first_bytes: Callable[[str], bytes],
    wanted: Wanted = USUALLY_WANTED,
) -> FolderContents:
    """Sorts out the files of a folder or a zip, given their paths in it. With no `split`, all splits are taken.

    `folder` is its own name or path, which may be kohya's `10_name`. `first_bytes` reads the start of one of the files.
    """
    remarks = Remarks()
    pictures = [name for name in names if not is_raw(name) and is_picture(name, first_bytes)]
    photos, regularisation, masks = _photos(pictures, names, split, remarks, wanted)
    samples = with_stray_captions(with_sidecars(photos, names), names, remarks)
    samples = _with_repeats(samples, printable(folder), remarks)
    namesakes = find_namesakes(photos)
    for at, sample in enumerate(samples):
        if (name := sample.picture) in namesakes or name in regularisation or name in masks:
            samples[at] = replace(
                sample, namesake=namesakes.get(name), is_regularisation=name in regularisation, mask=masks.get(name)
            )
    _remark_on_regularisation(samples, remarks)
    for sample in samples:
        if sample.namesake and posixpath.splitext(sample.namesake)[0] == posixpath.splitext(sample.picture)[0]:
            remarks.add(_TWICE, printable(sample.picture))

    # What belongs to a picture that is left out has been spoken for with it.
    left_out = sorted(set(pictures).difference(photos))
    tables = tables_over(names, photos)
    spoken_for = {*tables, *tables_over(names, left_out)}
    for sample in [*samples, *(with_sidecars(left_out, names) if left_out else ())]:
        spoken_for.update(sample.files)
    other_tables = name_leftovers((name for name in names if name not in spoken_for), remarks)
    return FolderContents(samples, tables, other_tables, _layout(samples, tables), remarks)


def not_photos(names: Sequence[str], split: Split, remarks: Remarks, *, takes_masks: bool = False) -> set[str]:
    """The pictures among a tar's members that are not trained on. Those that serve as no mask are remarked on."""
    raw = list(filter(is_raw, names))
    for name in raw:
        remarks.add(RAW_FILES, name)
    pictures = list(filter(has_picture_name, names))
    # A tar's folders give no repeats and no captions, and regularisation pictures rely on both.
    wanted = Wanted(regularisation=False, mask_files=takes_masks)
    return {*raw, *pictures}.difference(_photos(pictures, names, split, remarks, wanted).names)


def tables_over(names: Sequence[str], pictures: Sequence[str]) -> list[str]:
    """The image folder's tables that lie in these pictures' folders, or above them."""
    folders: set[str] = set()
    for folder in {posixpath.dirname(picture) for picture in pictures}:
        parts = folder.split("/")
        folders.update("/".join(parts[:depth]) for depth in range(len(parts) + 1))
    return [name for name in names if is_metadata(name) and posixpath.dirname(name) in folders]


def is_raw(name: str) -> bool:
    return name.rpartition(".")[2].lower() in RAW_EXTENSIONS


def _photos(pictures: list[str], names: Sequence[str], split: Split | None, remarks: Remarks, wanted: Wanted) -> Photos:
    """The pictures to train on: those of the split, without masks and previews."""
    others, regularisation = dict(by_products(pictures, names)), set()
    if wanted.regularisation and split != "validation":
        regularisation = {picture for picture, remark in others.items() if remark == REGULARISATION}
        others = {picture: remark for picture, remark in others.items() if picture not in regularisation}
    if others and len(others) == len(pictures):
        remarks.add(_ONLY_BY_PRODUCTS)
        others = {}
    photos = [picture for picture in pictures if picture not in others]
    suspects = [picture for picture, remark in others.items() if remark == MASKS]
    masks = pair_masks(photos, suspects, last_choice=regularisation) if suspects else {}
    paired = set(masks.values())
    for picture, remark in others.items():
        if not (picture in paired and wanted.mask_files):
            remarks.add(UNUSED_MASKS if picture in paired else remark, printable(picture))
    if split:  # regularisation pictures belong to no split
        own = _of_split([picture for picture in photos if picture not in regularisation], names, split, remarks)
        kept = regularisation.union(own)
        photos = [picture for picture in photos if picture in kept]
    return Photos(photos, regularisation, masks if wanted.mask_files else {})


def _of_split(photos: list[str], names: Sequence[str], split: Split, remarks: Remarks) -> list[str]:
    has_table = any(map(is_metadata, names))
    is_dataset = (has_table or CARD in names) and any(
        picture.lower().startswith(("train/", "data/train/")) for picture in photos
    )
    # Beside a table that lists them, pictures such as `train.jpg` and `test.jpg` mark no splits.
    return names_if_split(photos, split, remarks, is_dataset=is_dataset, by_file_name=not has_table)


def _with_repeats(samples: list[FolderSample], own_folder: str, remarks: Remarks) -> list[FolderSample]:
    """The samples, with the repeats and the default caption of the `10_name` folders that they lie in."""
    repeated = []
    for sample in samples:
        folder = numbered_folder(sample.picture, own_folder)
        if folder and folder.is_cameras:
            remarks.add(_CAMERA, folder.name)
        elif folder:
            sample = replace(sample, repeats=folder.repeats, folder_caption=printable(folder.caption))
            if folder.repeats > 1:
                fact = f"By their folder's name, pictures have {folder.repeats} repeats in each epoch"
                remarks.add(Remark(fact, "picture", "If that is not meant, rename it."), printable(folder.name))
        repeated.append(sample)
    return repeated


def _remark_on_regularisation(samples: list[FolderSample], remarks: Remarks) -> None:
    if not (pictures := [sample for sample in samples if sample.is_regularisation]):
        return
    theirs, in_all = (sum(sample.repeats for sample in some) for some in (pictures, samples))
    balance = (
        f"With repeats, an epoch holds {theirs:,} of them beside {in_all - theirs:,} others. "
        "kohya's scripts would make the two equal; here the numbers in the folders' names decide."
    )
    remark = Remark("Regularisation pictures are trained without the trigger", "picture", balance)
    for sample in pictures:
        remarks.add(remark, printable(sample.picture))


def _layout(samples: list[FolderSample], tables: list[str]) -> str:
    if tables:
        return "a Hugging Face image folder"
    if find_project({posixpath.dirname(sample.picture) for sample in samples}):
        return "kohya's project folder"
    return "kohya's numbered folders" if any(sample.folder_caption for sample in samples) else PLAIN_FOLDER
