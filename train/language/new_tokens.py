"""Gives each of `data.new_tokens` a row in the embeddings and the head."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoTokenizer

from spotfit.console import log
from spotfit.errors import SpotfitError, first_few
from spotfit.specs.causal_lm import CANNOT_GROW


class NewTokens:
    """The tokens that a recipe adds to the tokenizer of the model in `folder`. `tokenizer` already has them."""

    def __init__(self, tokens: list[str], tokenizer: Any, folder: Path) -> None:
        ids = {token: tokenizer.convert_tokens_to_ids(token) for token in tokens}
        self.ids: list[int] = list(dict.fromkeys(ids.values()))
        self.vocabulary = len(tokenizer)
        self.pieces: dict[int, list[int]] = {}
        """For each token that the model did not know, those that it was split into."""
        if not tokens:
            return
        original = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        known = original.get_vocab()
        for token, number in ids.items():
            if token not in known and number not in known.values():
                self.pieces[number] = original.encode(token, add_special_tokens=False)
        if kept := [token for token, number in ids.items() if number not in self.pieces]:
            log.info("data.new_tokens: the model already has %s. Training goes on from their rows.", first_few(kept))

    @torch.no_grad()
    def add_rows(self, model: Any) -> None:
        """Starts each new token as the mean of its pieces, so that it begins by meaning about what its text did.

        A vocabulary's spare rows are used first. They were never trained, so they start afresh too.
        """
        if not self.pieces:
            return
        rows = len(model.get_output_embeddings().weight)
        if max(self.pieces) >= rows:
            self._grow(model)
        for table in {*model.get_input_embeddings().parameters(), *model.get_output_embeddings().parameters()}:
            mean = table[:rows].mean(0)
            for number in range(rows, len(table) if max(self.pieces) >= rows else rows):
                table[number] = mean  # a tokenizer may have had tokens with no row
            for number, pieces in self.pieces.items():
                known = [piece for piece in pieces if piece < rows]
                table[number] = table[known].float().mean(0) if known else mean

    def _grow(self, model: Any) -> None:
        has_more = getattr(model.config.get_text_config(), "hidden_size_per_layer_input", None)
        if has_more or len(model.get_input_embeddings().weight) != len(model.get_output_embeddings().weight):
            raise SpotfitError(CANNOT_GROW)
        # To the tokenizer's very size, as peft does when it loads an adapter.
        model.resize_token_embeddings(self.vocabulary, mean_resizing=False)
