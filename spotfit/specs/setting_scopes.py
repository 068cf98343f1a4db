"""Which kinds of task read each recipe key, and which keys the other settings leave with no effect."""

import re
from collections.abc import Collection, Iterator
from enum import Enum
from typing import NamedTuple

from spotfit.recipe.schema import Recipe, Section


class Scope(Enum):
    """A kind of task that reads some keys. Its value completes `It is for`."""

    EVERY_TASK = "every task"
    LOOP = "Spotfit's own training loop"
    PICTURES = "pictures"
    TEXT = "text"
    DIFFUSION = "diffusion models"
    LANGUAGE_MODELS = "language models"
    SUPERVISED = "`task: causal-lm`"
    PREFERENCES = "`task: preference`"
    CLASSIFIERS = "classifiers"
    PREVIEWS = "models that draw or write previews"
    SCRIPTS = "your own scripts"


# A section stands for those of its keys that are not listed themselves. `data` is not listed, so that each of its keys
# must be.
KEYS = {
    Scope.EVERY_TASK: (
        *("name", "task", "model", "output", "compute", "image", "slurm", "cluster"),
        *("data.source.path", "data.validation.path", "train.steps", "train.precision", "checkpoint.keep"),
        "log.wandb",  # it sends the key to the machine, where a script can use it
    ),
    Scope.LOOP: (
        *("train", "checkpoint", "log"),
        *("data.source.repeats", "data.source.weight", "data.validation.repeats", "data.validation.weight"),
        *("data.holdout", "data.validation_samples", "data.encoding", "data.filter", "data.max_skipped"),
        *("data.workers", "data.cache", "data.disk_gb", "data.window"),
    ),
    Scope.PICTURES: (
        *("data.source.caption", "data.validation.caption", "data.metadata", "data.key", "data.image"),
        *("data.caption", "data.caption_lines", "data.trigger", "data.caption_dropout", "data.tags", "data.blocklist"),
        *("data.min_size", "data.resolution", "data.buckets", "data.crop"),
        *("data.source.trigger", "data.validation.trigger", "data.smaller_resolutions", "data.flip", "data.masks"),
    ),
    Scope.DIFFUSION: ("base", "sd3", "preview.guidance", "preview.negative_prompt", "preview.size"),
    Scope.TEXT: ("data.max_length", "data.text"),
    Scope.LANGUAGE_MODELS: (
        *("data.prompt", "data.chat", "data.chat_template", "data.thinking", "data.new_tokens"),
        *("train.lora.merge", "train.lora.embeddings", "train.router_loss", "preview.tokens"),
    ),
    Scope.SUPERVISED: ("data.completion", "data.long"),
    Scope.PREFERENCES: ("preference", "data.chosen", "data.rejected"),
    Scope.CLASSIFIERS: ("data.text_pair", "data.label", "data.labels", "data.multi_label"),
    Scope.PREVIEWS: ("preview.prompts", "preview.steps"),
    Scope.SCRIPTS: ("script",),
}
_SCOPE_OF = {key: scope for scope, keys in KEYS.items() for key in keys}
_TAR = re.compile(r"\.(tgz|tar(\.\w+)?)(\?.*)?$")


class Ignored(NamedTuple):
    """Keys or sections that change nothing in a recipe, whatever their values."""

    keys: tuple[str, ...]
    why: str
    """A clause that follows `since`."""


def scope_of(key: str) -> Scope | None:
    """The scope of a dotted key, or else of the nearest section that holds it."""
    while key and key not in _SCOPE_OF:
        key = key.rpartition(".")[0]
    return _SCOPE_OF.get(key)


def changed_keys(section: Section, prefix: str = "") -> Iterator[str]:
    """The dotted keys whose values are not the defaults. A key comes once for each source that sets it."""
    for name, field in type(section).model_fields.items():
        value = getattr(section, name)
        inner = [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, Section)]
        for each in inner:
            yield from changed_keys(each, f"{prefix}{name}.")
        if not inner and not field.is_required() and value != field.default:
            yield prefix + name


def ignored_by_every_loop(recipe: Recipe) -> Iterator[Ignored]:
    """The keys that the recipe's other settings leave with no effect, whatever is trained."""
    data, train = recipe.data, recipe.train
    if train.method != "lora":
        keys = tuple(f"train.lora.{key}" for key in type(train.lora).model_fields if key != "init")  # it is merged in
        yield Ignored(keys, f"train.method is {train.method}")
    if train.steps:
        yield Ignored(("train.epochs",), "train.steps is set, and decides the run's length")
    if not (data.validation or data.holdout):
        yield Ignored(("data.validation_samples",), "no data is held out for validation")
    yield Ignored(("data.validation.weight",), "every validation sample counts the same")
    if not recipe.preview.steps:
        yield Ignored(("preview.prompts", "preview.guidance", "preview.tokens"), "preview.steps is 0")
        yield Ignored(("preview.negative_prompt", "preview.size"), "preview.steps is 0")


def ignored_for_pictures(recipe: Recipe) -> Iterator[Ignored]:
    """The keys on pictures and captions that the recipe's other settings leave with no effect."""
    data = recipe.data
    if not data.tags.vary:
        yield Ignored(("data.tags.keep_first",), "neither data.tags.shuffle nor data.tags.dropout is set")
    # A folder often holds a table or Parquet, so there the reader tells.
    if not data.metadata and all(_TAR.search(source.path) for source in (*data.source, *data.validation)):
        yield Ignored(("data.key",), "data.metadata names no table, unless the tar files hold one of their own")


def idle_sentences(recipe: Recipe, scopes: Collection[Scope], ignored: Collection[Ignored]) -> list[str]:
    """A sentence for each reason why keys that the recipe sets have no effect."""
    by_scope: dict[Scope, list[str]] = {}
    by_reason: dict[str, list[str]] = {}
    for key in dict.fromkeys(changed_keys(recipe)):
        scope = scope_of(key)
        if scope and scope not in scopes:
            by_scope.setdefault(scope, []).append(key)
        elif why := next((each.why for each in ignored if _is_among(key, each.keys)), None):
            by_reason.setdefault(why, []).append(key)
    sentences = []
    for scope, keys in by_scope.items():
        they_are = "It is" if len(keys) == 1 else "They are"
        sentences.append(f"{_have_no_effect(keys)} with `task: {recipe.task}`. {they_are} for {scope.value}.")
    return sentences + [f"{_have_no_effect(keys)}, since {why}." for why, keys in by_reason.items()]


def _is_among(key: str, keys_or_sections: Collection[str]) -> bool:
    return any(key == each or key.startswith(f"{each}.") for each in keys_or_sections)


def _have_no_effect(keys: list[str]) -> str:
    if len(keys) == 1:
        return f"{keys[0]} has no effect"
    return f"{', '.join(keys[:-1])} and {keys[-1]} have no effect"
