"""Any text as Markdown that shows it, and does nothing else."""

import re
import string
from collections.abc import Iterable, Sequence

_PLAIN = re.compile(r"\w([\w .,/=+-]*\w)?")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")


def printable(text: str) -> str:
    """The text with its control characters and halves of characters spelled out, as in `\\x1b`."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def inline(text: str) -> str:
    """For a sentence or a table's cell. Renderers disagree on backslashes and bars there, but not on entities."""
    if _PLAIN.fullmatch(text):
        return f"`{text}`"
    escaped = (f"&#{ord(each)};" if each in f"{string.punctuation}\n\t" else each for each in printable(text))
    return f"<code>{''.join(escaped)}</code>"


def block(text: str, language: str = "text") -> str:
    """A block of code, whose fence is longer than any in the text."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{printable(text)}\n{fence}"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are Markdown already."""
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headings, ["---"] * len(headings), *rows))
