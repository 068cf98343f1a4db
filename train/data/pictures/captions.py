"""Captions: the text that a picture is trained with, made from its files, its table rows and the recipe."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice, product
from typing import Any, NamedTuple

from spotfit.errors import BadSample
from spotfit.inputs.members import check_size
from spotfit.inputs.text_encodings import one_line
from spotfit.recipe.filters import NotComparable
from spotfit.recipe.templates import Piece, parse_template
from train.data.formats.fields import CAPTION_FIELDS, MISSING, as_text, find_field, folded
from train.data.index import FilteredOut
from train.data.pictures import caption_remarks as said
from train.data.pictures.caption_marks import OR, tags_in
from train.data.pictures.caption_remarks import ShardAccount
from train.data.pictures.caption_text import CaptionWriter, Part
from train.data.pictures.field_survey import FieldSurvey
from train.data.pictures.picture_records import Record
from train.data.pictures.sample_fields import SampleFields
from train.data.pictures.tag_lists import SIGNS, as_list

MOST_ALTERNATIVES = 1000
NO_CLASS_CAPTION = "no caption for a regularisation picture"
_KOHYAS_TEMPLATE = parse_template("{caption}, {tags}")
_HOLDS_CAPTIONS = re.compile(r"caption|prompt|sentence|descri|(?<!con)text(?!ure)|(^|_)alts?(_|$)|alternat|^txt$")
_HOLDS_TAGS = re.compile(r"tag|keyword|label")


class _Draft(NamedTuple):
    """One of a picture's captions, before the trigger is added."""

    text: str
    parts: Sequence[Part] = ()


