"""Captions: the text that a picture is trained with, made from its files, its table row and the recipe."""

import random
import re
from collections.abc import Callable
from typing import Any

from spotfit.errors import BadSample
from spotfit.inputs.limits import MAX_CAPTION_BYTES
from spotfit.inputs.members import check_size, parse_json
from spotfit.inputs.text_encodings import one_line
from spotfit.recipe.filters import NotComparable, parse_filter
from spotfit.recipe.schema import Data, Tags
from spotfit.recipe.templates import Piece, parse_template
from train.data.formats.fields import CAPTION_FIELDS, MISSING, as_text, find_field, folded
from train.data.index import FilteredOut
from train.data.pictures.picture_records import Record

# An index holds one caption for all epochs, so tag lists that vary are marked in it. `one_line` has removed
# these characters from users' text.
_OPEN, _BETWEEN, _CLOSE = "\x02", "\x01", "\x03"
_TAG_LIST = re.compile(f"{_OPEN}([^{_CLOSE}]*){_CLOSE}")
_TAG_BOUNDARY = re.compile(f"[,{_OPEN}{_BETWEEN}{_CLOSE}]")


class Captioner:
    """Writes each sample's caption, and applies the recipe's filter, blocklist and minimum size."""

    def __init__(self, data: Data) -> None:
        self.data = data
        self.template = parse_template(data.caption) if data.caption else None
        self.filter = parse_filter(data.filter) if data.filter else None
        self.blocked = {_plain_tag(tag) for tag in data.blocklist}
        self.tag_fields = set(map(folded, data.tags.columns))
        self.filter_fields = list(dict.fromkeys(self.filter.fields if self.filter else ()))
        template_fields = [piece.text for piece in self.template or () if piece.is_field]
        self.required_fields = list(dict.fromkeys(template_fields + self.filter_fields))
        """The fields that the recipe names, which some sample or the table must have."""
        optional: list[str] = []
        if not self.template:
            optional += CAPTION_FIELDS
        if self.blocked:
            optional += data.tags.columns
        self.fields = list(dict.fromkeys(self.required_fields + optional))
        """Every field that is ever looked up."""
        # With no list in the template, shuffling can only mean the caption's own commas, as in kohya's scripts.
        self.whole_is_tags = data.tags.vary and not self.tag_fields.intersection(map(folded, template_fields))

    def caption(self, record: Record, row: dict[str, str | None], default: str | None, seen: dict[str, bool]) -> str:
        """The sample's caption. It raises `BadSample` if there is none, and `FilteredOut` if it is not wanted.

        `row` is its row of the table, and `default` its source's caption. `seen` gathers the names of the fields that
        samples have, for a message about a misspelt one.
        """
        lookup = _SampleFields(record, row, seen).get
        self._check_wanted(record, lookup)
        if self.template:
            caption = self._filled(self.template, lookup)
        else:
            texts = ((field, as_text(lookup(field))) for field in ("txt", *CAPTION_FIELDS))
            field = next((field for field, text in texts if text and one_line(text)), None)
            caption = self._filled([Piece(field, True)], lookup) if field else ""
        caption = caption or one_line(record.default_caption or default or "")
        if self.blocked and self._blocks_any(_TAG_BOUNDARY.split(caption)):
            raise FilteredOut("has a blocked tag")
        caption = self._with_trigger(caption)
        if not caption:
            raise BadSample("no caption")
        check_size(len(caption.encode()), "caption")
        return caption

    def _check_wanted(self, record: Record, lookup: Callable[[str], Any]) -> None:
        """Raises `FilteredOut` if the sample is too small, fails the filter, or lists a blocked tag."""
        for field in self.required_fields:
            lookup(field)  # notes that the field exists, even if this sample is then left out
        if record.header and min(record.header.width, record.header.height) < self.data.min_size:
            raise FilteredOut("smaller than data.min_size")
        try:
            if self.filter and not self.filter.keeps(lambda field: _scalar(lookup(field))):
                raise FilteredOut("left out by data.filter")
        except NotComparable as error:
            raise BadSample(f"data.filter cannot compare {error}") from None
        if not self.blocked:
            return
        for field in self.data.tags.columns:
            text = as_text(lookup(field)) or ""
            tags = text.split(",") if "," in text else [text, *text.split()]
            if self._blocks_any(tags):
                raise FilteredOut("has a blocked tag")

    def _blocks_any(self, tags: list[str]) -> bool:
        return not self.blocked.isdisjoint(map(_plain_tag, tags))

    def _filled(self, template: list[Piece], lookup: Callable[[str], Any]) -> str:
        """The template with its fields' values, or nothing if all of them are empty."""
        parts = []
        filled = []  # for each field, whether it had a value
        for text, is_field in template:
            if is_field:
                value = one_line((as_text(lookup(text)) or "")[: MAX_CAPTION_BYTES + 1])
                text = self._tag_list(value) if folded(text) in self.tag_fields else value
                filled.append(bool(text))
            parts.append(text)
        if filled and not any(filled):
            return ""
        caption = " ".join("".join(parts).split())
        return caption if all(filled) else _without_stray_commas(caption)

    def _tag_list(self, text: str, separator: str | None = None) -> str:
        """A list of tags, joined by commas, or marked for `caption_for_epoch` if it varies between epochs."""
        options = self.data.tags
        separator = separator or options.separator
        by_space = separator == "space" or (separator == "auto" and "," not in text and "_" in text)
        parts = text.split() if by_space else text.split(",")
        tags = [part.strip() for part in parts if part.strip()]
        if options.underscores_as_spaces and not self.whole_is_tags:
            tags = [tag.replace("_", " ") if len(tag) > 3 else tag for tag in tags]  # ^_^ is a face
        if options.vary and tags:
            return _OPEN + _BETWEEN.join(tags) + _CLOSE
        return ", ".join(tags)

    def _with_trigger(self, caption: str) -> str:
        """The caption with the trigger first, once. The trigger stays outside the tags that are shuffled."""
        start = trigger = one_line(self.data.trigger or "")
        if trigger and caption:
            if already_there := re.match(rf"{re.escape(trigger)}(?!\w)[, ]*", caption):
                start = already_there[0]
                caption = caption.removeprefix(start)
            else:
                start = f"{trigger}, "
        if self.whole_is_tags and _OPEN not in caption:
            caption = self._tag_list(caption, "comma")
        return start + caption


