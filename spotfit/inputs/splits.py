"""Train, validation and test splits, told apart by file and folder names as `datasets` does.

The user's side has no `datasets`, so its rules are restated here, and a test holds them to the library's.
"""

import re
from collections.abc import Sequence
from typing import Literal

from spotfit.inputs.remarks import Remark, Remarks

Split = Literal["train", "validation"]
_WORDS = {
    "train": "train|training",
    "validation": "validation|valid|dev|val",
    "test": "test|testing|eval|evaluation",
}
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
    for patterns in (_IN_FOLDER, _IN_FILE) if by_file_name else (_IN_FOLDER,):
        found = {split: list(filter(pattern.search, names)) for split, pattern in patterns.items()}
        if any(found.values()):
            return {split: members for split, members in found.items() if members}
    return {}


def names_in_split(names: Sequence[str], split: Split, remarks: Remarks, *, by_file_name: bool = True) -> list[str]:
    """The names that belong to the wanted split, or all of them if they show no splits. The rest are remarked on.

    The names are relative to the source. Without `by_file_name`, only folders mark a split.
    """
    splits = find_splits(names, by_file_name=by_file_name)
    choices = ("validation", "test") if split == "validation" else ("train",)
    chosen = next((each for each in choices if each in splits), None)
    if not chosen:
        return list(names)
    kept = set(splits[chosen])
    left_out = Remark(f"Only the {chosen} split is used, and the rest is left out", "file")
    for name in names:
        if name not in kept:
            remarks.add(left_out, name)
    return splits[chosen]
