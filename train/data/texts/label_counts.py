"""A classifier's labels: how often each occurs, and what looks wrong with them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

from spotfit.console import counted
from spotfit.errors import first_few
from spotfit.recipe.schema import Data
from train.data.index import Notes
from train.data.texts.labelled_forms import in_one_form

FEWEST_LONE_LABELS = 10
_EMPTY_CELLS = ("nan", "NaN", "<NA>", "null", "NULL", "#N/A")  # as programs write them


def count_labels(data: Data, notes: Iterable[Notes]) -> tuple[dict[str, int], bool]:
    """Each label's rows, in the classifier's order, and whether a text may have several."""
    counts: Counter[str] = Counter()
    is_multi_label = data.multi_label is True
    for each in notes:
        counts.update(each.labels)
        is_multi_label |= each.is_multi_label
    if not data.labels:
        return {label: counts[label] for label in sorted(counts, key=_numbers_first)}, is_multi_label
    listed = dict.fromkeys(map(in_one_form, data.labels), 0)
    for label, rows in counts.items():
        listed[in_one_form(label)] += rows
    return listed, is_multi_label


def _numbers_first(label: str) -> tuple[int, str]:
    """A sort key that puts whole numbers first and by their value, so that 2 comes before 10."""
    return int(label) if re.fullmatch(r"-?\d{1,9}", label) else 10**9, label


def labels_fault(counts: dict[str, int], is_multi_label: bool) -> str | None:
    """The error's text if there are too few labels to train on, or else None."""
    fewest = 1 if is_multi_label else 2
    if len(counts) >= fewest:
        return None
    return (
        f"data.source has only the label {first_few(counts)}.\nAdd rows of another, or name the column in data.label."
    )


def label_warnings(counts: dict[str, int], data: Data) -> list[str]:
    """Sentences on labels that are probably not meant to be classes of their own."""
    spellings = Counter(map(_likeness, counts))
    twins = [repr(label) for label in counts if spellings[_likeness(label)] > 1]
    joined = [label for label in counts if _starts_with_another(label, counts)]
    warnings = []
    if twins:
        warnings.append(f"These labels differ only in case or spacing, and count as different: {first_few(twins)}.")
    if joined:
        warnings.append(f"{joined[0]} is one label. If it lists several, set data.multi_label.")
    if data.labels:
        return warnings
    if mark := _mark_of_unlabelled(counts):
        warnings.append(
            f"The label {mark} is a class here ({counted(counts[mark], 'row')}), but some data sets mark unlabelled "
            "rows with it. List the classes in data.labels: rows with any other label are then skipped."
        )
    lone = [label for label, rows in counts.items() if rows == 1]
    if len(lone) >= FEWEST_LONE_LABELS and 2 * len(lone) > len(counts):
        warnings.append(
            f"{len(lone):,} of the {len(counts):,} labels have one row each, as scores or free text would: "
            f"{first_few((label[:40] for label in lone), 3)}. If they are no classes, correct data.label."
        )
    return warnings


def _likeness(label: str) -> str:
    """What is left of a label without its case, its spacing and the width of its letters."""
    return re.sub(r"[\s_\u200b-\u200d\ufeff]", "", unicodedata.normalize("NFKC", label).casefold())


def _mark_of_unlabelled(counts: dict[str, int]) -> str | None:
    """The label that may stand for none. With only 1 beside it, or with -2, -1 is a point on a scale."""
    if "-1" in counts and "-2" not in counts and set(counts) != {"-1", "1"}:
        return "-1"
    if "-" in counts and "+" not in counts:
        return "-"
    return next((mark for mark in _EMPTY_CELLS if mark in counts), None)


def _starts_with_another(label: str, counts: dict[str, int]) -> bool:
    """Whether the label looks like a list, as `a, b` does when `a` is a label too."""
    first, *rest = re.split(r"\s*[,;|]\s*", label)
    return bool(rest) and first in counts
