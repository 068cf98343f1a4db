"""Decides whether a sample is wanted, and writes its caption."""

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


class Captioner:
    def __init__(self, data: Data) -> None:
        self.data = data
        self.template = parse_template(data.caption) if data.caption else None
        self.filter = parse_filter(data.filter) if data.filter else None
        self.blocked = {_plain_tag(tag) for tag in data.blocklist}
        self.tag_fields = set(map(folded, data.tags.columns))
        self.filter_fields = list(dict.fromkeys(self.filter.fields if self.filter else ()))
        template_fields = [piece.text for piece in self.template or () if piece.is_field]
        self.required_fields = list(dict.fromkeys(template_fields + self.filter_fields))
        optional = [*(() if self.template else CAPTION_FIELDS), *(data.tags.columns if self.blocked else ())]
        self.fields = list(dict.fromkeys(self.required_fields + optional))
        # With no list in the template, shuffling can only mean the caption's own commas, as in kohya's scripts.
        self.whole_is_tags = data.tags.vary and not self.tag_fields.intersection(map(folded, template_fields))

    def caption(self, record: Record, row: dict[str, str | None], default: str | None, seen: dict[str, bool]) -> str:
        """`seen` gathers the names of the fields that samples have, for a message about a misspelt one."""
        lookup = _lookup(record, row, seen)
        self._check_wanted(record, lookup)
        if self.template:
            caption = self._filled(self.template, lookup)
        else:
            texts = ((field, as_text(lookup(field))) for field in ("txt", *CAPTION_FIELDS))
            field = next((field for field, text in texts if text and one_line(text)), None)
            caption = self._filled([Piece(field, True)], lookup) if field else ""
        caption = caption or one_line(record.default_caption or default or "")
        if self.blocked and self.blocked.intersection(
            map(_plain_tag, re.split(f"[,{_OPEN}{_BETWEEN}{_CLOSE}]", caption))
        ):
            raise FilteredOut("has a blocked tag")
        caption = self._with_trigger(caption)
        if not caption:
            raise BadSample("no caption")
        check_size(len(caption.encode()), "caption")
        return caption

    def _check_wanted(self, record: Record, lookup: Callable[[str], Any]) -> None:
        for field in self.required_fields:
            lookup(field)
        if record.header and min(record.header[:2]) < self.data.min_size:
            raise FilteredOut("smaller than data.min_size")
        try:
            if self.filter and not self.filter.keeps(lambda field: _scalar(lookup(field))):
                raise FilteredOut("left out by data.filter")
        except NotComparable as error:
            raise BadSample(f"data.filter cannot compare {error}") from None
        for field in self.data.tags.columns if self.blocked else ():
            text = as_text(lookup(field)) or ""
            if self.blocked.intersection(map(_plain_tag, text.split(",") if "," in text else [text, *text.split()])):
                raise FilteredOut("has a blocked tag")

    def _filled(self, template: list[Piece], lookup: Callable[[str], Any]) -> str:
        parts, filled = [], []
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
        options = self.data.tags
        separator = separator or options.separator
        by_space = separator == "space" or (separator == "auto" and "," not in text and "_" in text)
        tags = [tag for part in (text.split() if by_space else text.split(",")) if (tag := part.strip())]
        if options.underscores_as_spaces and not self.whole_is_tags:
            tags = [tag.replace("_", " ") if len(tag) > 3 else tag for tag in tags]  # ^_^ is a face
        return _OPEN + _BETWEEN.join(tags) + _CLOSE if options.vary and tags else ", ".join(tags)

    def _with_trigger(self, caption: str) -> str:
        trigger = one_line(self.data.trigger or "")
        if trigger and (already := re.match(rf"{re.escape(trigger)}(?!\w)[, ]*", caption)):
            start, caption = already[0], caption[already.end() :]
        else:
            start = f"{trigger}, " if trigger and caption else trigger
        return start + (self._tag_list(caption, "comma") if self.whole_is_tags and _OPEN not in caption else caption)


def _lookup(record: Record, row: dict[str, str | None], seen: dict[str, bool]) -> Callable[[str], Any]:
    parsed: list[Any] = []

    def in_json(field: str) -> Any:
        if record.json is None:
            return MISSING
        if not parsed:
            parsed.append(parse_json(record.json))
            if isinstance(parsed[0], dict) and len(seen) < 200:
                seen.update(dict.fromkeys(parsed[0], True))
        value = find_field(parsed[0], field)
        return find_field(parsed[0], field[5:]) if value is MISSING and field.startswith("json.") else value

    def lookup(field: str) -> Any:
        name = field.lower()
        own = {"key": record.key}
        if record.header:
            own |= {"width": str(record.header.width), "height": str(record.header.height)}
        if record.caption is not None:
            own |= dict.fromkeys(("txt", "caption"), record.caption)
        if name == "txt" and name in own:
            value: Any = own[name]
        elif (value := row.get(field, MISSING)) is MISSING and (value := in_json(field)) is MISSING:
            value = own.get(name, MISSING)
        if value is not MISSING:
            seen[field] = True
        return None if value is MISSING else value

    return lookup


def _scalar(value: Any) -> Any:
    return as_text(value) if isinstance(value, list | dict) else value


def _plain_tag(tag: str) -> str:
    return " ".join(tag.replace("_", " ").casefold().split())


def _without_stray_commas(caption: str) -> str:
    return re.sub(r"\s*,(\s*,)+", ",", " ".join(caption.split())).strip(" ,")


def caption_for_epoch(caption: str, options: Tags, seed: int) -> str:
    """Shuffles and drops the marked tags."""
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
