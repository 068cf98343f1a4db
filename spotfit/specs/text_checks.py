"""Refuses, from a text model's config alone, what the trainer could not load or adapt."""

from functools import cache
from typing import Any, NamedTuple

from spotfit.recipe.schema import Lora
from spotfit.specs.text_models import ENTRIES
from spotfit.specs.text_targets import check_adaptable, named_targets, no_such_target

# transformers lists them as causal models, but they need sound, or another model's states.
_NOT_FOR_TEXT = ("gemma4_assistant", "gemma4_unified_assistant", "musicgen", "musicgen_melody")


class Entry(NamedTuple):
    """What `text_models.py` says of a model type."""

    uses: list[str]
    linear: list[str]
    around: list[str]


@cache
def _entries() -> dict[str, Entry]:
    rows = ([part.split() for part in entry.split("|")] for entry in ENTRIES.split(";")[:-1])
    return {model_type: Entry(*facts) for types, *facts in rows for model_type in types}


def loads_as(use: str, config: dict[str, Any]) -> bool:
    """Whether the trainer can load the model as a `decoder`, or as a `classifier`."""
    model_type = str(config.get("model_type"))
    uses = entry.uses if (entry := _entries().get(model_type)) else []
    if use == "decoder" and "encoder" in uses:
        return bool(config.get("is_decoder") or config.get("causal"))
    if use == "decoder" and config.get("use_bidirectional_attention") in (True, "all"):
        return False
    return use in uses and model_type not in _NOT_FOR_TEXT


def check_targets(lora: Lora, config: dict[str, Any]) -> None:
    """Refuses a target with a part that no model of this type has. The trainer checks the rest, on the model itself.

    The names of the stored tensors would not do: transformers renames many families' as it loads them.
    """
    model_type, entries = str(config.get("model_type")), _entries_of(config)
    linear = {name for entry in entries for name in entry.linear}
    around = {name for entry in entries for name in entry.around}
    for target in named_targets(lora) if entries else ():
        check_adaptable(model_type, target)
        *outer, last = parts = target.split(".")
        if not (last in linear or (last.isdigit() and outer)):
            raise no_such_target(target, sorted(linear))
        wrong = [part for part in outer if not (part in around or part in linear or part.isdigit())]
        if wrong and "*" not in around:
            mended = (".".join(name if part == wrong[0] else part for part in parts) for name in sorted(around))
            raise no_such_target(target, mended)


def _entries_of(config: dict[str, Any]) -> list[Entry]:
    """Those that name all of the model's layers for text. None if that is not sure."""
    model_type, text = str(config.get("model_type")), config.get("text_config")
    if not ((own := _entries().get(model_type)) and own.linear):
        return []
    inner = str(text.get("model_type", "")) if isinstance(text, dict) else ""
    if inner in _entries():
        return [own, _entries()[inner]]
    return [] if "language_model" in own.around and "layers" not in own.around else [own]
