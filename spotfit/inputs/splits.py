"""Train, validation and test splits, told apart by file and folder names as `datasets` does.

The user's side has no `datasets`, so its rules are restated here, and a test holds them to the library's.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Literal

from spotfit.inputs.remarks import Remark, Remarks

Split = Literal["train", "validation"]
_WORDS = {
    "train": "train|training",
    "validation": "validation|valid|dev|val",
    "test": "test|testing|eval|evaluation",
}
_ANY_WORD = re.compile("|".join(_WORDS.values()))
_EDGE = r"[-._ 0-9]"
_SHARDED = re.compile(r"data/(\w+(?:\.\w+)*)-\d{5}-of-\d{5}[^/]*\.[^/]*")
_IN_FOLDER = {split: re.compile(rf"(^|/|{_EDGE})({words})({_EDGE}[^/]*)?/", re.I) for split, words in _WORDS.items()}
_IN_FILE = {split: re.compile(rf"(^|/|{_EDGE})({words})({_EDGE}[^/]*)?$", re.I) for split, words in _WORDS.items()}
_FILLER = re.compile(r"(data)?(sets?)?|split|part|shard|of|images?|imgs?|pictures|photos|texts?|[ab]")
_KEPT_APART = Remark("Validation and test folders are left out", "file", "To use one, name it as a source.")


def split_for(key: str) -> Split:
    """The split that a recipe's key asks for."""
    return "validation" if key == "data.validation" else "train"


def find_splits(names: Sequence[str], *, by_file_name: bool = True) -> dict[str, list[str]]:
    """The names in each split. The first rule that finds any decides: the Hub's numbered shards, folders, files."""
    sharded: dict[str, list[str]] = {}
    for name in names:
        if match := _SHARDED.fullmatch(name):
            sharded.setdefault(match[1], []).append(name)
    if sharded:
        return sharded
    names = [name for name in names if _ANY_WORD.search(name.lower())]  # which is far quicker than the patterns
    for patterns in (_IN_FOLDER, _IN_FILE) if by_file_name else (_IN_FOLDER,):
        found = {split: list(filter(pattern.search, names)) for split, pattern in patterns.items()}
        if any(found.values()):
            return {split: members for split, members in found.items() if members}
    return {}


def marks_splits(titles: Iterable[str]) -> bool:
    """Whether these folders' or files' own names use a split's word for a split.

    They do if it stands alone, as in `val2017`, or tells two names apart, as in `cats` and `cats_test`. They do not in
    `crash test` and `steam train`.
    """
    marks_by_subject = defaultdict(set)
    for title in set(titles):
        words = re.findall(r"[^\W\d_]+", title.lower())
        mark = next(filter(_ANY_WORD.fullmatch, words), None)
        subject = tuple(word for word in words if word != mark and not _FILLER.fullmatch(word))
        if mark and not subject:
            return True
        marks_by_subject[subject].add(mark)
    return any(len(marks) > 1 for marks in marks_by_subject.values())


def titles_in(names: Iterable[str], *, with_files: bool = True) -> set[str]:
    """The name of each folder on these paths, and of each file without its last extension."""
    paths = {name.rpartition(".")[0] if with_files else name.rpartition("/")[0] for name in names}
    return {title for path in paths for title in path.split("/")}


def pick_split(there: Collection[str], split: Split) -> str | None:
    """Which of a dataset's splits is meant. Validation falls back on test, and `train_sft` counts as train."""
    for choice in ("validation", "test") if split == "validation" else ("train",):
        if choice in there:
            return choice
        if alike := next((name for name in there if _IN_FILE[choice].search(name)), None):
            return alike
    return None


def left_out_of(chosen: str) -> Remark:
    """The remark on the files that are not in the chosen split."""
    advice = "To be scored on another split, name the same source in data.validation." if chosen == "train" else ""
    return Remark(f"Only the {chosen} split is used, and the rest is left out", "file", advice)


def names_if_split(
    names: Sequence[str], split: Split, remarks: Remarks, *, is_dataset: bool, by_file_name: bool = True
) -> list[str]:
    """The names in the wanted split of a folder that may be no dataset, where `train` can mean a railway's.

    There it takes two splits to leave anything out, or a folder for validation or testing. The rest are remarked on.
    Without `by_file_name`, only folders mark a split.
    """
    in_folders = _by_outer_folder(find_splits(names, by_file_name=False))
    splits = in_folders or find_splits(names, by_file_name=by_file_name)
    if not splits or not (is_dataset or marks_splits(titles_in(names, with_files=not in_folders))):
        return list(names)
    named = {name for members in splits.values() for name in members}
    if chosen := pick_split(splits, split):
        if not (is_dataset or (len(splits) > 1 and (in_folders or 2 * len(named) > len(names)))):
            return list(names)
        kept, remark = set(splits[chosen]), left_out_of(chosen)
    elif split == "train" and in_folders and len(named) < len(names):
        kept, remark = set(names) - named, _KEPT_APART
    else:
        return list(names)
    for name in names:
        if name not in kept:
            remarks.add(remark, name)
    return [name for name in names if name in kept]


def _by_outer_folder(splits: dict[str, list[str]]) -> dict[str, list[str]]:
    """The splits, where `test/train/a.png` is only in the first: it is a test picture of a train."""
    folders = {posixpath.dirname(name) for members in splits.values() for name in members}
    shared = len(posixpath.commonprefix([folder.split("/") for folder in folders]))
    outer = {}
    for folder in folders:
        marks = (find_splits([f"{title}/"], by_file_name=False) for title in folder.split("/")[shared:])
        outer[folder] = next((list(each) for each in marks if len(each) == 1), list(splits))
    kept = {split: [name for name in splits[split] if split in outer[posixpath.dirname(name)]] for split in splits}
    return {split: members for split, members in kept.items() if members}
