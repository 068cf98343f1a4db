"""From a preference pair to its tokens: the prompt with the chosen reply, and then with the rejected one."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from spotfit.errors import BadSample
from spotfit.recipe.schema import Recipe
from spotfit.specs.model_lookup import find_model
from train.data.texts.forms import Example
from train.data.texts.text_samples import Tokens
from train.language.encoders import ReplyEncoder
from train.language.model_folder import fetch_decoder

ALIKE_TOKENS = "its two replies give the same tokens within data.max_length"


class PairEncoder(ReplyEncoder):
    """Encodes each side of a pair as an example of its own, which `data.max_length` limits."""

    def __call__(self, example: Example) -> Tokens:
        chosen, rejected = super().__call__(example["chosen"]), super().__call__(example["rejected"])
        if np.array_equal(chosen.ids, rejected.ids):
            raise BadSample(ALIKE_TOKENS)
        # Both are scored from the same token on, though only one may have merged with the prompt's end. As in TRL,
        # what the template writes after the reply's end token is scored too.
        start = min(chosen.targets.argmax(), rejected.targets.argmax())
        for side in (chosen, rejected):
            first, last = np.flatnonzero(side.targets)[[0, -1]]
            side.targets[start:first] = side.targets[last:] = True
        return Tokens(
            ids=np.concatenate([chosen.ids, rejected.ids]),
            targets=np.concatenate([chosen.targets, rejected.targets]),
            uncut=chosen.uncut + rejected.uncut,
            types=np.repeat([0, 1], [len(chosen.ids), len(rejected.ids)]),
        )


def sides_of(pair: Tokens) -> tuple[Tokens, Tokens]:
    """The chosen side and the rejected one."""
    assert pair.types is not None
    at = int(pair.types.argmax())
    return Tokens(pair.ids[:at], pair.targets[:at], at), Tokens(pair.ids[at:], pair.targets[at:], len(pair.ids) - at)


def inspection_pair_encoder(recipe: Recipe, scratch: Path, labels: Sequence[str]) -> PairEncoder:
    return PairEncoder(fetch_decoder(find_model(recipe), recipe, scratch, with_weights=False), recipe.data)
