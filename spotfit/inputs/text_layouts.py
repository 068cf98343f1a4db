"""Which of the files in a folder or a zip hold the text to train on. Each other one is known litter, or is named."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from spotfit.inputs.dataset_folders import ReadFile, declared_files, is_dataset_record
from spotfit.inputs.folder_contents import is_litter, printable
from spotfit.inputs.remarks import Remark, Remarks
from spotfit.inputs.splits import Split, find_splits, left_out_of, marks_splits, pick_split, titles_in

# Of one table in several formats, the first is read.
_FORMATS = ("parquet", "arrow", "jsonl", "ndjson", "json", "csv", "tsv", "xlsx", "tar", "tgz", "txt", "zip")
_FASTTEXT = ("train", "valid", "test")
_PROSE = ("txt", "")  # Markdown has no format of its own
_ENDING = re.compile(rf"\.({'|'.join(_FORMATS + _FASTTEXT)})(\.(gz|bz2|xz|zstd?|lz4))?$", re.IGNORECASE)
_LITTER = re.compile(
    r"readme(\..*)?|(licen[cs]e|copying|citation)(\.(txt|md|rst|cff|bib))?|requirements\.txt|dataset-metadata\.json"
    r"|spotfit\.ya?ml|.*\.(pyc?|lock)|~\$.*",
    re.IGNORECASE,
)
_NUMBERED_PART = re.compile(r"-\d{5}-of-\d{5}[^/.]*")

_OTHER_FILES = Remark("Files that are no table, text file or tar are not used", "file", "To read one, name it itself.")
_BESIDE_TABLES = Remark(
    "Workbooks, Arrow files and zips are left out where there is other data", "file", "To read one, name it itself."
)
_SECOND_FORMATS = Remark(
    "A table that is there in several formats is read in one, and the others are left out",
    "file",
    "If they hold other rows, name each file as a source.",
)
_KEPT_APART = Remark("Validation and test files are left out", "file", "To use one, name it as a source.")
_SEVERAL_FORMATS = Remark(
    "Files in several formats are all used", advice="If they hold the same rows, name those of one format."
)
_SEVERAL_CONFIGURATIONS = Remark(
    "Several folders hold a table of the same name, as a dataset's configurations do, and all are used",
    "file",
    "To train on one, name its folder.",
)


class Chosen(NamedTuple):
    """The files to read, in their order."""

    names: list[str]
    declared_layout: str = ""
    """What they are, if the folder's own records say so."""


def format_of(name: str) -> str:
    """`csv` for `Rows.CSV.gz`. It is empty for a name that is not that of a file of text."""
    ending = _ENDING.search(name)
    return ending[1].lower() if ending else ""


def is_markdown(name: str) -> bool:
    return name.lower().endswith((".md", ".markdown"))


def choose_texts(
    names: Sequence[str], read: ReadFile, split: Split, remarks: Remarks, where: str, with_markdown: bool = False
) -> Chosen:
    """The wanted split of a folder with these files. `where` names the folder in messages."""
    if declared := declared_files(names, read, split, remarks, where):
        rest = set(names) - set(declared.chosen) - declared.others
        undeclared = Remark("Files that the dataset does not list are not used", "file")
        _name_each(undeclared, sorted(name for name in rest if not _is_known_litter(name)), remarks)
        return Chosen(declared.chosen, declared.layout)
    of_split = _in_split(_data_among(names, remarks, with_markdown), split, remarks)
    chosen = _in_one_format(_plainest(of_split, remarks), remarks)
    _remark_on_formats(chosen, remarks)
    tables = [name for name in chosen if format_of(name) not in (*_PROSE, "tar", "tgz")]
    copies = Counter(map(posixpath.basename, tables))
    namesakes = [name for name in tables if copies[posixpath.basename(name)] > 1 and find_splits([name])]
    _name_each(_SEVERAL_CONFIGURATIONS, namesakes, remarks)
    return Chosen(chosen)


def choose_matches(names: Sequence[str], remarks: Remarks, with_markdown: bool = False) -> Chosen:
    """Those of a pattern's matches that hold text. The user has chosen the split and the format."""
    chosen = _plainest(_data_among(names, remarks, with_markdown), remarks)
    _remark_on_formats(chosen, remarks)
    return Chosen(chosen)


def _name_each(remark: Remark, names: Sequence[str], remarks: Remarks) -> None:
    for name in names:
        remarks.add(remark, printable(name))


def _is_known_litter(name: str) -> bool:
    parts = name.split("/")
    return any(map(is_litter, parts)) or is_dataset_record(name) or bool(_LITTER.fullmatch(parts[-1]))


