"""What is said of a source of text as a whole: its unused columns, its mixed forms, and settings that do nothing."""

import re

from spotfit.errors import first_few
from spotfit.inputs.remarks import Remark, Remarks
from spotfit.inputs.text_encodings import STATED_ENCODING_USED
from spotfit.recipe.schema import Data
from train.data.formats.fields import folded
from train.data.texts.form_columns import CHAT_FORMS, PLAIN
from train.data.texts.forms import Forms

MOST_COLUMNS_NAMED = 40
# What the remarks of the topic `count` stand for. Each one's fact is a name.
UNUSED_COLUMN, UNREAD_MEMBER, FORM, MAIN_FORM = "unused column", "unread member", "form", "main form"
# Rows' numbers and keys, as pandas, `datasets` and WebDataset write them.
_LITTER = re.compile(r"|id|idx|index|uid|uuid|guid|qid\d|(row|pair)_?id|unnamed:_\d+|__(index_level_\d+|key|url)__")


def is_litter_column(name: str) -> bool:
    return bool(_LITTER.fullmatch(folded(name)))


def tallied(what: str, name: str) -> Remark:
    """The remark that counts one column, member or form, until `conclude_texts` names them all in one sentence."""
    return Remark(printable_name(name), what, topic="count")


def printable_name(name: str) -> str:
    """A column's name, short and with nothing that a terminal would act on."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in name[:60])


def _names(remarks: Remarks, what: str) -> list[str]:
    return [remark.fact for remark in remarks.about("count") if remark.noun == what]


def conclude_texts(remarks: Remarks, forms: type[Forms]) -> None:
    """Adds the warnings that take all of a source's shards."""
    if columns := _names(remarks, UNUSED_COLUMN):
        subject = "The column" if len(columns) == 1 else "The columns"
        verb = "is" if len(columns) == 1 else "are"
        fact = f"{subject} {first_few(columns, MOST_COLUMNS_NAMED)} {verb} not used"
        remarks.add(Remark(fact, advice=forms.advice_on_unused(columns)))
    if members := _names(remarks, UNREAD_MEMBER):
        fact = f"Members of its tars are not used: {first_few(members, MOST_COLUMNS_NAMED)}"
        remarks.add(Remark(fact, advice="A row is made of .txt, .json and .cls members."))
    if len(main_forms := _names(remarks, MAIN_FORM)) > 1:
        listed = (f"{form} in {first_few(remarks.examples(tallied(MAIN_FORM, form)), 2)}" for form in main_forms)
        fact = f"Its files have different forms, and all are used: {'; '.join(listed)}"
        remarks.add(Remark(fact, advice="If some are not meant, name the others in the source."))


def idle_text_settings(remarks: Remarks, data: Data, is_classifier: bool) -> list[str]:
    """A sentence for each setting that changes no row of the data."""
    forms = _names(remarks, FORM)
    idle = []
    if data.encoding and not remarks.count(STATED_ENCODING_USED):
        idle.append("data.encoding has no effect on data.source, since all of its text is Unicode.")
    if not is_classifier and forms and set(forms).isdisjoint(CHAT_FORMS):
        chat_keys = {"data.chat_template": data.chat_template, **{f"data.chat.{key}": text for key, text in data.chat}}
        idle += [f"{key} has no effect on training, since no row is a chat." for key in chat_keys if chat_keys[key]]
    if not is_classifier and forms == [PLAIN] and data.thinking != "train":
        idle.append("data.thinking has no effect on plain text.")
    if not is_classifier and data.chat.user:
        others = [f"data.{key}" for key in ("text", "prompt", "completion") if getattr(data, key)]
        idle += [f"{key} has no effect, since data.chat names the columns." for key in others]
    return idle