class _SampleFields:
    """The fields of one sample: its table row's, then its JSON's, then its own key, size and caption file."""

    def __init__(self, record: Record, row: dict[str, str | None], seen: dict[str, bool]) -> None:
        self.record = record
        self.row = row
        self.seen = seen
        self.json: Any = MISSING  # parsed when it is first needed

    def get(self, field: str) -> Any:
        """The field's value, or None if the sample lacks it. `txt` always means the caption file, if there is one."""
        name = field.lower()
        value: Any = self.record.caption
        if name != "txt" or value is None:
            value = self.row.get(field, MISSING)
        if value is MISSING:
            value = self._in_json(field)
        if value is MISSING:
            value = self._own(name)
        if value is MISSING:
            return None
        self.seen[field] = True
        return value

    def _in_json(self, field: str) -> Any:
        if self.record.json is None:
            return MISSING
        if self.json is MISSING:
            self.json = parse_json(self.record.json)
            if isinstance(self.json, dict) and len(self.seen) < 200:
                self.seen.update(dict.fromkeys(self.json, True))
        value = find_field(self.json, field)
        if value is MISSING and field.startswith("json."):
            return find_field(self.json, field.removeprefix("json."))
        return value

    def _own(self, name: str) -> Any:
        record = self.record
        if name == "key":
            return record.key
        if name in ("width", "height") and record.header:
            return str(getattr(record.header, name))
        if name == "caption" and record.caption is not None:
            return record.caption
        return MISSING


def _scalar(value: Any) -> Any:
    return as_text(value) if isinstance(value, list | dict) else value


def _plain_tag(tag: str) -> str:
    """A tag in the form that the blocklist compares: `Red_Hat` is `red hat`."""
    return " ".join(tag.replace("_", " ").casefold().split())


def _without_stray_commas(caption: str) -> str:
    return re.sub(r"\s*,(\s*,)+", ",", " ".join(caption.split())).strip(" ,")


def caption_for_epoch(caption: str, options: Tags, seed: int) -> str:
    """An index's caption as one epoch trains on it: its marked tags are shuffled and dropped, by the seed."""
    if _OPEN not in caption:
        return caption
    chance = random.Random(seed)

    def varied(match: re.Match[str]) -> str:
        tags = match[1].split(_BETWEEN)
        rest = [tag for tag in tags[options.keep_first :] if chance.random() >= options.dropout]
        if options.shuffle:
            rest.sort(key=lambda _: chance.random())
        return ", ".join(tags[: options.keep_first] + rest)

    return _without_stray_commas(_TAG_LIST.sub(varied, caption))
