"""A caption as an index holds it, for all epochs, and the text that one epoch draws from it.

What varies is marked by control characters, which `one_line` has removed from users' text.
"""

import random
import re
from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from spotfit.recipe.schema import Tags

OR = "\x04"
"""Stands between a picture's alternative captions."""
GAP = "\x06"
"""Stands where a field was empty, until `close_gaps`."""
PINNED = "\x05"
"""Starts a tag that is never moved or dropped."""
OPEN, _BETWEEN, _CLOSE = "\x02", "\x01", "\x03"
_TAG_LIST = re.compile(f"{OPEN}([^{_CLOSE}]*){_CLOSE}")
_TAG_BOUNDARY = re.compile(f"[,{OPEN}{_BETWEEN}{_CLOSE}{PINNED}]")
_JOINERS = " ,;:|，、"  # noqa: RUF001 (the full-width comma)
_ENCLOSED_GAP = re.compile(rf"\([{GAP} ,]+\)|\[[{GAP} ,]+\]|\"{GAP}\"|'{GAP}'")


def marked_tags(tags: Sequence[str]) -> str:
    """A list of tags that each epoch shuffles and thins anew."""
    return OPEN + _BETWEEN.join(tags) + _CLOSE


def tags_in(caption: str) -> list[str]:
    """A marked caption's comma-separated parts."""
    return _TAG_BOUNDARY.split(caption)


def without_stray_commas(caption: str) -> str:
    return re.sub(r" ?,( ?,)+", ",", " ".join(caption.split())).strip(" ,")


def close_gaps(caption: str) -> str:
    """The caption without its gaps, and without the punctuation that only they needed."""
    caption = _ENCLOSED_GAP.sub(lambda match: GAP if GAP in match[0] else match[0], caption)
    closed, *rest = caption.split(GAP)
    for number, after in enumerate(rest, 1):
        left, right = closed.rstrip(_JOINERS), after.lstrip(_JOINERS)
        joiner_before, joiner_after = closed[len(left) :], after[: len(after) - len(right)]
        ends_sentence = right == "." or right.startswith(". ")
        if not left or (ends_sentence and left.endswith(".")):
            closed = f"{left} {right[1:] if ends_sentence else right}"
            if not left and right.startswith("- "):
                closed = right[1:]
        elif ends_sentence or right.startswith((")", "]")):
            closed = left + right
        elif not right and number == len(rest):
            closed = left.removesuffix(" -")
        elif left.endswith((".", "(", "[")):
            closed = left + (" " if left.endswith(".") else "") + right
        else:
            closed = left + _one_joiner(joiner_before, joiner_after) + right
    return without_stray_commas(closed)


def _one_joiner(before: str, after: str) -> str:
    """What is left of the punctuation on both sides of a gap. A colon led up to the gap, so it goes first."""
    if not after.strip():
        return before + after
    if not before.strip() or ":" in before:
        return after
    return before.rstrip() + (" " if after.endswith(" ") else "")


def caption_for_epoch(caption: str, options: Tags, seed: int) -> str:
    """An index's caption as one epoch trains on it. The seed picks an alternative, and shuffles and drops its tags."""
    if OR not in caption and OPEN not in caption:
        return caption
    chance = random.Random(seed)
    if OR in caption:
        alternatives = caption.split(OR)
        caption = alternatives[int(chance.random() * len(alternatives))]
    if OPEN not in caption:
        return caption
    return close_gaps(_TAG_LIST.sub(lambda match: _varied(match[1].split(_BETWEEN), options, chance), caption))


def alternatives_of(caption: str, options: Tags, seed: int) -> list[str]:
    """Each of the captions that an epoch may draw. The list is empty if there is only one."""
    return [caption_for_epoch(each, options, seed) for each in caption.split(OR)] if OR in caption else []


def mean_alternatives(columns: Iterable[pa.ChunkedArray]) -> float:
    """How many captions a picture has on average, in these columns of indexes."""
    pictures = further = 0
    for captions in columns:
        pictures += len(captions) - captions.null_count
        further += pc.sum(pc.count_substring(captions, OR)).as_py() or 0
    return 1 + further / max(1, pictures)


def _varied(tags: list[str], options: Tags, chance: random.Random) -> str:
    """The tags, thinned and shuffled around those that stay in their places."""
    stays = [at < options.keep_first or tag.startswith(PINNED) for at, tag in enumerate(tags)]
    kept = [at for at in range(len(tags)) if stays[at] or chance.random() >= options.dropout]
    loose = [tags[at] for at in kept if not stays[at]]
    if options.shuffle:
        loose.sort(key=lambda _: chance.random())
    remaining = iter(loose)
    return ", ".join(tags[at].removeprefix(PINNED) if stays[at] else next(remaining) for at in kept) or GAP
