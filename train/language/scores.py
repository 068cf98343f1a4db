"""A classifier's accuracy, F1 by class and confusion matrix."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

MOST_IN_A_MATRIX = 100
MOST_PRINTED = 20


class Scorecard:
    """Counts one process's right and wrong labels over a validation pass."""

    def __init__(self, labels: Sequence[str], is_multi_label: bool) -> None:
        self.labels, self.is_multi_label = list(labels), is_multi_label
        self.has_matrix = not is_multi_label and len(labels) <= MOST_IN_A_MATRIX
        self.counts = np.zeros((3, len(labels)))
        """For each label: rightly given, given, and wanted."""
        self.texts, self.exact, self.pairs = 0, 0, Counter[tuple[int, int]]()

    def add(self, logits: np.ndarray, wanted: np.ndarray) -> None:
        given = logits > 0 if self.is_multi_label else np.arange(len(self.labels)) == logits.argmax(1)[:, None]
        self.counts += np.stack([given & wanted, given, wanted]).sum(1)
        self.texts, self.exact = self.texts + len(given), self.exact + int((given == wanted).all(1).sum())
        if self.has_matrix:
            self.pairs.update(zip(wanted.argmax(1).tolist(), given.argmax(1).tolist(), strict=True))

    def report(self, total: Callable[[Sequence[float]], list[float]]) -> dict[str, Any]:
        """The content of evaluation.json. `total` sums over the processes."""
        numbers = range(len(self.labels))
        texts, exact = map(int, total([self.texts, self.exact]))
        right, given, wanted = (np.array(total(row.tolist()), int) for row in self.counts)
        f1 = 2 * right / np.maximum(1, given + wanted)
        classes = {
            label: {
                "precision": right[at] / max(1, given[at]),
                "recall": right[at] / max(1, wanted[at]),
                "f1": f1[at],
                "texts": int(wanted[at]),
            }
            for at, label in enumerate(self.labels)
        }
        if self.has_matrix:
            cells = total([self.pairs[row, column] for row in numbers for column in numbers])
            confusion = {"labels": self.labels, "rows": np.array(cells, int).reshape(len(numbers), -1).tolist()}
        elif self.is_multi_label:
            cells_of = np.stack([texts - given - wanted + right, given - right, wanted - right, right], 1)
            confusion = {"labels": self.labels, "each": cells_of.reshape(-1, 2, 2).tolist()}
        else:
            confusion = {}
        macro = float(f1[given + wanted > 0].mean()) if (given + wanted).any() else 0.0
        return {"texts": texts, "accuracy": exact / texts, "f1": macro, "classes": classes, "confusion": confusion}


def report_text(report: dict[str, Any]) -> str:
    lines = [f"On {report['texts']:,} held-out texts: accuracy {report['accuracy']:.1%}, mean F1 {report['f1']:.3f}."]
    if len(classes := report["classes"]) > MOST_PRINTED:
        return f"{lines[0]} model/evaluation.json has each class."
    rows, width = report["confusion"].get("rows"), max(map(len, classes))
    heading = f"  {'':{width}}     F1  texts"
    lines.append(f"{heading}  taken for each class" if rows else heading)
    for at, (label, scores) in enumerate(classes.items()):
        taken = "".join(f"{count:7}" for count in rows[at]) if rows else ""
        lines.append(f"  {label:{width}}  {scores['f1']:.3f}{scores['texts']:7}{taken}")
    return "\n".join(lines)
