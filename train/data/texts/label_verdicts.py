"""What follows once a classifier's file has been read through: that its labels are flags, or no classes at all."""

from collections.abc import Collection, Mapping

from spotfit.errors import SpotfitError, first_few
from spotfit.inputs.remarks import Remark
from train.data.formats.fields import folded
from train.data.texts.label_columns import Flags, fractions_among
from train.data.texts.labelled_forms import LabelledForms, in_one_form, token_tags_error
from train.data.texts.text_remarks import is_litter_column

# Half stars are scores too, but few enough to be learnt as classes, given rows enough for each.
MOST_GRADES, FEWEST_ROWS_OF_A_GRADE = 20, 10
_GRADES = Remark(
    "The labels look like scores, and each is trained as a class of its own, with no order among them",
    advice="If that is meant, list them in data.labels.",
)
_REPEATING = Remark(
    "Lists of labels hold one more than once, as counts, votes or token tags do, and are read as sets of classes", "row"
)
_EITHER = Remark(
    "Every row's labels are [0, 1], which is read as the two classes 0 and 1, and not as multi-hot flags",
    advice="If they are flags, name their classes in data.labels.",
)


def find_flags(forms: LabelledForms, file: str, columns: Collection[str], filtered_by: Collection[str]) -> Flags | None:
    """The file's classes if it gives a flag for each, or else None. `filtered_by` are `data.filter`'s folded fields."""
    listed = tuple(map(in_one_form, forms.data.labels))
    if width := forms.cells.width_of_flags(listed):
        if listed and len(listed) != width:
            raise SpotfitError(
                f"{file} has multi-hot labels for {width} classes, but data.labels lists {len(listed)}.\n"
                "List one name for each place in the lists, in their order."
            )
        return Flags(listed or tuple(map(str, range(width))), in_columns=False)
    if forms.data.label:
        return None
    if listed:
        spellings = {folded(in_one_form(name)) for name in columns}
        are_columns = spellings.issuperset(map(folded, listed)) and not forms.has_listed_labels
        return Flags(listed, in_columns=True) if are_columns else None
    found = [name for name in forms.flag_columns.names() if not is_litter_column(name)]
    found = [name for name in found if folded(name) not in filtered_by]
    return Flags(tuple(found), in_columns=True) if len(found) > 1 and not forms.cells.filled else None


def guess_about(flags: Flags) -> Remark:
    """The warning on flags whose classes the recipe does not list."""
    if flags.in_columns:
        names = first_few((name[:40] for name in flags.classes), 12)
        return Remark(
            f"Each column of 0 and 1 is taken for a class: {names}",
            advice="To choose the classes, list their columns in data.labels.",
        )
    return Remark(
        f"The labels are read as multi-hot flags, for {len(flags.classes)} classes that are named by their places",
        advice="To name the classes, list them in data.labels.",
    )


def judge_labels(forms: LabelledForms, file: str, counts: Mapping[str, int]) -> None:
    """Refuses labels that are token tags or scores, and remarks on those that may be. `data.labels` vouches for any."""
    if forms.data.labels:
        return
    if forms.cells.are_token_tags:
        raise token_tags_error(f"{file}: its labels are")
    if fractions := fractions_among(counts):
        if len(counts) > MOST_GRADES or sum(counts.values()) < FEWEST_ROWS_OF_A_GRADE * len(counts):
            raise SpotfitError(
                f"{file}: its labels are scores, such as {', '.join(fractions[:3])}. "
                "A classifier would take each for a class, and does no regression.\n"
                "Round them to a few classes, or use `task: script`. If they are classes, list them in data.labels."
            )
        forms.remarks.add(_GRADES)
    if forms.cells.could_be_either:
        forms.remarks.add(_EITHER)
    if 2 * forms.cells.repeating > forms.cells.filled:
        forms.remarks.add(_REPEATING, count=forms.cells.repeating)
