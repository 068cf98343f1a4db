"""From the values of a caption's fields to its text: tag lists, empty fields, kohya's `|||` and the trigger."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from spotfit.inputs.limits import MAX_CAPTION_BYTES
from spotfit.inputs.remarks import Remark, Remarks
from spotfit.inputs.text_encodings import one_line
from train.data.pictures.caption_marks import GAP, OPEN, PINNED, close_gaps, marked_tags, without_stray_commas
from train.data.pictures.caption_rules import CaptionRules
from train.data.pictures.tag_lists import KEEP_SEPARATOR, split_tags

TAG_LISTS = Remark("tag lists", topic="count")
VARIED_TAGS = Remark("tag lists that vary", topic="count")
_KEEP = "\x07"  # stands for `|||` until the tags are split
_PLACEHOLDER = re.compile(r"\[trigger\]", re.IGNORECASE)
_NO_TRIGGER = Remark(
    "[trigger] is left out of captions, since data.trigger is not set", "caption", "Set it to the word that goes there."
)
_SPELT_OUT = Remark("Captions of regularisation pictures spell out the trigger", "caption", "Remove it from them.")
_TRIGGER_CHANGED, _KEEP_CHANGED, _SEPARATOR_CHANGED, _COMMAS_CHANGED = (
    Remark(f"Captions have changed: {how}", "caption", topic="change")
    for how in (
        "[trigger] is now replaced by the trigger",
        "||| now marks the tags that stay, and is not trained",
        "tags are now split by their whole column's separator",
        "an empty field now leaves no punctuation behind",
    )
)


class Part(NamedTuple):
    """A piece of a template, with its value."""

    value: str | list[str]
    is_field: bool = True
    is_tags: bool = False
    separator: str = "comma"
    """That of its column."""

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else ", ".join(filter(None, self.value))


class CaptionWriter:
    """Writes captions as an index holds them."""

    def __init__(self, rules: CaptionRules, remarks: Remarks) -> None:
        self.rules = rules
        self.options = rules.data.tags
        self.trigger = one_line(rules.data.trigger or "")
        self.remarks = remarks

    def filled(self, parts: Sequence[Part], key: str) -> str:
        """The parts as one text, or nothing if all the fields are empty. `finished` makes a caption of it."""
        texts = [
            self._field_text(part, key) if part.is_field else self._with_keep_marks(part.text, key) for part in parts
        ]
        filled = [bool(text) for part, text in zip(parts, texts, strict=True) if part.is_field]
        if filled and not any(filled):
            return ""
        plain = " ".join("".join(texts).split())
        if len(parts) == 1:
            return plain
        is_tidy = all(filled) and ",," not in plain and ", ," not in plain
        caption = plain if is_tidy else close_gaps("".join(text or GAP for text in texts))
        if caption != (plain if all(filled) else without_stray_commas(plain)):
            self.remarks.add(_COMMAS_CHANGED, key)
        return caption

    def _field_text(self, part: Part, key: str) -> str:
        text = one_line(part.text[: MAX_CAPTION_BYTES + 1], self.remarks, key)
        if not text.strip(" ,"):
            if text and not part.is_tags:
                self.remarks.add(_COMMAS_CHANGED, key)
            return ""
        if part.is_tags and self.options.separator == "auto":
            by_cell = "space" if "," not in text and "_" in text else "comma"
            if by_cell != part.separator and split_tags(text, by_cell) != split_tags(text, part.separator):
                self.remarks.add(_SEPARATOR_CHANGED, key)
        text = self._with_keep_marks(text, key)
        return self._tag_list(text, part.separator) if part.is_tags else text

    def _with_keep_marks(self, text: str, key: str) -> str:
        if KEEP_SEPARATOR not in text:
            return text
        self.remarks.add(_KEEP_CHANGED, key)
        head, *rest = text.split(KEEP_SEPARATOR)
        sections = [head.rstrip(" ,"), *(each.strip(" ,") for each in rest[:-1]), rest[-1].lstrip(" ,")]
        return f", {_KEEP}".join(sections)

    def _tag_list(self, text: str, separator: str) -> str:
        """A list of tags, joined by commas, or marked for `caption_for_epoch` if it varies between epochs."""
        options = self.options
        tags = []
        sections = text.split(_KEEP)
        for number, section in enumerate(sections):
            # What stands before the first `|||`, or after a second, stays.
            stays = len(sections) > 1 and number != 1
            for tag in split_tags(section, separator):
                if options.underscores_as_spaces and not self.rules.whole_is_tags and len(tag) > 3:  # ^_^ is a face
                    tag = tag.replace("_", " ")
                is_pinned = options.vary and (stays or ("[" in tag and _PLACEHOLDER.search(tag)))
                tags.append(PINNED + tag if is_pinned else tag)
        self.remarks.add(TAG_LISTS)
        if not (options.vary and tags):
            return ", ".join(tags)
        if len(tags) - options.keep_first > (0 if options.dropout else 1):
            self.remarks.add(VARIED_TAGS)
        return marked_tags(tags)

    def finished(self, caption: str, key: str, separator: str = "comma", *, with_trigger: bool = True) -> str:
        """The caption with the trigger, once: where it says `[trigger]`, or else first, outside the shuffled tags.

        `separator` splits a caption that is shuffled as a whole. Without the trigger, `[trigger]` is left out.
        """
        start = ""
        has_placeholder = "[" in caption and bool(_PLACEHOLDER.search(caption))
        if self.trigger and not with_trigger and re.search(rf"(?<!\w){re.escape(self.trigger)}(?!\w)", caption):
            self.remarks.add(_SPELT_OUT, key)
        if self.trigger and with_trigger and not has_placeholder:
            start = f"{self.trigger}, " if caption else self.trigger
            if caption.startswith(self.trigger) and (there := re.match(r"(?!\w)[, ]*", caption[len(self.trigger) :])):
                start = self.trigger + there[0]
                caption = caption.removeprefix(start)
        if self.rules.whole_is_tags and OPEN not in caption:
            if separator != "comma" and split_tags(caption, separator) != split_tags(caption, "comma"):
                self.remarks.add(_SEPARATOR_CHANGED, key)
            caption = self._tag_list(caption, separator)
        caption = start + caption
        if _KEEP in caption:
            caption = without_stray_commas(caption.replace(_KEEP, ""))
        return self._with_placeholder_filled(caption, key, with_trigger) if has_placeholder else caption

    def _with_placeholder_filled(self, caption: str, key: str, with_trigger: bool) -> str:
        self.remarks.add(_TRIGGER_CHANGED, key)
        if self.trigger and with_trigger:
            return _PLACEHOLDER.sub(lambda _: self.trigger, caption)
        if with_trigger:
            self.remarks.add(_NO_TRIGGER, key)
        if OPEN in caption:  # each epoch closes the gaps of a caption that varies
            return _PLACEHOLDER.sub(GAP, caption)
        return close_gaps(_PLACEHOLDER.sub(GAP, caption))
