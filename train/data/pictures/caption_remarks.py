"""What is said of one shard's captions: where each comes from, and what was guessed or overridden."""

import json
import re
from functools import cache, lru_cache
from typing import NamedTuple

from spotfit.errors import first_few
from spotfit.inputs.remarks import Remark, Remarks
from spotfit.inputs.shards import Shard
from spotfit.inputs.text_encodings import one_line
from spotfit.recipe.schema import Source
from spotfit.recipe.templates import Piece
from train.data.formats.fields import CAPTION_FIELDS, as_text, folded
from train.data.pictures.caption_rules import CaptionRules
from train.data.pictures.field_survey import FieldSurvey
from train.data.pictures.metadata import Metadata
from train.data.pictures.picture_records import Record
from train.data.pictures.sample_fields import MOST_NAMES, Place, SampleFields
from train.data.pictures.tag_lists import SIGNS, Separator

CAPTION_FILES, TEMPLATE, FOLDER_NAME, SOURCE_CAPTION, ONLY_TRIGGER = (
    Remark(phrase, topic="origin")
    for phrase in (
        "caption files",
        "the template data.caption",
        "their folder's name",
        "the source's caption",
        "only the trigger",
    )
)
JOINED_LINES = Remark(
    "The lines of a caption file are joined into one caption",
    "file",
    "If each is a caption of its own, set `data.caption_lines: alternatives`.",
)
BLOCKED_WORD_INSIDE = Remark(
    "Captions that have a word of data.blocklist inside a sentence are trained, since it blocks only whole tags",
    "picture",
    "To leave them out, set data.filter, as in \"caption not contains 'word'\".",
)
_TEMPLATE_OVER_FILES = Remark(
    "Caption files are not used, since data.caption does not name them", "picture", "To use them, put {txt} in it."
)
_EMPTY_FILES = Remark("Some caption files are empty", "file")
_ODD_FILES = Remark(
    "Caption files that hold rich text, JSON, XML or only numbers are trained as they are",
    "file",
    "Save captions as plain text, and move labels away.",
)
_NO_PROSE = re.compile(r'\{\\rtf|\[?\s*\{\s*"|<\?xml|\d+( +[\d.e-]+){4}')
SEVERAL_LINES, ALTERNATIVES, KEY_USED, HAS_COLUMNS, FOLDERS, WITHOUT_ROW = (
    Remark(name, topic="count")
    for name in ("several lines", "alternatives", "data.key", "has columns", "folders", "without a row")
)
CLASS_NAME_CHANGED, LIST_CHANGED, WRITTEN_LIST_CHANGED, WOULD_BLOCK, WOULD_NOT_BLOCK = (
    Remark(fact, "picture", topic="change")
    for fact in (
        "Captions have changed: a class now has its name in place of its number",
        "Captions have changed: one of a list of captions is now drawn, where all were joined",
        "Captions have changed: a cell such as ['a', 'b'] is now read as a list",
        "A new run would leave out more pictures for data.blocklist, and this one goes on with them",
        "A new run would train on pictures that this one leaves out for data.blocklist",
    )
)


def would_use(field: str) -> Remark:
    return Remark(
        f"A new run would take captions from {field}, and this one goes on without", "picture", topic="change"
    )


def joined_list(field: str) -> Remark:
    advice = "If they are alternative captions, name the field captions."
    return Remark(f"The items of the list {field} are joined by commas", "picture", advice)


def tally(kind: str, name: str) -> Remark:
    """A private count of something that has a name. `kind` says what, such as `blocked`."""
    return Remark(name, kind, topic="count")


def tallied(remarks: Remarks, kind: str) -> list[str]:
    """The names that have been counted under this kind."""
    return [remark.fact for remark in remarks.about("count") if remark.noun == kind]


def blocked(tag: str) -> Remark:
    return tally("blocked", tag)


@lru_cache
def _separator_tally(described: str, separator: Separator) -> Remark:
    return tally("separator", json.dumps([described, *separator]))


def once(remarks: Remarks) -> Remark:
    """Remarks on a whole source, wrapped so that they do not add up over the shards that each bring them."""
    return tally("once", json.dumps(remarks.to_json()))


class TableSummary(NamedTuple):
    """What conclusions need to know of a table. Each index keeps it, since the table may be on another machine."""

    name: str
    short_name: str
    rows: int
    columns: list[str]
    found: list[str]
    of_pictures: list[str]
    is_shared: bool
    """Whether it serves more than one shard."""

    @property
    def remark(self) -> Remark:
        return tally("table", json.dumps(self))


def tables_in(remarks: Remarks) -> list[TableSummary]:
    return [TableSummary(*json.loads(text)) for text in tallied(remarks, "table")]


