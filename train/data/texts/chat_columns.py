"""`data.chat`: the messages of a chat, made from any columns."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from spotfit.errors import BadSample, SpotfitError, did_you_mean, first_few
from spotfit.recipe.schema import Chat
from spotfit.recipe.templates import Piece, parse_template
from train.data.formats.fields import MISSING, find_field, folded
from train.data.texts.chat_messages import text_in
from train.data.texts.row_fields import NO_FIELDS, Fields

_NAME = re.compile(r"\w+([.-]\w+)*", re.ASCII)


class ChatColumns:
    """Fills in the messages of `data.chat` for the rows of one file."""

    def __init__(self, chat: Chat) -> None:
        self.pieces = {key: _pieces(key, value) for key, value in chat if value}
        self.unseen = {piece.text: key for key, pieces in self.pieces.items() for piece in pieces if piece.is_field}
        """The columns that no row has had so far, each with the key that names it."""
        self.columns = list(self.unseen)

    def __contains__(self, key: str) -> bool:
        return key in self.pieces

    def text(self, key: str, fields: Fields) -> str:
        """The row's text for `data.chat.<key>`. A column that the row lacks is empty, and must be in another row."""
        pieces = self.pieces[key]
        if len(pieces) == 1 and not pieces[0].is_field and _is_nearly_a_column(pieces[0].text, tuple(fields.by_name)):
            pieces = self.pieces[key] = [Piece(pieces[0].text, True)]
            self.unseen[pieces[0].text] = key
        values = {piece.text: self._take(piece.text, fields) for piece in pieces if piece.is_field}
        if values and all(value is MISSING for value in values.values()) and key in ("user", "assistant"):
            raise BadSample(NO_FIELDS)
        texts = {name: passages_in(value) for name, value in values.items()}
        if texts and not any(map(str.strip, texts.values())):
            return ""  # the words around empty columns make no message
        return "".join(texts[piece.text] if piece.is_field else piece.text for piece in pieces)

    def _take(self, name: str, fields: Fields) -> Any:
        outer, _, inner = name.partition(".")
        if name in fields:
            value = fields.take(name, prefers_exact=True)
        else:
            value = find_field(fields.take(outer), inner) if inner else MISSING
        if value is not MISSING:
            self.unseen.pop(name, None)
        return value

    def check(self, file: str, columns: Sequence[str]) -> None:
        """Refuses a file in which no row has had one of the columns."""
        there = set(map(folded, columns))
        for name, key in self.unseen.items():
            if folded(name) not in there:
                raise SpotfitError(
                    f"data.chat.{key} names the column {name[:60]}, which is not in {file}."
                    f"{did_you_mean(name, columns)} It has {first_few((each[:40] for each in columns), 12)}.\n"
                    "Correct the name. A brace that is meant as text is written twice."
                )


def _pieces(key: str, value: str) -> list[Piece]:
    """A value with no braces is a column's name. Only a system message may instead be one text for every row."""
    is_column = not {"{", "}"}.intersection(value) and (key != "system" or bool(_NAME.fullmatch(value)))
    return [Piece(value, True)] if is_column else parse_template(value)


@lru_cache(maxsize=64)
def _is_nearly_a_column(text: str, columns: tuple[str, ...]) -> bool:
    """Whether the text is the name of one of the columns, such as `System Prompt`, or is that name mistyped."""
    return bool(get_close_matches(folded(text), columns, n=1, cutoff=0.85))


def passages_in(value: Any) -> str:
    """A cell's text. The items of a list, such as retrieved passages, become paragraphs."""
    return "\n\n".join(filter(None, map(text_in, value))) if isinstance(value, list) else text_in(value)
