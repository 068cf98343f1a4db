"""The task of training a language model to prefer the better of two replies."""

from collections.abc import Iterator
from typing import Any

from spotfit.recipe.schema import Recipe
from spotfit.specs.causal_lm import CausalLm
from spotfit.specs.data_specs import TextFiles
from spotfit.specs.setting_scopes import Ignored, Scope

# At the rate that suits replies, these losses soon make a model write nonsense.
USUAL_LR = {"lora": 1e-5, "full": 1e-6}


class Preferences(CausalLm):
    """`task: preference`."""

    data = TextFiles("train.data.texts.text_kinds:PreferenceTexts")
    trainer = "train.language.preference_task:PreferenceTask"
    tokenizer = "train.language.pair_encoder:inspection_pair_encoder"
    scopes = (Scope.LOOP, Scope.TEXT, Scope.LANGUAGE_MODELS, Scope.PREFERENCES, Scope.PREVIEWS)
    sequences_in_a_sample = 2

    def with_defaults(self, settings: dict[str, Any]) -> dict[str, Any]:
        train = settings.get("train", {})
        if not isinstance(train, dict) or str(train.get("optimizer")).strip().lower() == "prodigy":
            return settings
        lr = USUAL_LR.get(str(train.get("method", "lora")).strip().lower())
        return settings | {"train": {"lr": lr} | train} if lr else settings

    def ignored_keys(self, recipe: Recipe) -> Iterator[Ignored]:
        yield from super().ignored_keys(recipe)
        yield Ignored(("data.text", "data.chat.assistant", "data.chat.thinking"), "a row's replies are a pair")
        if recipe.preference.loss == "dpo":
            yield Ignored(("preference.margin",), "preference.loss is dpo")

    def has_reference(self, recipe: Recipe) -> bool:
        return recipe.preference.loss == "dpo"

    def plan_notes(self, recipe: Recipe, offline: bool) -> list[str]:
        note = "A sample is a pair. Its prompt is counted twice, though a model that can be packed computes it once."
        return [*super().plan_notes(recipe, offline), note]
