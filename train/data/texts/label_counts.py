"""A classifier's labels: how often each occurs, and what looks wrong with them."""

import re
from collections import Counter
from collections.abc import Iterable

from spotfit.errors import first_few
from spotfit.recipe.schema import Data
from train.data.index import Notes


def count_labels(data: Data, notes: Iterable[Notes]) -> tuple[dict[str, int], bool]:
    """Each label's rows, in the classifier's order, and whether a text may have several."""
    counts, is_multi_label = Counter[str](), data.multi_label is True
    for each in notes:
        counts.update(each.labels)
        is_multi_label |= each.is_multi_label
    in_order = sorted(counts, key=lambda label: (int(label) if re.fullmatch(r"-?\d{1,9}", label) else 10**9, label))
    return {label: counts[label] for label in data.labels or in_order}, is_multi_label


def labels_fault(counts: dict[str, int], is_multi_label: bool) -> str | None:
    fewest = 1 if is_multi_label else 2
    if len(counts) >= fewest:
        return None
    return (
        f"data.source has only the label {first_few(counts)}.\nAdd rows of another, or name the column in data.label."
    )


def label_warnings(counts: dict[str, int]) -> list[str]:
    spellings = Counter(map(str.casefold, counts))
    twins = [label for label in counts if spellings[label.casefold()] > 1]
    joined = [label for label in counts if (parts := re.split(r"\s*[,;|]\s*", label))[1:] and parts[0] in counts]
    warnings = []
    if twins:
        warnings.append(f"These labels differ only in case, and count as different: {first_few(twins)}.")
    if joined:
        warnings.append(f"{joined[0]} is one label. If it lists several, set data.multi_label.")
    return warnings
