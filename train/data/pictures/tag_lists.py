"""Lists of tags: what separates them in a column, and the tags of one cell."""

import ast
import re
import warnings
from collections import Counter
from typing import Any, NamedTuple

from spotfit.inputs.limits import MAX_CAPTION_BYTES
from train.data.pictures.table_columns import item_texts

CELLS_JUDGED = 2000
KEEP_SEPARATOR = "|||"
"""kohya's mark between the tags that stay and those that are shuffled."""
SIGNS = {"comma": ",", "semicolon": ";", "bar": "|"}
_SMALL_WORDS = re.compile(r"(?<!\S)(an?|the|of|with|in|on|at|by|is|are|and)\s", re.IGNORECASE)
_COMMA = re.compile(r",(?!_)")  # `hello,_world` is one tag
_RARER_SIGN = re.compile(r"\w(?: ?([;|]) |([;|]))\w")  # `;d` is a face
_WRITTEN_LIST = re.compile(r"\[\s*(['\"].*['\"]\s*)?\]", re.DOTALL)


class Separator(NamedTuple):
    """What stands between the tags of a column."""

    name: str = "none"
    """One of `SIGNS`; `space`; `line` if only line breaks do; or `none` if nothing shows it."""
    is_guess: bool = False


class SeparatorVotes:
    """Decides a column's separator from its first cells."""

    def __init__(self) -> None:
        self.cells = 0
        self.votes: Counter[str] = Counter()
        self.underscored: Counter[str] = Counter()
        """The words with an underscore, in cells that spaces may separate."""

    def add(self, cell: Any) -> None:
        if self.cells >= CELLS_JUDGED or not cell or not isinstance(cell, str) or as_list(cell) is not None:
            return
        self.cells += 1
        text = cell[:MAX_CAPTION_BYTES].replace(KEEP_SEPARATOR, " ").strip()
        words = text.split()
        sign = _RARER_SIGN.search(text)
        if _COMMA.search(text):
            self.votes["comma"] += 1
        elif is_prose(text) and text.count("_") < 2:
            return
        elif sign and (sign[1] or "_" not in text or len(words) == 1):  # in `red_hat steins;gate`, it is part of a tag
            self.votes["semicolon" if ";" in sign[0] else "bar"] += 1
        elif "_" in text:
            self.votes["space" if len(words) > 1 else "underscore"] += 1
            self.underscored.update([word for word in words if "_" in word][:2])
        elif "\n" in text or "\r" in text:
            self.votes["line"] += 1
        elif len(words) > 1:
            self.votes["words" if len(words) > 2 else "two words"] += 1

    def decide(self, *, may_be_prose: bool = False) -> Separator:
        """With `may_be_prose`, one word such as `ohwx_man` that the cells share is a trigger, and shows nothing."""
        votes = self.votes
        sign = max(SIGNS, key=votes.__getitem__)
        signs = sum(votes[name] for name in SIGNS)
        # Among commas, a cell with one tag may well hold an underscore and a space. Among spaces, a comma is rare.
        if signs and votes["space"] <= 3 * signs:
            return Separator(sign, is_guess=votes["space"] > 0 or votes[sign] < signs)
        is_trigger = may_be_prose and len(self.underscored) == 1 and self.underscored.total() > 1
        if self.underscored and not is_trigger:
            is_unproven = not votes["space"] and votes["words"] + votes["two words"] > 0
            return Separator("space", is_guess=signs > 0 or is_unproven)
        return Separator("line") if votes["line"] else Separator("none", is_guess=votes["words"] > 0)


def is_prose(text: str) -> bool:
    return bool(_SMALL_WORDS.search(text))


def split_tags(text: str, separator: str) -> list[str]:
    """The tags of a cell that is on one line."""
    if separator == "space":
        parts = [word.strip(",") for word in text.split()]
    else:
        parts = text.replace(SIGNS.get(separator, ","), ",").split(",")
    return [tag for part in parts if (tag := part.strip())]


def as_list(value: Any) -> list[str] | None:
    """The items of a list, or of one that pandas has written into a cell, as `['a', 'b']`. None for other values."""
    if isinstance(value, str) and len(value) <= MAX_CAPTION_BYTES and _WRITTEN_LIST.fullmatch(value):
        try:
            with warnings.catch_warnings(action="ignore"):  # about backslashes
                value = ast.literal_eval(value)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return None
    return item_texts(value) if isinstance(value, list) else None
