"""`data.long: split`: cuts a long row's tokens into pieces that together train each of its targets once."""

from collections.abc import Iterator
from datetime import date
from itertools import pairwise
from pathlib import Path

import numpy as np
import xxhash

from spotfit.errors import SpotfitError
from spotfit.inputs.remarks import Remark
from spotfit.recipe.schema import Recipe
from spotfit.specs.model_sources import ModelSource
from train.data.texts.forms import Example
from train.data.texts.pieces import Piece
from train.language.encoders import ReplyEncoder
from train.language.model_folder import fetch_decoder
from train.language.reply_spans import Span, shared

VERSION = 1  # raise it when the same row and tokenizer would give other pieces
PIECES_DATE = date(2026, 1, 1)  # for templates that print the date: an index is made anew on any day, by any start
# In characters. Tokenising takes about 400 bytes for each, so a long text goes a block at a time.
BLOCK = 2**15
MARGIN = 2**8  # far longer than a token
_LOSES_SIGHT = Remark(
    "Chats and prompts that are too long are split, so the end of a reply, or a late one, is trained without the "
    "row's start in sight",
    "row",
    "To keep them whole, raise data.max_length.",
)


class RowSplitter:
    """The `Splitter` of a language model. It has an encoder of its own, whose tokenizer's settings never change."""

    def __init__(self, recipe: Recipe, scratch: Path, model: ModelSource) -> None:
        self.encoder = encoder = ReplyEncoder(fetch_decoder(model, recipe, scratch, with_weights=False), recipe.data)
        if encoder.max_length < (least := len(encoder.opening) + 2):
            raise SpotfitError(f"data.max_length leaves a piece no token to train on.\nRaise it to {least} or more.")
        encoder.template.today = PIECES_DATE
        tokenizer = encoder.tokenizer
        rules = tokenizer.backend_tokenizer.to_str() if tokenizer.is_fast else sorted(tokenizer.get_vocab().items())
        decisive = (VERSION, encoder.max_length, encoder.opening, tokenizer.special_tokens_map, tokenizer.chat_template)
        self.fingerprint = xxhash.xxh3_128_hexdigest(ascii((decisive, rules)).encode())

    def __call__(self, example: Example, remarks: list[Remark]) -> list[Piece]:
        encoder, opening = self.encoder, self.encoder.opening
        with encoder.lock:
            encoder.on_remark = remarks.append
            text, spans = encoder.text_of(example)
        if text.isascii() and len(opening) + len(text) < encoder.max_length:  # no token is less than a letter
            return []
        ids, targets = map(np.concatenate, zip(*self._blocks(text, spans), strict=True))
        has_opening = ids[: len(opening)].tolist() == opening
        if not has_opening and "messages" in example:  # a chat's start is its template's choice
            opening = []
        elif not has_opening:
            ids, targets = _after(opening, ids, targets)
        targets[0] = False  # nothing predicts the first token
        if not targets[encoder.max_length :].any():
            return []
        if "text" not in example:
            remarks.append(_LOSES_SIGHT)
        return list(_pieces(ids, targets, opening, encoder.max_length, is_plain="text" in example))

    def _blocks(self, text: str, spans: list[Span]) -> Iterator[Piece]:
        """The whole text's tokens, a block at a time.

        A block is tokenised after some of the text before it, since a tokenizer treats the start of a text apart.
        """
        seams = [(0, 0, []), *(self._seam(text, near) for near in range(BLOCK, len(text) - MARGIN, BLOCK))]
        for (start, _, lead), (_, end, _) in pairwise([*seams, (0, len(text), [])]):
            ids, targets = self._marked(text[start:end], [(first - start, last - start) for first, last in spans])
            repeated = shared(lead, ids[: len(lead)])
            yield Piece(np.array(ids[repeated:], np.int32), targets[repeated:])

    def _seam(self, text: str, near: int) -> tuple[int, int, list[int]]:
        """A stretch of text that ends between two tokens, at `near` or soon after: its start, end and tokens."""
        start = near - MARGIN
        around = self._ids(text[start : near + MARGIN])
        for end in range(near, near + MARGIN // 2):
            if (lead := self._ids(text[start:end])) == around[: len(lead)]:
                break
        return start, end, lead

    def _marked(self, text: str, spans: list[Span]) -> tuple[list[int], np.ndarray]:
        inside = [(max(first, 0), min(last, len(text))) for first, last in spans if first < len(text) and last > 0]
        if inside and inside != [(0, len(text))]:
            return self.encoder.marked(text, inside)
        ids = self._ids(text)  # all or none are targets, which spares the time for their offsets
        return ids, np.full(len(ids), bool(inside))

    def _ids(self, text: str) -> list[int]:
        return self.encoder.tokenizer.encode(text, add_special_tokens=False, verbose=False)


def _pieces(ids: np.ndarray, targets: np.ndarray, opening: list[int], length: int, is_plain: bool) -> Iterator[Piece]:
    """Pieces of at most `length` tokens, each of which starts with the `opening` that `ids` start with.

    A later piece repeats, untrained, what comes before its first target. Of plain text that is the one token which
    predicts it. A reply needs its question, and so gets half of the piece, and any room that is left at the row's end.
    """
    places, room = np.flatnonzero(targets), length - len(opening)
    while len(places):
        first, last = places[0], places[-1]
        if first < length:
            start = len(opening)
        elif is_plain:
            start = first - 1
        else:
            start = min(first - room // 2, last + 1 - room)
        trained, places = np.split(places, [np.searchsorted(places, start + room)])
        marks = np.zeros(trained[-1] + 1 - start, bool)
        marks[trained - start] = True
        yield _after(opening, ids[start : trained[-1] + 1], marks)


def _after(opening: list[int], ids: np.ndarray, targets: np.ndarray) -> Piece:
    """The tokens with the opening ones before them, which are not trained on."""
    lead = np.array(opening, ids.dtype)
    return Piece(np.concatenate([lead, ids]), np.concatenate([np.zeros(len(lead), bool), targets]))
