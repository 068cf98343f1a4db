"""Pictures that lie among the photos but are not to be trained on: masks, thumbnails, and an earlier run's previews."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from spotfit.inputs.folder_contents import CAPTION_KINDS, folded_name
from spotfit.inputs.kohya_folders import find_project
from spotfit.inputs.remarks import Remark

_TO_USE = "To train on them, name their folder as a source."
MASKS = Remark("Masks, control pictures and thumbnails are left out", "picture", "If they are photos, rename them.")
PREVIEWS = Remark("Previews and outputs of an earlier run are left out", "picture", _TO_USE)
REGULARISATION = Remark(
    "Regularisation pictures are left out",
    "picture",
    "To train on them, name their folder as a source with `trigger: false`.",
)

_KINDS = r"masks?|alpha|mattes?|depth|canny|openpose|seg|segmentations?|control|conditioning|thumbs?|thumbnails?"
_ANY_KIND = re.compile(f"{_KINDS}|condlabel")
_ALWAYS_A_MASK = re.compile(r"-(mask|cond)label\d*$")  # OneTrainer's
_MASK_OF = re.compile(rf"(.+?)[-_. ](?:{_KINDS})[-_]?\d*|(?:{_KINDS})[-_.](.+)")
_MASK_FOLDER = re.compile(rf"(^|/)([^/]*[-_ ])?({_KINDS})([-_ ](images?|imgs?|maps?|data|\d+))?/")
_PREVIEW_FOLDER = re.compile(r"(^|/)(sample|preview)s?/")
# As kohya's scripts, ai-toolkit and OneTrainer name a preview, after its epoch or its step.
_PREVIEW_NAME = re.compile(r"_e?\d{6}_\d\d(_|$)|__\d{9}_\d+$|training-sample-\d")
_RUN_FILES = (".safetensors", ".ckpt", "recipe.yaml")
_EXPORTED = re.compile(r"sample-\d{8}\.png")


def by_products(pictures: Sequence[str], files: Sequence[str]) -> Iterator[tuple[str, Remark]]:
    """Each of these pictures that is no photo of the subject, with the reason. `files` are all that the folder has."""
    project = find_project({name.rpartition("/")[0] for name in files})
    run_folders = {posixpath.dirname(name).lower() for name in files if name.endswith(_RUN_FILES)}
    exports = {posixpath.dirname(name) for name in files if name.endswith("/samples.jsonl")}
    masks = _masks(pictures, files)
    for picture in pictures:
        folder, _, name = picture.rpartition("/")
        # Those that `inspect --export` wrote count only in a subfolder, since they may be named on purpose.
        is_exported = folder in exports and _EXPORTED.fullmatch(name)
        if is_exported or (project and picture.startswith(project.outputs)) or _is_preview(picture, run_folders):
            yield picture, PREVIEWS
        elif picture in masks:
            yield picture, MASKS
        elif project and picture.startswith(project.regularisation):
            yield picture, REGULARISATION


def _is_preview(picture: str, run_folders: set[str]) -> bool:
    """Whether it lies in a folder such as `samples`, and that lies beside weights or it is named after a step."""
    stem = picture.rpartition(".")[0].lower()
    if stem.endswith(".preview"):
        return posixpath.dirname(stem) in run_folders
    folder = _PREVIEW_FOLDER.search(stem)
    return bool(folder and (stem[: folder.start()] in run_folders or _PREVIEW_NAME.search(stem)))


def _masks(pictures: Sequence[str], files: Sequence[str]) -> set[str]:
    """The pictures that are named after another, as `a_mask.png` and `masks/a.png` are after `a.jpg`.

    One with a caption of its own is a photo: of someone in a mask, perhaps.
    """
    suspects: dict[str, list[str]] = {}  # each with the names that its photo could have
    masks, photo_names = set(), set()
    # ControlNet's data has each photo in `target/`, and its sketch in `source/`.
    targets = {_stem(picture).replace("target/", "source/") for picture in pictures if "target/" in picture.lower()}
    for picture in pictures:
        stem = _stem(picture)
        name = posixpath.basename(stem)
        if stem in targets:
            suspects[picture] = [name]
        elif not _ANY_KIND.search(stem):  # which is far quicker than the patterns
            photo_names.add(name)
        elif _ALWAYS_A_MASK.search(name):
            masks.add(picture)
        elif named_after := _MASK_OF.fullmatch(name):
            suspects[picture] = [_stem(named_after[1] or named_after[2]), named_after[1] or named_after[2]]
        elif _MASK_FOLDER.search(stem):
            suspects[picture] = [name, _stem(name)]
        else:
            photo_names.add(name)
    if not suspects:
        return masks
    captioned = {_stem(name) for name in files if name.rpartition(".")[2].lower() in CAPTION_KINDS}
    for picture, names in suspects.items():
        if not photo_names.isdisjoint(names) and captioned.isdisjoint((_stem(picture), folded_name(picture))):
            masks.add(picture)
    return masks


def _stem(name: str) -> str:
    return folded_name(posixpath.splitext(name)[0])
