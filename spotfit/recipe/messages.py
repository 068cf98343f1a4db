"""The messages for a recipe that breaks the schema: one line for each key, named as the user typed it."""

from collections.abc import Iterator, Sequence
from typing import Any, get_args

from pydantic import ValidationError

from spotfit.errors import did_you_mean
from spotfit.masking import masked_arguments
from spotfit.recipe.schema import Recipe, Section

# Other trainers' names for a key, which are not spelled like it.
_KNOWN_AS = {
    "preview.size": ("preview.width", "preview.height", "preview.resolution"),
    "preview.negative_prompt": ("preview.neg",),
    "train.warmup_steps": ("train.warmup_ratio", "train.lr_warmup_steps"),
    "train.ema": ("train.ema_decay", "train.ema_config"),
    "data.masks": ("data.alpha_mask", "data.masked_loss", "data.mask_path", "data.conditioning_data_dir"),
    "data.source.trigger: false": ("data.source.is_reg", "data.source.regularisation", "data.reg_data_dir"),
    "train.lora.init": ("train.lora.network_weights", "train.lora.pretrained_lora_path", "train.init_lora"),
}
# What a right value is, where its type and bounds do not show it.
_ADVICE = {
    "train.ema": "It is a decay, such as 0.99.",
    "data.holdout": "It is a share, such as 0.1 for a tenth.",
    "data.resolution": "Write one size, or a list such as [512, 1024].",
    "task": "The family of a picture model follows from `model`.",
}


def _section_in(annotation: Any) -> type[Section] | None:
    """The section that a field's type is or holds, if any."""
    for candidate in (annotation, *get_args(annotation)):
        if isinstance(candidate, type) and issubclass(candidate, Section):
            return candidate
    return None


def section_at(names: Sequence[str | int]) -> type[Section] | None:
    """The section at a path of keys, such as `("train", "lora")`. None if the path leads to no section."""
    section: type[Section] | None = Recipe
    for name in names:
        if isinstance(name, str):
            field = section.model_fields.get(name) if section else None
            section = _section_in(field.annotation) if field else None
    return section


def all_keys(section: type[Section] = Recipe, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every dotted key, sections included, with its field."""
    for name, field in section.model_fields.items():
        yield prefix + name, field
        if inner := _section_in(field.annotation):
            yield from all_keys(inner, f"{prefix}{name}.")


def explain(error: ValidationError, label: str) -> str:
    """All of the recipe's faults at once. Each line starts with `label`, the file's name."""
    by_key: dict[str, list[Any]] = {}
    for problem in error.errors():
        by_key.setdefault(_key_of(problem["loc"]), []).append(problem)
    lines = [line for key, problems in by_key.items() for line in _sentence(key, problems).splitlines()]
    return "\n".join(f"{label}: {line}" for line in lines)


def _key_of(location: Sequence[str | int]) -> str:
    """The dotted key of an error's location, without the names that pydantic gives to the members of a union."""
    names: list[str | int] = []
    for name in location:
        if section_at(names) is None:
            break
        names.append(name)
    return ".".join(name for name in names if isinstance(name, str))


def _sentence(key: str, problems: list[Any]) -> str:
    """What is wrong with one key. A union gives a problem for each of its members."""
    first = problems[0]
    kind = first["type"]
    value = first["input"]
    if kind == "extra_forbidden":
        return f"{key} is not a recipe key.{_suggestion(key) or ' See docs/recipe.md for the keys.'}"
    if kind == "missing" or (kind == "too_short" and not value):
        return f"{key} is missing. Add it; docs/recipe.md says what it takes."
    if kind == "value_error":
        message = str(first["ctx"]["error"])
        return f"{key} {message}." if key else message
    if kind == "string_pattern_mismatch":
        return f"{key} is {_shown(value)}, which is not of the form that it takes. See docs/recipe.md."
    if kind == "model_type":
        return f"{key} is {_shown(value)}, but must hold indented `key: value` lines."
    if kind == "string_type" and isinstance(value, dict):
        return f"{key} starts with a brace, so YAML read it as a mapping. Put it in quotes."
    wanted = " or ".join(dict.fromkeys(_wanted(problem) for problem in problems))
    choices = [word.strip("',") for word in wanted.split() if word.startswith("'")]
    hint = did_you_mean(str(value), choices) or (f" {_ADVICE[key]}" if key in _ADVICE else "")
    return f"{key} is {_shown(value)}, but must be {wanted}.{hint}".replace("'", "")


def _suggestion(key: str) -> str:
    """A hint for an unknown key: the same name in another section, or a near one in its own."""
    if ours := next((name for name, others in _KNOWN_AS.items() if key in others), None):
        return f" Did you mean {ours}?"
    known = [name for name, _ in all_keys()]
    parent, _, last = key.rpartition(".")
    elsewhere = [name for name in known if name.rpartition(".")[2] == last.lower()]
    siblings = [name.rpartition(".")[2] for name in known if name.rpartition(".")[0] == parent]
    if elsewhere:
        return f" Did you mean {elsewhere[0]}?"
    return did_you_mean(last, siblings).replace("mean ", f"mean {parent}." if parent else "mean ")


def _wanted(problem: Any) -> str:
    """What a value must be, in plainer words than pydantic's."""
    plain = {"int": "a whole number", "float": "a number, as in 0.5", "bool": "true or false", "string": "text"}
    return plain.get(problem["type"].split("_")[0]) or problem["msg"].removeprefix("Input should be ")


def _shown(value: Any) -> str:
    return "empty" if value in (None, "") else masked_arguments([str(value)])[0][:60]
