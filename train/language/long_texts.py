"""Shortens a very long text before it is tokenised, which takes hundreds of bytes for each character."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import Any

LONGEST_WHOLE = 100_000  # characters
# A multiple of most tokens' lengths, so that a run of one character is split as it would be in the whole text.
BLOCK = 2**6 * 3 * 5 * 7


@dataclass
class Shortened:
    """A text without the blocks that cannot change the tokens that are wanted of it."""

    text: str
    kept: list[int] | None = None
    """The numbers of the blocks that are left, in order. None if the text is whole."""
    tokens_left_out: int = 0
    """An estimate, from the part that was tokenised."""

    def span(self, start: int, end: int) -> tuple[int, int]:
        """Where a stretch of the whole text now lies. One that was left out still covers a character."""
        if self.kept is None:
            return start, end
        start, end = _moved(start, self.kept), _moved(end, self.kept)
        return start, max(end, start + 1)


def _moved(place: int, kept: list[int]) -> int:
    block, inside = divmod(place, BLOCK)
    before = bisect_left(kept, block)
    return before * BLOCK + (inside if kept[before : before + 1] == [block] else 0)


def shortened(tokenizer: Any, text: str, wanted: int, *, from_end: bool = False) -> Shortened:
    """A text whose first `wanted` tokens, or last ones, are this one's, and that has more if this one has."""
    if len(text) <= LONGEST_WHOLE:
        return Shortened(text)

    def joined(blocks: list[int]) -> str:
        return "".join(text[number * BLOCK : (number + 1) * BLOCK] for number in sorted(blocks))

    def tokens(*blocks: int) -> list[int]:
        return tokenizer(joined(list(blocks)), add_special_tokens=False, verbose=False).input_ids

    order = range(-(-len(text) // BLOCK))[:: -1 if from_end else 1]
    kept, found, left_out = [order[0]], 0, 0
    for at in range(1, len(order) - 1):
        block, following = order[at], order[at + 1]
        if found > wanted:
            # A margin keeps the wanted tokens far from the cut. How a run is split depends on where it ends, too.
            end_of_run = next((each for each in order[at:] if joined([each]) != joined([block])), block)
            kept += [block, end_of_run]
            left_out = round(found / (at - 1) * len(set(order[at:-1]).difference(kept)))
            break
        with_it, without = tokens(kept[-1], block, following), tokens(kept[-1], following)
        # Some tokenizers give nothing for blanks, and one token for a word of any length.
        if with_it != without:
            kept.append(block)
            found += len(with_it) - len(without)
    kept = sorted({*kept, order[-1]})
    return Shortened(joined(kept), kept, left_out)
