"""A classifier's rows: a text or a pair of texts, with its labels in one of several forms."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from typing import Any

from spotfit.errors import BadSample, SpotfitError
from spotfit.inputs.remarks import Remark
from spotfit.recipe.schema import Data
from train.data.formats.fields import as_text, folded
from train.data.texts.form_columns import TEXTS
from train.data.texts.forms import Example, Forms
from train.data.texts.label_columns import UNLABELLED, FlagColumns, Flags, LabelCells, flag_in, flags_in, is_blank
from train.data.texts.row_fields import NO_FIELDS, Fields, parsed

LABELS = ("label", "labels", "class", "category", "categories", "target", "sentiment", "topic", "intent", "tags")
_RARER_LABELS = ("gold_label", "is_duplicate", "entailment_judgment")
TEXT_PAIRS = (
    ("text", "text_pair"),
    *((f"{name}{gap}1", f"{name}{gap}2") for name in ("text", "sentence", "question") for gap in ("", "_")),
    *((f"{name}_a", f"{name}_b") for name in ("text", "sentence")),
    ("premise", "hypothesis"),
    ("claim", "evidence"),
    *(("question", second) for second in ("sentence", "passage", "context", "answer")),
    *(("query", second) for second in ("passage", "document")),
)
_SECOND_TEXT_LEFT_OUT = Remark(
    "This run goes on with one text of each row, where a new run reads a pair", "row", topic="change"
)
_FORMS_KEPT_APART = Remark(
    "This run keeps labels apart that differ only in their Unicode form, and a new run does not", "row", topic="change"
)
_OBJECTS_AS_LABELS = Remark(
    "This run takes a whole object for one label, where a new run reads a flag for each class", "row", topic="change"
)


def in_one_form(label: str) -> str:
    """The label in the Unicode form that labels are compared in. An accent can be stored in two ways."""
    return unicodedata.normalize("NFC", label)


class LabelledForms(Forms):
    """Reads one file's rows for a classifier, and notes in `cells` and `flag_columns` how it holds its labels."""

    keys_to_name = "data.text and data.label"

    def __init__(self, data: Data, as_first_read: bool, flags: Flags | None = None) -> None:
        """`flags` is what an earlier reading of the file has found. Without it, a cell names its classes."""
        super().__init__(data, as_first_read, [*TEXTS, *LABELS])
        self.flags = flags
        self.allowed = set(data.labels if as_first_read else map(in_one_form, data.labels))
        self.cells = LabelCells(lists_several=data.multi_label is True)
        self.flag_columns = FlagColumns()
        self.has_listed_labels = False
        """Whether any row has had labels that the recipe allows."""

    @classmethod
    def advice_on_unused(cls, columns: Sequence[str]) -> str:
        return "To read other columns, name them in data.text, data.text_pair, data.label or data.labels."

    def is_header(self, cells: Sequence[str]) -> bool:
        return super().is_header(cells) or any(map(set(map(folded, cells)).issuperset, TEXT_PAIRS))

    def example(self, fields: Fields) -> tuple[str, Example]:
        first, second = self._texts(fields)
        text = (as_text(first) or "").strip()
        if not self.flags:
            form, labels = "labels", self._named_labels(fields, first)
        elif self.flags.in_columns:
            form, labels = "a column for each class", _flagged_columns(fields, self.flags.classes)
        else:
            form, labels = "multi-hot labels", self._flagged_places(self._cell(fields), self.flags.classes)
        if not text:
            raise BadSample("no text")
        if second == "":
            raise BadSample("no second text")
        self._check(labels)
        if second:
            return f"text pairs with {form}", {"text": text, "text_pair": second, "labels": labels}
        return f"texts with {form}", {"text": text, "labels": labels}

    def _check(self, labels: list[str] | None) -> None:
        """`labels` is None if the row is unlabelled, and empty if it is known to have no class."""
        if labels is None or (not labels and self.data.multi_label is False):
            raise BadSample("no label")
        if len(labels) > 1 and self.data.multi_label is False:
            raise BadSample("several labels, though data.multi_label is false")
        if self.allowed and (unknown := [label for label in labels if label not in self.allowed]):
            raise BadSample(f"a label that is not in data.labels: {unknown[0][:40]}")
        self.has_listed_labels = True

    def _texts(self, fields: Fields) -> tuple[Any, str | None]:
        """The cell of the row's text, and its second text if it is a pair."""
        first, second = self._pair_of_columns(fields.by_name)
        if second and self.as_first_read:
            self.remarks.add(_SECOND_TEXT_LEFT_OUT)
        if not second or self.as_first_read:
            return fields.one_of("text", self.data.text, TEXTS), None
        cell = fields.one_of("text", first, [name for name in TEXTS if name != folded(second)])
        other = (as_text(fields.one_of("text_pair", second, ())) or "").strip()
        # A column called `text_pair` or `text_b` is optional in transformers too.
        return cell, None if not other and second in ("text_pair", "text_b") else other

    def _pair_of_columns(self, there: Collection[str]) -> tuple[str | None, str | None]:
        """The two texts' columns. The first is None if any usual name will do, and the second if there is none."""
        data = self.data
        if data.text:
            return data.text, data.text_pair
        if data.text_pair:
            firsts = (first for first, second in TEXT_PAIRS if second == folded(data.text_pair) and first in there)
            return next(firsts, None), data.text_pair
        for pair in TEXT_PAIRS:
            if pair[1] in there and pair[0] in there and folded(data.label or "") not in pair:
                # Beside a pair, a column such as `text` usually holds both, joined as the user wants them.
                has_own_text = "text" not in pair and any(name in there and name not in pair for name in TEXTS)
                return (None, None) if has_own_text else pair
        return None, None

    def _cell(self, fields: Fields) -> Any:
        is_rare = not self.data.label and not self.as_first_read and not fields.among(LABELS)
        return fields.one_of("label", self.data.label, _RARER_LABELS if is_rare else LABELS)

    def _named_labels(self, fields: Fields, text: Any) -> list[str] | None:
        """The labels of a cell that holds one, a list, or a list written as text."""
        try:
            cell = self._cell(fields)
        except BadSample:
            self.flag_columns.add(fields)
            raise
        if isinstance(cell, str) and self.data.multi_label is True and not cell.lstrip().startswith("["):
            self.cells.add(cell, text)
            cell = re.split("[,;|]", cell)
        else:
            self.cells.add(cell := parsed(cell), text)
        if isinstance(cell, dict) and cell and all(flag_in(each) is not None for each in cell.values()):
            if not self.as_first_read:
                return self._distinct([name for name, each in cell.items() if flag_in(each)])
            self.remarks.add(_OBJECTS_AS_LABELS)
        labels = self._distinct(cell if isinstance(cell, list) else [cell])
        may_have_none = self.data.multi_label is True and isinstance(cell, list)
        return labels if labels or may_have_none else None

    def _distinct(self, values: list[Any]) -> list[str]:
        labels = {_plain_label(as_text(each) or "") for each in values} - {""}
        unified = set(map(in_one_form, labels))
        if self.as_first_read and unified != labels:
            self.remarks.add(_FORMS_KEPT_APART)
            return sorted(labels)
        return sorted(unified)

    def _flagged_places(self, cell: Any, classes: Sequence[str]) -> list[str] | None:
        if is_blank(cell := parsed(cell)):
            return None
        flags = flags_in(cell, fewest_without_brackets=2)
        if not flags or len(flags) != len(classes):
            raise BadSample(f"its labels are not {len(classes)} flags of 0 or 1, as the other rows' are")
        return sorted(name for name, flag in zip(classes, flags, strict=True) if flag)

    def no_columns(self, file: str, columns: Sequence[str]) -> SpotfitError:
        error = super().no_columns(file, columns)
        if self.data.label:
            return error
        for name in columns:
            if re.fullmatch(r"\w+_tags|[ux]pos", folded(name)):
                return token_tags_error(f"{file}: the column {name} seems to hold")
            if re.fullmatch(r"(\w+_)?(score|similarity)", folded(name)):
                return SpotfitError(f"{error}\nIf {name} holds scores: a classifier learns classes, and not those.")
        if file.lower().endswith(".txt") or list(columns) == ["text"]:
            advice = "If each folder is a class, as in pos/1.txt, put the folders in a zip file and name that."
            return SpotfitError(f"{error}\n{advice}")
        return error