def _data_among(names: Sequence[str], remarks: Remarks, with_markdown: bool) -> list[str]:
    names = [name for name in names if not _is_known_litter(name)]
    # Beside tables, Markdown describes the data.
    with_markdown &= set(map(format_of, names)) <= {*_PROSE, "zip"}
    is_data = {name: bool(format_of(name)) or (with_markdown and is_markdown(name)) for name in names}
    _name_each(_OTHER_FILES, [name for name in names if not is_data[name]], remarks)
    return [name for name in names if is_data[name]]


def _plainest(names: list[str], remarks: Remarks) -> list[str]:
    """Leaves out what often lies beside the data: the zip that it came in, and a workbook or cache beside tables."""
    formats = set(map(format_of, names))
    left_out = {"zip"} if formats - {"zip"} else set()
    if formats - {"zip", "xlsx", "arrow", "txt"}:
        left_out |= {"xlsx", "arrow"}
    _name_each(_BESIDE_TABLES, [name for name in names if format_of(name) in left_out], remarks)
    return [name for name in names if format_of(name) not in left_out]


def _in_split(names: list[str], split: Split, remarks: Remarks) -> list[str]:
    """The files of the wanted split. Where none is named so, those that are named for no other."""
    splits = _splits_of(names)
    if chosen := pick_split(splits, split):
        kept, remark = set(splits[chosen]), left_out_of(chosen)
    else:
        scored = [members for name, members in splits.items() if pick_split([name], "validation")]
        kept, remark = set(names).difference(*scored), _KEPT_APART
        if split == "validation" or not kept:
            return names
    _name_each(remark, [name for name in names if name not in kept], remarks)
    return [name for name in names if name in kept]


def _splits_of(names: list[str]) -> dict[str, list[str]]:
    """The files of each split, by `datasets`' rules. Here one split may be a folder, and another a file."""
    if numbered := [name for name in names if name.startswith("data/") and _NUMBERED_PART.search(name)]:
        return find_splits(numbered)
    splits: dict[str, list[str]] = {}
    shared_folders = os.path.commonprefix(names).rfind("/") + 1  # noqa: RUF071 (they may be a zip's members)
    # A page called `training.md` is about training, so only its folders can mark a split.
    own_names = [re.sub(r"[^/]*$", "", name) if is_markdown(name) else name for name in names]
    own_names = [name[shared_folders:] for name in own_names]
    for name, own in zip(names, own_names, strict=True):
        for split in find_splits([own]):
            # `datasets` takes `eval` for the test split. Beside one that is called so, it is for validation.
            is_eval = split == "test" and "test" not in own.lower()
            splits.setdefault("eval" if is_eval else split, []).append(name)
    if "eval" in splits:
        splits.setdefault("validation", []).extend(splits.pop("eval"))
    named = {name for members in splits.values() for name in members}
    # Among many stories, `the night train.txt` marks no split. Nor does `web-dev.csv`, where none is for training.
    are_stories = all(format_of(name) in _PROSE for name in names) and 2 * len(named) < len(names)
    is_in_doubt = are_stories or all(" " in name[shared_folders:] for name in named) or "train" not in splits
    titles = titles_in(re.sub(r"\.(gz|bz2|xz|zstd?|lz4)$", "", own) for own in own_names)
    is_fasttext = any(format_of(name) in _FASTTEXT for name in names)
    return {} if is_in_doubt and not is_fasttext and not marks_splits(titles) else splits


def _in_one_format(names: list[str], remarks: Remarks) -> list[str]:
    """Of `train.csv` and `train.jsonl`, or of `csv/a.csv` and `json/a.json`, only one."""
    endings: dict[str, set[str]] = {}
    parts = {name: _table_and_ending(name) for name in names}
    for table, ending in parts.values():
        endings.setdefault(table, set()).add(ending)
    is_kept = {name: ending == min(endings[table], key=_preference) for name, (table, ending) in parts.items()}
    _name_each(_SECOND_FORMATS, [name for name in names if not is_kept[name]], remarks)
    return [name for name in names if is_kept[name]]


def _table_and_ending(name: str) -> tuple[str, str]:
    ending = _ENDING.search(name)
    if not ending or ending[1].lower() in _FASTTEXT:
        return name, ""
    *folders, stem = _NUMBERED_PART.sub("", name[: ending.start()]).split("/")
    return "/".join([*(each for each in folders if each.lower() not in _FORMATS), stem]), ending[0].lower()


def _preference(ending: str) -> tuple[int, str]:
    return _FORMATS.index(format_of(ending)) if ending else 0, ending


def _remark_on_formats(names: list[str], remarks: Remarks) -> None:
    one_of_each = {format_of(name): name for name in reversed(names)}
    if len(one_of_each.keys() - {*_FASTTEXT, ""}) > 1:
        _name_each(_SEVERAL_FORMATS, sorted(one_of_each.values()), remarks)
