"""Hugging Face datasets that say which files they consist of: by `save_to_disk`'s records, or by their card."""

import json
import posixpath
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import yaml

from spotfit.errors import SpotfitError, first_few
from spotfit.inputs.remarks import Remark, Remarks
from spotfit.inputs.splits import Split, find_splits, left_out_of, pick_split

CARD = "README.md"
MOST_RECORD_BYTES = 4 << 20
_RECORDS = re.compile(r"(state|dataset_dict|dataset_infos?)\.json|cache-\w+\.arrow", re.IGNORECASE)
_FRONT_MATTER = re.compile(rb"\A(?:\xef\xbb\xbf)?\s*---[ \t]*\r?\n(.*?)\r?\n---", re.DOTALL)

ReadFile = Callable[[str], bytes]
"""Gives one of a folder's small files by its path there: at most its first `MOST_RECORD_BYTES`."""


class DeclaredFiles(NamedTuple):
    """The files that a dataset itself names for the wanted split."""

    layout: str
    chosen: list[str]
    others: set[str]
    """Those of its other splits and configurations. They have been remarked on."""


def is_dataset_record(name: str) -> bool:
    """Whether this is one of the files that `datasets` keeps beside the data."""
    return bool(_RECORDS.fullmatch(posixpath.basename(name)))


def declared_files(
    names: Sequence[str], read: ReadFile, split: Split, remarks: Remarks, where: str
) -> DeclaredFiles | None:
    """What the folder with these files declares, or None if it declares nothing. `where` names it in messages."""
    if saved := _saved_splits(names, read, where):
        layout, splits, others = "a dataset from `save_to_disk`", saved, set[str]()
    elif CARD in names and (configs := _card_configs(names, read(CARD))):
        layout = "a Hugging Face dataset, by its README"
        (name, splits), *rest = configs.items()
        own = {file for files in splits.values() for file in files}
        others = {file for _, each in rest for files in each.values() for file in files} - own
        if others:
            advice = "To train on another, name its files in the source."
            for other, _ in rest:
                remarks.add(
                    Remark(f"Only the configuration {name} is used, and others are left out", "", advice), other
                )
    else:
        return None
    chosen = pick_split(splits, split)
    if not chosen:
        if len(splits) > 1:
            remarks.add(Remark(f"There is no {split} split, so all are used"), first_few(splits))
        return DeclaredFiles(layout, list(dict.fromkeys(file for each in splits.values() for file in each)), others)
    for file in sorted({file for files in splits.values() for file in files} - set(splits[chosen])):
        remarks.add(left_out_of(chosen), file)
        others.add(file)
    return DeclaredFiles(layout, splits[chosen], others)


def _saved_splits(names: Sequence[str], read: ReadFile, where: str) -> dict[str, list[str]]:
    """The Arrow files of each split that `save_to_disk` wrote. A split goes by its folder."""
    there = set(names)
    folders_with_arrow = {posixpath.dirname(name) for name in names if name.endswith(".arrow")}
    splits = {}
    for folder in sorted(folders_with_arrow):
        if (state := posixpath.join(folder, "state.json")) not in there:
            continue
        try:
            files = [posixpath.join(folder, each["filename"]) for each in json.loads(read(state))["_data_files"]]
        except (ValueError, KeyError, TypeError):
            raise SpotfitError(
                f"{where}/{state} is damaged.\nCopy the folder again, or name its .arrow files."
            ) from None
        if missing := [file for file in files if file not in there]:
            raise SpotfitError(f"{where} lacks {first_few(missing, 3)}, which {state} lists.\nCopy the folder again.")
        splits[folder] = files
    return splits


def _card_configs(names: Sequence[str], card: bytes) -> dict[str, dict[str, list[str]]]:
    """The files of each split of each configuration in a card, the default one first. Those with none are left out."""
    front_matter = _FRONT_MATTER.match(card)
    names = [name for name in names if name != CARD and not is_dataset_record(name)]  # which no pattern means
    try:
        configs = yaml.safe_load(front_matter[1])["configs"] if front_matter else []
        configs.sort(key=lambda config: not (config.get("default") or config.get("config_name") == "default"))
        found = {str(config.get("config_name")): _config_splits(names, config) for config in configs}
    except (yaml.YAMLError, KeyError, TypeError, AttributeError, RecursionError):
        return {}  # any folder may have a README, and the files' names still tell the splits
    return {name: splits for name, splits in found.items() if splits}


def _config_splits(names: Sequence[str], config: dict[str, Any]) -> dict[str, list[str]]:
    """`data_files` is a pattern, a list of patterns, or a list of splits that each have those.

    With only a `data_dir`, the names in that folder tell the splits.
    """
    entries = config.get("data_files") or []
    folder = config.get("data_dir") or ""
    if folder and not entries:
        inside = _matching(names, folder, "**")
        return find_splits(inside) or ({"train": inside} if inside else {})
    if isinstance(entries, str) or all(isinstance(entry, str) for entry in entries):
        entries = [{"split": "train", "path": entries}]
    splits = {str(entry["split"]): _matching(names, folder, entry["path"]) for entry in entries}
    return {split: files for split, files in splits.items() if files}


def _matching(names: Sequence[str], folder: str, patterns: str | list[str]) -> list[str]:
    from fsspec.utils import glob_translate

    found: list[str] = []
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        whole = posixpath.normpath(posixpath.join(folder, pattern))
        try:
            found += filter(re.compile(glob_translate(whole)).match, names)
        except ValueError:  # `**.csv`, which only older cards have
            continue
    return list(dict.fromkeys(found))