def token_tags_error(subject: str) -> SpotfitError:
    """`subject` is the sentence's start, such as `a.csv: its labels are`."""
    return SpotfitError(
        f"{subject} token tags, one for each word, but a classifier labels whole texts.\n"
        "Train a tagger with `task: script`. If they are labels of the whole text, list them in data.labels."
    )


def _flagged_columns(fields: Fields, classes: Sequence[str]) -> list[str] | None:
    """The classes whose columns say yes. A blank cell says no, unless all are blank."""
    if not any(name in fields for name in classes):
        raise BadSample(NO_FIELDS)
    cells = {name: cell for name in classes if not is_blank(cell := fields.take(name, prefers_exact=True))}
    flags = {name: flag_in(cell) for name, cell in cells.items()}
    for name, flag in flags.items():
        if flag is None and str(cells[name]).strip() in UNLABELLED:
            return None
        if flag is None:
            raise BadSample(f"a class's column holds neither 0 nor 1: {name[:40]}")
    return sorted(in_one_form(name) for name, flag in flags.items() if flag) if flags else None


def _plain_label(word: str) -> str:
    """A label without fastText's prefix, and without the `.0` that pandas adds to numbers in a column with a gap."""
    label = word.strip().removeprefix("__label__")
    return label.removesuffix(".0") if label.endswith(".0") and re.fullmatch(r"-?\d+\.0", label) else label
