"""What the first start fixes about text: a classifier's labels, or a language model's questions for previews."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from spotfit.console import counted, log
from spotfit.errors import SpotfitError, first_few
from spotfit.recipe.schema import Data, Recipe
from train.data.dataset import Dataset, Window
from train.data.index import Notes
from train.data.staging import StagedShard
from train.data.texts.forms import Example, is_trained
from train.data.texts.loader import read_example

OPENING_CHARACTERS = 200


def freeze_text(
    dataset: Dataset, recipe: Recipe, window: Window, first: list[tuple[StagedShard, int]]
) -> dict[str, Any]:
    held_out = [(shard, row) for shard in window.shards.values() for row in shard.held_out]
    if recipe.data.holdout:
        if not held_out:
            raise SpotfitError("data.holdout leaves no row to score.\nRaise it, or set it to 0.")
        log.info("Holding out %s for validation%s.", counted(len(held_out), "row"), " so far" * (not window.is_last))
    elif not recipe.data.validation:
        log.info("There is no data.validation or data.holdout, so only the training loss is reported.")
    if recipe.task == "causal-lm":
        return {"preview_rows": [_question(read_example(*place)) for place in (held_out or first)[:2]]}
    numbers = window.shards if recipe.data.labels else range(len(dataset.shards))
    counts, is_multi_label = count_labels(recipe.data, (dataset.stage([at])[at].notes for at in numbers))
    if fault := labels_fault(counts, is_multi_label):
        raise SpotfitError(fault)
    for warning in label_warnings(counts):
        log.warning("%s", warning)
    log.info("%s: %s.", counted(len(counts), "label") + ", several to a text" * is_multi_label, first_few(counts, 12))
    return {"labels": list(counts), "is_multi_label": is_multi_label}


def count_labels(data: Data, notes: Iterable[Notes]) -> tuple[dict[str, int], bool]:
    """Each label's rows, in the classifier's order, and whether a text may have several."""
    counts, is_multi_label = Counter[str](), data.multi_label is True
    for each in notes:
        counts.update(each.labels)
        is_multi_label |= each.is_multi_label
    in_order = sorted(counts, key=lambda label: (int(label) if re.fullmatch(r"-?\d{1,9}", label) else 10**9, label))
    return {label: counts[label] for label in data.labels or in_order}, is_multi_label


def labels_fault(counts: dict[str, int], is_multi_label: bool) -> str | None:
    if len(counts) >= 2 - is_multi_label:
        return None
    return (
        f"data.source has only the label {first_few(counts)}.\nAdd rows of another, or name the column in data.label."
    )


def label_warnings(counts: dict[str, int]) -> list[str]:
    spellings = Counter(map(str.casefold, counts))
    twins = [label for label in counts if spellings[label.casefold()] > 1]
    joined = [label for label in counts if (parts := re.split(r"\s*[,;|]\s*", label))[1:] and parts[0] in counts]
    warnings = [f"These labels differ only in case, and count as different: {first_few(twins)}."] * bool(twins)
    return warnings + [f"{label} is one label. If it lists several, set data.multi_label." for label in joined[:1]]


def _question(example: Example) -> Example:
    if "messages" in example:
        messages, first = example["messages"], example.get("first", 0)
        reply = next(at for at, message in enumerate(messages) if at >= first and is_trained(message))
        return {"messages": messages[:reply], "tools": example.get("tools")} if reply else {"prompt": ""}
    if "prompt" in example:
        return {"prompt": example["prompt"]}
    return {"prompt": example["text"][: min(OPENING_CHARACTERS, len(example["text"]) // 2)].rsplit(" ", 1)[0]}
