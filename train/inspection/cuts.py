"""Finds the captions that are longer than a text encoder reads."""

import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any

from spotfit.console import log
from spotfit.errors import SpotfitError
from spotfit.inputs.models import find_model
from spotfit.inputs.pipeline_files import TOKENIZERS
from spotfit.recipe.schema import Recipe
from spotfit.runfolder.findings import Cut
from train.data.loader import Sample
from train.tasks.sd3.files import assemble

CLIP_TOKENS = 77
KEYS_LISTED = 20
_FOLDERS = {"CLIP": "tokenizer", "T5": "tokenizer_3"}


class CutCounter:
    def __init__(self, recipe: Recipe, scratch: Path) -> None:
        self.recipe, self.scratch = recipe, scratch
        limits = {"CLIP": CLIP_TOKENS} | ({"T5": recipe.sd3.t5_length} if recipe.sd3.t5 else {})
        self.cuts: dict[str, Cut] | None = {encoder: Cut(tokens=limit) for encoder, limit in limits.items()}

    @cached_property
    def tokenizers(self) -> dict[str, Any]:
        from transformers import AutoTokenizer

        try:
            with tempfile.TemporaryDirectory() as temporary:
                assemble(find_model(self.recipe), TOKENIZERS, folder := Path(temporary, "model"), self.scratch)
                return {
                    encoder: AutoTokenizer.from_pretrained(folder / name)
                    for encoder, name in _FOLDERS.items()
                    if (folder / name).exists()
                }
        except SpotfitError as error:
            log.warning("Captions are not measured, since the tokenizers are out of reach: %s", error)
            self.cuts = None
            return {}

    def encoders_that_cut(self, sample: Sample) -> list[str]:
        caption, cutting = sample.caption, []
        for encoder, cut in (self.cuts or {}).items():
            if caption.isascii() and len(caption) + 2 <= cut.tokens:
                continue  # a token is a character or more, so short captions need no model
            tokenizer = self.tokenizers.get(encoder)
            if tokenizer and len(tokenizer(caption, verbose=False).input_ids) > cut.tokens:
                cutting.append(encoder)
                cut.first_keys += [sample.id.key][: KEYS_LISTED - len(cut.first_keys)]
        return cutting
