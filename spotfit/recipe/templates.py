"""Caption templates: text with `{field}` holes. They only look fields up, so they cannot run code."""

import re
from typing import NamedTuple

MAX_TEMPLATE_LENGTH = 4096
_PIECE = re.compile(r"\{\{|\}\}|\{([^{}]*)\}|[{}]|[^{}]+")


class Piece(NamedTuple):
    """A part of a template: plain text, or a field's name."""

    text: str
    is_field: bool


def parse_template(template: str) -> list[Piece]:
    """The template's pieces, where `{{` and `}}` are plain braces. Its `ValueError` follows the key's name."""
    if len(template) > MAX_TEMPLATE_LENGTH:
        raise ValueError(f"is longer than {MAX_TEMPLATE_LENGTH} characters. Shorten it")
    pieces = []
    for match in _PIECE.finditer(template):
        text, field = match.group(0, 1)
        if field is not None:
            if not field.strip():
                raise ValueError("has empty braces. Name a column in them, as in {title}")
            pieces.append(Piece(field.strip(), True))
        elif text in ("{", "}"):
            raise ValueError(f"has a lone {text}. Close it, or double it to keep it as text")
        else:
            pieces.append(Piece(text[0] if text in ("{{", "}}") else text, False))
    return pieces
