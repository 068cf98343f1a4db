"""`data.blocklist`: the tags that a sample is left out for, however its fields write them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from train.data.pictures.tag_lists import is_prose

_BETWEEN_TAGS = re.compile(r"[,;|，、]|\.(?:\s|$)")  # noqa: RUF001 (the full-width comma)
_GROUP_EDGES = re.compile(r"^[(\[{]+|(:[ \d.]+)?[)\]}]+$")
_WORD = re.compile(r"\w+")


class Blocklist:
    """Finds blocked tags. It gives them as the recipe wrote them."""

    def __init__(self, tags: Sequence[str]) -> None:
        self.tags = {plain_tag(tag): tag for tag in tags}

    def __bool__(self) -> bool:
        return bool(self.tags)

    def among(self, tags: Iterable[str]) -> list[str]:
        """The blocked ones among these whole tags."""
        return [self.tags[plain] for plain in map(plain_tag, tags) if plain in self.tags]

    def in_text(self, text: str, separator: str, is_tag_list: bool) -> list[str]:
        """The blocked tags in a field, whose column has this `Separator`. Each of its lines is a list of its own.

        The separator `words` is for tags that show none, so that each word may be one.
        """
        lines = text.strip().splitlines()
        tags = [text]
        for line in lines:
            tags += [*line.split(","), *_BETWEEN_TAGS.split(line)]
            if _is_space_separated(line, separator, is_tag_list, is_only_line=len(lines) == 1):
                tags += line.split()
        if any(bracket in text for bracket in "([{"):
            tags += [form for tag in tags for form in _without_weight(tag.strip())]
        return self.among(dict.fromkeys(tags))

    def inside(self, text: str) -> list[str]:
        """The blocked tags that are words of a sentence, which does not leave its sample out."""
        sentences = filter(is_prose, text.split(",")) if "," in text else [text]
        return self.among(word for sentence in sentences for word in _WORD.findall(sentence))


def _is_space_separated(line: str, separator: str, is_tag_list: bool, is_only_line: bool) -> bool:
    """Whether each word of the line may be a tag. The words of a sentence are not."""
    if is_tag_list and separator == "space":
        return True
    if "," in line or (is_prose(line) and not is_tag_list):
        return False
    return "_" in line or (is_only_line and separator in ("space", "words"))


def plain_tag(tag: str) -> str:
    """A tag in the form that is compared: `Red_Hat` is `red hat`."""
    plain = " ".join(tag.replace("_", " ").casefold().split())
    return plain if plain.isascii() else unicodedata.normalize("NFC", plain)


def _without_weight(tag: str) -> list[str]:
    """The readings of a tag with brackets: `(hat:1.2)` and `((hat))` are `hat`, and `\\(` is a plain bracket."""
    if len(tag) > 200:
        return []
    return [_GROUP_EDGES.sub("", tag), tag.replace("\\", "")]
