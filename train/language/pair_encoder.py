"""From a preference pair to its tokens: the prompt with the chosen reply, and then with the rejected one."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from spotfit.errors import BadSample
from spotfit.recipe.schema import Data, Recipe
from spotfit.specs.model_lookup import find_model
from train.data.texts.chat_messages import is_trained, without_thought
from train.data.texts.forms import Example
from train.data.texts.text_samples import ALIKE_TOKENS, Tokens
from train.language.encoders import ReplyEncoder
from train.language.model_folder import fetch_decoder


class PairEncoder(ReplyEncoder):
    """Encodes each side of a pair as an example of its own, which `data.max_length` limits."""

    def __init__(self, folder: Path, data: Data) -> None:
        super().__init__(folder, data)
        self._masks_thoughts = data.thinking == "mask"

    def __call__(self, example: Example) -> Tokens:
        sides = example["chosen"], example["rejected"]
        chosen, rejected = map(super().__call__, sides)
        if np.array_equal(chosen.ids, rejected.ids):
            raise BadSample(ALIKE_TOKENS)
        # Both are scored from the same token on, though only one may have merged with the prompt's end.
        if not any(map(self._opens_untrained, sides)):
            start = min(chosen.targets.argmax(), rejected.targets.argmax())
            for tokens in (chosen, rejected):
                tokens.targets[start : tokens.targets.argmax()] = True
        # As in TRL, what the template writes after the last reply's end token is scored too.
        for side, tokens in zip(sides, (chosen, rejected), strict=True):
            if "messages" in side and is_trained(side["messages"][-1]) and tokens.uncut == len(tokens.ids):
                tokens.targets[np.flatnonzero(tokens.targets)[-1] :] = True
        return Tokens(
            ids=np.concatenate([chosen.ids, rejected.ids]),
            targets=np.concatenate([chosen.targets, rejected.targets]),
            uncut=chosen.uncut + rejected.uncut,
            types=np.repeat([0, 1], [len(chosen.ids), len(rejected.ids)]),
        )

    def _opens_untrained(self, side: Example) -> bool:
        """Whether the side's reply starts with what is only seen: a masked thought, or a message with `weight: 0`."""
        if "messages" not in side:
            return self._masks_thoughts and side["prompt"].rstrip().endswith("</think>")
        reply = side["messages"][side["first"]]
        return not is_trained(reply) or (self._masks_thoughts and reply != without_thought(reply))


def sides_of(pair: Tokens) -> tuple[Tokens, Tokens]:
    """The chosen side and the rejected one."""
    assert pair.types is not None
    at = int(pair.types.argmax())
    return Tokens(pair.ids[:at], pair.targets[:at], at), Tokens(pair.ids[at:], pair.targets[at:], len(pair.ids) - at)


def inspection_pair_encoder(recipe: Recipe, scratch: Path, labels: Sequence[str]) -> PairEncoder:
    return PairEncoder(fetch_decoder(find_model(recipe), recipe, scratch, with_weights=False), recipe.data)
