"""How a file holds its labels. One row cannot show that: `[0, 1]` may be two flags, or two classes' numbers."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from spotfit.inputs.limits import MAX_LABELS
from train.data.texts.row_fields import EMPTY, Fields

_FLAGS = dict.fromkeys(("0", "0.", "0.0", "false"), False) | dict.fromkeys(("1", "1.", "1.0", "true"), True)
_FLAGS_IN_COLUMNS = _FLAGS | {"no": False, "yes": True, "0,0": False, "1,0": True}
UNLABELLED = ("-1", "-1.0")
FLAGS_FOR_EACH_TYPO = 50  # a stray cell costs its row, and not its whole class
# As JSON, pandas and numpy write a list, or with no brackets at all.
_WRITTEN_FLAGS = re.compile(r"\s*[\[(]?\s*['\"]?([01]|true|false)\b.*[\s,;|]", re.IGNORECASE | re.DOTALL)
_BETWEEN_FLAGS = re.compile(r"[\s,;|'\"]+")
_TOKEN_TAG = re.compile(r"O|[BIESLU]-\w[\w.-]*")
_WHOLE_NUMBER = re.compile(r"[-+]?\d+(\.0*)?")
_FRACTION = re.compile(r"[-+]?(\d*\.\d+([eE][-+]?\d+)?|\d+[eE]-\d+)")
_FRACTION_WITH_COMMA = re.compile(r"[-+]?\d+,\d+")


@dataclass(frozen=True)
class Flags:
    """Labels that are given as a 0 or a 1 for each class."""

    classes: tuple[str, ...]
    in_columns: bool
    """Whether each class has a column of its name. Otherwise one cell lists the flags, in the classes' order."""


def is_blank(cell: Any) -> bool:
    return cell in EMPTY or (isinstance(cell, str) and cell.isspace())


def flag_in(cell: Any) -> bool | None:
    """What a cell in a class's own column says, or None if that is neither yes nor no."""
    return _FLAGS_IN_COLUMNS.get(str(cell).strip().lower())


def flags_in(cell: Any, fewest_without_brackets: int) -> list[bool] | None:
    """The cell as a list of two or more flags, or None if it is something else."""
    if isinstance(cell, str) and _WRITTEN_FLAGS.match(cell):
        written = cell.strip()
        cell = list(filter(None, _BETWEEN_FLAGS.split(written.strip("[]()"))))
        if written[0] not in "[(" and len(cell) < fewest_without_brackets:
            return None
    if not isinstance(cell, list) or len(cell) < 2:
        return None
    try:
        return [_FLAGS[str(item).lower()] for item in cell]
    except KeyError:
        return None


class LabelCells:
    """What the cells of a file's column of labels have shown."""

    def __init__(self, lists_several: bool) -> None:
        """`lists_several` is whether the recipe says that a text may have several labels."""
        self.fewest_without_brackets = 2 if lists_several else 3  # `1,0` may be a number with a decimal comma
        self.filled = 0
        self.flags_by_width: Counter[int] = Counter()
        self.pairs: set[tuple[bool, ...]] = set()
        """The lists of two flags that occur."""
        self.repeating = 0
        """Lists that hold a label more than once."""
        self.token_tags = 0
        """Cells that seem to have a tag for each word."""

    def add(self, cell: Any, text: Any) -> None:
        if cell in EMPTY:
            return
        self.filled += 1
        if flags := flags_in(cell, self.fewest_without_brackets):
            self.flags_by_width[len(flags)] += 1
            if len(flags) == 2:
                self.pairs.add(tuple(flags))
        if isinstance(cell, list) and len(cell) > 1:
            tags = list(map(str, cell))
            self.repeating += len(set(tags)) < len(tags)
            self.token_tags += _are_token_tags(tags, text)
        elif isinstance(cell, str) and len(words := cell.replace(",", " ").split()) > 1:
            self.token_tags += _are_token_tags(flags or words, text)

    def width_of_flags(self, names: Collection[str]) -> int | None:
        """The number of classes if the cells are multi-hot, or else None. `names` is the recipe's `data.labels`."""
        if not self.flags_by_width:
            return None
        [(width, rows)] = self.flags_by_width.most_common(1)
        if 2 * rows < self.filled or (rows < self.filled and self.are_token_tags):
            return None
        # A list of classes' numbers holds none twice, and three flags always do.
        if width > 2 or self.pairs & {(False, False), (True, True)}:
            return width
        is_named = len(names) == 2 and set(names) != {"0", "1"}
        return width if is_named or (rows == self.filled and not self.could_be_either) else None

    @property
    def could_be_either(self) -> bool:
        """Whether every cell is `[0, 1]`."""
        return self.flags_by_width[2] == self.filled and self.pairs == {(False, True)}

    @property
    def are_token_tags(self) -> bool:
        return 2 * self.token_tags > self.filled


def _are_token_tags(tags: list[Any], text: Any) -> bool:
    if isinstance(text, list) and len(text) == len(tags):
        return True
    if all(_TOKEN_TAG.fullmatch(str(tag)) for tag in tags) and any(tag == "O" or tag[:2] == "I-" for tag in tags):
        return True
    return len(set(tags)) < len(tags) and isinstance(text, str) and len(text.split()) == len(tags)


class FlagColumns:
    """Finds the columns that hold flags, in a file that has no column of labels."""

    def __init__(self) -> None:
        self._flags: Counter[str] = Counter()
        self._others: Counter[str] = Counter()

    def add(self, fields: Fields) -> None:
        for (name, cell), *_ in fields.by_name.values():
            if name in fields.used or is_blank(cell) or str(cell).strip() in UNLABELLED:
                continue
            counts = self._others if flag_in(cell) is None else self._flags
            if name in counts or len(counts) < MAX_LABELS:
                counts[name] += 1

    def names(self) -> list[str]:
        return [name for name, flags in self._flags.items() if flags >= FLAGS_FOR_EACH_TYPO * self._others[name]]


def fractions_among(counts: Mapping[str, int]) -> list[str]:
    """The labels that are numbers with a fraction, if nearly all rows' labels are numbers. Such labels are scores."""
    whole = sum(rows for label, rows in counts.items() if _WHOLE_NUMBER.fullmatch(label))
    for pattern in (_FRACTION, _FRACTION_WITH_COMMA):
        fractions = [label for label in counts if pattern.fullmatch(label) and not _WHOLE_NUMBER.fullmatch(label)]
        rows = sum(counts[label] for label in fractions)
        # Among many whole numbers, `6,22` is more likely a list of two classes.
        if rows + whole >= 0.9 * sum(counts.values()) and rows > (0 if pattern is _FRACTION else whole):
            return fractions
    return []
