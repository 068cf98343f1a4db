"""The captions that are longer than a text encoder reads, and so lose their end."""

from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Protocol

from spotfit.console import log
from spotfit.errors import SpotfitError
from spotfit.recipe.schema import Recipe
from spotfit.runfolder.findings import Cut
from spotfit.specs.task_spec import spec_of
from train.data.pictures.picture_samples import PictureSample

KEYS_LISTED = 20


class CaptionTokenizers(Protocol):
    """What the `tokenizer` of a task on pictures names. It is made from the recipe and the scratch folder."""

    def limits(self) -> dict[str, int]:
        """The tokens that each text encoder reads."""

    def load(self) -> dict[str, Any]:
        """Each text encoder's tokenizer."""


class CutCounter:
    """Measures captions against each text encoder's limit, for `inspect`."""

    def __init__(self, recipe: Recipe, scratch: Path) -> None:
        self.cuts: dict[str, Cut] | None = None
        """For each text encoder. None if the captions cannot be measured."""
        if name := spec_of(recipe).tokenizer:
            self.source: CaptionTokenizers = resolve_name(name)(recipe, scratch)
            try:
                self.cuts = {encoder: Cut(tokens=limit) for encoder, limit in self.source.limits().items()}
            except SpotfitError as error:
                self._give_up(error)

    @cached_property
    def tokenizers(self) -> dict[str, Any]:
        """Each text encoder's tokenizer. They are loaded only once a caption is long enough to need them."""
        try:
            return self.source.load()
        except SpotfitError as error:
            self._give_up(error)
            return {}

    def _give_up(self, error: SpotfitError) -> None:
        log.warning("Captions are not measured, since the tokenizers are out of reach: %s", error)
        self.cuts = None

    def encoders_that_cut(self, sample: PictureSample) -> list[str]:
        """The text encoders for which a caption of the sample is too long. The first few keys are noted for each."""
        cutting = []
        for encoder, cut in (self.cuts or {}).items():
            if any(self._is_cut(caption, encoder, cut.tokens) for caption in sample.alternatives or [sample.caption]):
                cutting.append(encoder)
                if len(cut.first_keys) < KEYS_LISTED:
                    cut.first_keys.append(sample.id.key)
        return cutting

    def _is_cut(self, caption: str, encoder: str, limit: int) -> bool:
        if caption.isascii() and len(caption) + 2 <= limit:
            return False  # a token is a character or more, so short captions need no model
        tokenizer = self.tokenizers.get(encoder)
        return tokenizer is not None and len(tokenizer(caption, verbose=False).input_ids) > limit
