"""Train, validation and test splits, told apart by file and folder names as `datasets` does.

The user's side has no `datasets`, so its rules are restated here, and a test holds them to the library's.
"""

import re
from collections.abc import Collection, Sequence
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


def names_in_split(names: Sequence[str], split: Split, remarks: Remarks, *, by_file_name: bool = True) -> list[str]:
    """The names that belong to the wanted split, or all of them if they show no splits. The rest are remarked on.

    The names are relative to the source. Without `by_file_name`, only folders mark a split.
    """
    splits = find_splits(names, by_file_name=by_file_name)
    if not (chosen := pick_split(splits, split)):
        return list(names)
    kept = set(splits[chosen])
    for name in names:
        if name not in kept:
            remarks.add(left_out_of(chosen), name)
    return splits[chosen]


def names_if_split(names: Sequence[str], split: Split, remarks: Remarks, *, is_dataset: bool) -> list[str]:
    """As `names_in_split`, for a folder that may not be a dataset at all, where `train` can mean a railway's.

    There it takes two splits to leave anything out, or a folder for validation or testing.
    """
    in_folders = find_splits(names, by_file_name=False)
    splits = in_folders or find_splits(names)
    named = {name for members in splits.values() for name in members}
    if pick_split(splits, split):
        is_split = is_dataset or (len(splits) > 1 and (bool(in_folders) or 2 * len(named) > len(names)))
        return names_in_split(names, split, remarks) if is_split else list(names)
    if split == "validation" or not in_folders or len(named) == len(names):
        return list(names)
    kept_apart = Remark("Validation and test folders are left out", "file", "To use one, name it as a source.")
    for name in sorted(named):
        remarks.add(kept_apart, name)
    return [name for name in names if name not in named]
