"""A classifier's labels: how often each occurs, and what looks wrong with them."""

import re
from collections import Counter
from collections.abc import Iterable

from spotfit.errors import first_few
from spotfit.recipe.schema import Data
from train.data.index import Notes


def count_labels(data: Data, notes: Iterable[Notes]) -> tuple[dict[str, int], bool]:
    """Each label's rows, in the classifier's order, and whether a text may have several."""
    counts: Counter[str] = Counter()
    is_multi_label = data.multi_label is True
    for each in notes:
        counts.update(each.labels)
        is_multi_label |= each.is_multi_label
    in_order = data.labels or sorted(counts, key=_numbers_first)
    return {label: counts[label] for label in in_order}, is_multi_label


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


def label_warnings(counts: dict[str, int]) -> list[str]:
    """Sentences on labels that are probably not meant to be classes of their own."""
    spellings = Counter(map(str.casefold, counts))
    twins = [label for label in counts if spellings[label.casefold()] > 1]
    joined = [label for label in counts if _starts_with_another(label, counts)]
    warnings = []
    if twins:
        warnings.append(f"These labels differ only in case, and count as different: {first_few(twins)}.")
    if joined:
        warnings.append(f"{joined[0]} is one label. If it lists several, set data.multi_label.")
    return warnings


def _starts_with_another(label: str, counts: dict[str, int]) -> bool:
    """Whether the label looks like a list, as `a, b` does when `a` is a label too."""
    first, *rest = re.split(r"\s*[,;|]\s*", label)
    return bool(rest) and first in counts