class ShardAccount:
    """Counts what the captions of one shard are made of."""

    def __init__(
        self, rules: CaptionRules, shard: Shard, source: Source, table: Metadata | None, remarks: Remarks
    ) -> None:
        self.rules = rules
        self.shard = shard
        self.source = source
        self.table = table
        self.remarks = remarks
        self.seen: dict[str, bool] = {}
        """The names of the fields that its samples have."""
        self.used: set[str] = set()
        """The fields that have given a caption, or that have been named as overridden."""
        self.members: dict[str, None] = {}
        """The names in its records' `fields`."""
        self.has_columns = shard.name.lower().endswith((".parquet", ".arrow"))
        """Whether its samples' JSON is made of a table's columns."""
        self._origin = cache(self._new_origin)

    def is_regularisation(self, record: Record) -> bool:
        return record.is_regularisation or not self.source.trigger

    def described(self, place: Place, field: str) -> str:
        if place == "file":
            return CAPTION_FILES.fact
        if place == "table" and self.table:
            return f"the column {field} of {self.table.short_name}"
        return f"the column {field}" if self.has_columns else f"the field {field} of their JSON"

    def origin_of(self, template: list[Piece], fields: SampleFields) -> Remark:
        """Where a caption comes from that this template has given."""
        if self.rules.template:
            return TEMPLATE
        names = tuple(piece.text for piece in template if piece.is_field)
        return self._origin(fields.places[names[0]], names)

    def _new_origin(self, place: Place, names: tuple[str, ...]) -> Remark:
        self.used.update(names if place != "file" else ())
        described = self.described(place, " and the column ".join(names))
        is_kohyas = place == "table" and self.table and self.table.about.is_kohyas
        if names[0] not in CAPTION_FIELDS and not is_kohyas:
            fact = f"Captions are taken from {described}, since nothing else looks like them"
            self.remarks.add(Remark(fact, advice=f'To settle it, set `data.caption: "{{{names[0]}}}"`.'))
        return Remark(described, topic="origin")

    def count_caption(self, fields: SampleFields, origin: Remark, alternatives: int) -> None:
        """Counts a usable sample."""
        record = fields.record
        self.remarks.add(origin, record.key if origin is ONLY_TRIGGER else "")
        if alternatives > 1:
            self.remarks.add(ALTERNATIVES)
        if origin is SOURCE_CAPTION:
            self.remarks.add(tally("source's caption", self.source.caption or ""))
        if record.caption is None:
            return
        if not (text := record.caption.strip()):
            self.remarks.add(_EMPTY_FILES, record.key)
            return
        if origin == CAPTION_FILES and _NO_PROSE.match(text):
            self.remarks.add(_ODD_FILES, record.key)
        if self.rules.template:
            if not any(_is_caption_file(field, fields) for field in self.rules.template_fields):
                self.remarks.add(_TEMPLATE_OVER_FILES, record.key)
        elif field := next((field for field in CAPTION_FIELDS if fields.row.get(field)), None):
            self.used.add(field)
            if one_line(as_text(fields.row[field]) or "") != one_line(record.caption):
                fact = f"Caption files are used in place of {self.described('table', field)}"
                advice = f'To use the column, remove them, or set `data.caption: "{{{field}}}"`.'
                self.remarks.add(Remark(fact, "picture", advice), record.key)

    def count_candidates(self, candidates: list[str], fields: SampleFields) -> None:
        """Counts a sample that has no caption, since several of its fields could hold it."""
        if candidates:
            self.used.update(candidates)
            where = f" of {self.table.short_name}" if self.table and fields.has_row else ""
            fact = f"No caption is taken from {first_few(candidates, 12)}{where}, since any of them could be meant"
            advice = f'Choose with data.caption, as in "{{{candidates[0]}}}".'
            self.remarks.add(Remark(fact, "picture", advice), fields.record.key)

    def separator_in_use(self, separator: Separator, place: Place, field: str) -> str:
        """Notes the separator by which a field's tags are split, and returns it as `split_tags` takes it."""
        name = separator.name if separator.name in (*SIGNS, "space") else "comma"
        self.remarks.add(_separator_tally(self.described(place, field), separator))
        return name

    def close(self, survey: FieldSurvey) -> None:
        """Adds which fields the samples have, and which of them were used."""
        rules, remarks = self.rules, self.remarks
        self.used.update(rules.required_fields, rules.data.tags.columns if rules.blocklist else ())
        offered = dict(self.members)
        for record, content in survey.parsed_json:
            # img2dataset repeats the caption file in the JSON.
            repeats_file = record.caption is not None and one_line(record.caption)
            offered |= {name: None for name, value in content.items() if one_line(str(value)) != repeats_file}
        for name in list(offered)[:MOST_NAMES]:
            remarks.add(tally("field", name))
        for name in self.used:
            for path in (name, name.removeprefix("json.")):
                remarks.add(tally("used", folded(path)))
                remarks.add(tally("used", folded(path.partition(".")[0])))
        for name in rules.data.tags.columns:
            if name in self.seen:
                remarks.add(tally("seen", folded(name)))
        if self.shard.pictures:
            remarks.add(FOLDERS)
        if self.table or self.has_columns:
            remarks.add(KEY_USED)
        if self.has_columns:
            remarks.add(HAS_COLUMNS)


def _is_caption_file(field: str, fields: SampleFields) -> bool:
    """Whether a field has given the sample's caption file. In a tar, `0001.prompt.txt` is also the field `prompt`."""
    place = fields.places.get(field)
    return place == "file" or (place == "member" and fields.get(field) == (fields.record.caption or "").strip())