class Captioner:
    """Writes the captions of one shard, and applies the recipe's filter, blocklist and minimum size."""

    def __init__(self, survey: FieldSurvey, account: ShardAccount) -> None:
        self.rules = survey.rules
        self.data = survey.rules.data
        self.survey = survey
        self.account = account
        self.remarks = account.remarks
        self.as_first_read = account.shard.as_first_read
        self.source_caption = one_line(account.source.caption or "")
        self.writer = CaptionWriter(self.rules, self.remarks)

    def caption(self, record: Record, rows: Sequence[dict[str, Any]] = ()) -> str:
        """The sample's caption, given its rows of the table, with marks for `caption_for_epoch`.

        It raises `BadSample` if there is none, and `FilteredOut` if the sample is not wanted.
        """
        wanted = self._wanted(record, rows)
        drafts: list[_Draft] = []
        blocked: list[str] = []
        origin = None
        for fields in wanted:
            template = self.rules.template or self._default_template(fields)
            if own := list(self._drafts(template, fields)):
                drafts += own
                origin = origin or self.account.origin_of(template, fields)
            blocked += self._blocked_in_fields(template, fields)
        if origin is None:
            default = one_line(record.default_caption or "")
            origin = said.FOLDER_NAME if default else said.SOURCE_CAPTION if self.source_caption else said.ONLY_TRIGGER
            drafts = [_Draft(self.writer.filled([Part(default or self.source_caption)], record.key))]
        if self.rules.blocklist:
            self._check_not_blocked(wanted[0], drafts, blocked)
        captions = self._finished(drafts, record)
        self.account.count_caption(wanted[0], origin, len(captions))
        return OR.join(captions)

    def _wanted(self, record: Record, rows: Sequence[dict[str, Any]]) -> list[SampleFields]:
        """The sample's fields with each row that passes the filter. It raises `FilteredOut` if there is none."""
        if len(rows) > MOST_ALTERNATIVES and not self.as_first_read:
            raise BadSample(f"too many captions: over {MOST_ALTERNATIVES:,} rows")
        every = [SampleFields(record, row, self.account.seen, self.survey.json.value) for row in rows or (None,)]
        for field in self.rules.required_fields:
            every[0].get(field)  # notes that the field exists, even if this sample is then left out
        if record.header and min(record.header.width, record.header.height) < self.data.min_size:
            raise FilteredOut("smaller than data.min_size")
        if not (wanted := list(filter(self._passes_filter, every))):
            raise FilteredOut("left out by data.filter")
        return wanted

    def _passes_filter(self, fields: SampleFields) -> bool:
        def scalar(field: str) -> Any:
            value = fields.get(field)
            return as_text(value) if isinstance(value, list | dict) else value

        try:
            return not self.rules.filter or self.rules.filter.keeps(scalar)
        except NotComparable as error:
            raise BadSample(f"data.filter cannot compare {error}") from None

    def _default_template(self, fields: SampleFields) -> list[Piece]:
        """The first field that has any text: the caption file, one with a usual name, or the only other text."""
        table = self.survey.table
        for field in ("txt", *CAPTION_FIELDS):
            if one_line(as_text(fields.get(field)) or ""):
                if table and table.is_kohyas and fields.places[field] == "table" and not self.as_first_read:
                    return _KOHYAS_TEMPLATE
                return [Piece(field, True)]
        if self.source_caption:
            return []
        if table and fields.has_row:
            candidates = ["tags"] if table.is_kohyas else table.candidates
        else:
            may_guess = fields.record.json and not fields.record.default_caption
            candidates = self.survey.json_candidates if may_guess else []
        if len(candidates) != 1:
            self.account.count_candidates(candidates, fields)
            return []
        if self.as_first_read:
            if fields.row.get(candidates[0]) or not fields.has_row:
                self.remarks.add(said.would_use(candidates[0]), fields.record.key)
            return []
        return [Piece(candidates[0], True)]

    def _drafts(self, template: list[Piece], fields: SampleFields) -> Iterator[_Draft]:
        """The template filled in, once for each alternative that its fields offer. Empty ones are left out."""
        choices = [self._parts(text, fields) if is_field else [Part(text, False)] for text, is_field in template]
        for parts in islice(product(*choices), MOST_ALTERNATIVES + 1) if template else ():
            if text := self.writer.filled(parts, fields.record.key):
                yield _Draft(text, parts)
            elif self.as_first_read and any(
                part.is_field and not part.is_tags and one_line(part.text) for part in parts
            ):
                yield _Draft(one_line("".join(part.text for part in parts)), parts)  # it keeps its place in the run

    def _parts(self, field: str, fields: SampleFields) -> list[Part]:
        """A field's value, or each of its alternatives."""
        value, key = fields.get(field), fields.record.key
        is_tags = folded(field) in self.rules.tag_fields
        if value is None:
            return [Part("")]
        if fields.places[field] == "json" and (name := find_field(fields.record.class_names, field)) is not MISSING:
            self.remarks.add(said.CLASS_NAME_CHANGED, key)
            value = name
        if (items := as_list(value)) is not None:
            if isinstance(value, str):
                self.remarks.add(said.WRITTEN_LIST_CHANGED, key)
            return self._parts_of_list(field, items, is_tags, key)
        text, place = as_text(value) or "", fields.places[field]
        separator = "comma"
        if is_tags or (self.rules.whole_is_tags and len(self.rules.template or ()) < 2):
            separator = self.data.tags.separator
            if separator == "auto":
                separator = self.account.separator_in_use(self.survey.separator(place, field), place, field)
        texts = [text]
        if place == "file" and len(lines := [line for line in text.splitlines() if line.strip()]) > 1:
            are_alternatives = self.data.caption_lines == "alternatives"
            self.remarks.add(said.SEVERAL_LINES if are_alternatives else said.JOINED_LINES, key)
            texts = lines if are_alternatives else texts
        return [Part(each, True, is_tags, separator) for each in texts]

    def _parts_of_list(self, field: str, items: list[str], is_tags: bool, key: str) -> list[Part]:
        """A list of captions gives alternatives. Any other list is joined."""
        items = [item for item in items if item.strip()]
        if len(items) > 1 and not is_tags:
            holds_captions = not self.rules.template or _HOLDS_CAPTIONS.search(folded(field))
            if holds_captions and not _HOLDS_TAGS.search(folded(field)):
                self.remarks.add(said.LIST_CHANGED, key)
                return [Part(item) for item in items]
            if all(len(item.split()) > 2 for item in items):
                self.remarks.add(said.joined_list(field), key)
        return [Part(items, True, is_tags)]

    def _blocked_in_fields(self, template: list[Piece], fields: SampleFields) -> list[str]:
        """The blocked tags in the template's fields, and in the tag lists that the caption leaves out."""
        blocklist = self.rules.blocklist
        if not blocklist:
            return []
        blocked = []
        for field in dict.fromkeys([*(piece.text for piece in template if piece.is_field), *self.data.tags.columns]):
            value = fields.get(field)
            is_tags = folded(field) in self.rules.tag_fields
            if (items := as_list(value)) is not None:
                blocked += [tag for item in items for tag in blocklist.in_text(item, "comma", is_tags)]
            elif text := as_text(value):
                separator: str = self.data.tags.separator
                if separator == "auto" or (separator in SIGNS and not is_tags):
                    separator = self.survey.separator(fields.places[field], field).name
                    if separator == "none" and (is_tags or _HOLDS_TAGS.search(folded(field))):
                        separator = "words"
                blocked += blocklist.in_text(text, separator, is_tags)
        return blocked

    def _check_not_blocked(self, fields: SampleFields, drafts: list[_Draft], blocked: list[str]) -> None:
        blocklist, key = self.rules.blocklist, fields.record.key
        blocked = blocked + [tag for draft in drafts for tag in blocklist.among(tags_in(draft.text))]
        for tag in set(blocked):
            self.remarks.add(said.blocked(tag))
        is_blocked = bool(blocked)
        if self.as_first_read:
            is_blocked = self._was_first_blocked(fields, drafts)
            if is_blocked != bool(blocked):
                self.remarks.add(said.WOULD_BLOCK if blocked else said.WOULD_NOT_BLOCK, key)
        if is_blocked:
            raise FilteredOut("has a blocked tag")
        if inside := [tag for draft in drafts for tag in blocklist.inside(draft.text)]:
            self.remarks.add(said.BLOCKED_WORD_INSIDE, f"{inside[0]} in {key}")

    def _was_first_blocked(self, fields: SampleFields, drafts: list[_Draft]) -> bool:
        """Whether the first release blocked it: by the commas of its caption, or by one of `data.tags.columns`."""
        tags = []
        for draft in drafts:
            texts = (one_line(part.text) if part.is_field else part.text for part in draft.parts)
            tags += ("".join(texts) or draft.text).split(",")
        for field in self.data.tags.columns:
            text = as_text(fields.get(field)) or ""
            tags += text.split(",") if "," in text else [text, *text.split()]
        return bool(self.rules.blocklist.among(tags))

    def _finished(self, drafts: list[_Draft], record: Record) -> list[str]:
        """The different captions that the drafts give."""
        captions: dict[str, None] = {}
        is_regularisation = self.account.is_regularisation(record)
        for text, parts in drafts:
            separator = parts[0].separator if len(parts) == 1 else "comma"
            caption = self.writer.finished(text, record.key, separator, with_trigger=not is_regularisation)
            if self.as_first_read:  # one that held nothing but a placeholder keeps its place in the run
                caption = caption or one_line(text)
            if caption:
                check_size(len(caption.encode()), "caption")
                captions[caption] = None
        if not captions:
            raise BadSample(NO_CLASS_CAPTION if is_regularisation else "no caption")
        if len(captions) > MOST_ALTERNATIVES and not self.as_first_read:
            raise BadSample(f"too many captions: over {MOST_ALTERNATIVES:,}")
        return list(captions)
