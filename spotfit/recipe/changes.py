"""Which edits to a recipe would make a resumed run another run."""

from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from spotfit.masking import masked_address, masked_arguments, masked_document, without_secrets
from spotfit.recipe.schema import EVERY_KEY, Recipe
from spotfit.recipe.task_registry import same_task

# The keys and sections that may change when a run resumes. They decide how fast, where, how visibly or how long it
# goes; none decides what a step trains on.
FREE_KEYS = (
    "name",
    "output",
    "compute",
    "image",
    "slurm",
    "cluster",
    "log",
    "preview",
    "checkpoint",
    "data.workers",
    "data.cache",
    "data.disk_gb",
    "data.max_skipped",
    "data.validation",
    "data.validation_samples",
    "script",
    "train.lora.merge",
    "train.sharding",
    "train.epochs",
    "train.steps",
    "train.micro_batch",
    "train.activation_checkpointing",
    "train.precision",
    "train.deterministic",
    "train.compile",
    "train.log_samples",
)


def public_settings(recipe: Recipe) -> dict[str, Any]:
    """The recipe as it may be stored or shown. It is the same when only a secret has been renewed."""
    own = recipe.model_dump(mode="json")
    settings = masked_document(own)
    settings |= {"output": masked_address(recipe.output), "model": masked_address(recipe.model)}
    for key in ("source", "validation"):
        for public, source in zip(settings["data"][key], getattr(recipe.data, key), strict=True):
            public["path"] = masked_address(without_secrets(source.path))
    if recipe.data.metadata:
        settings["data"]["metadata"] = masked_address(without_secrets(recipe.data.metadata))
    if recipe.train.lora.init:
        settings["train"]["lora"]["init"] = masked_address(recipe.train.lora.init)
    settings["script"]["args"] = masked_arguments(recipe.script.args)
    settings["compute"]["webhook"] = None  # its path is its password
    settings["compute"].pop("end_command", None)  # it may hold a key, in any form
    try:
        Recipe.model_validate(settings)
    except ValidationError as error:
        # A name may equal a password by chance, as a user's does. Its form has no room for a mask.
        for problem in error.errors():
            section, key = ["", *map(str, problem["loc"][:2])][-2:]
            settings.get(section, settings)[key] = own.get(section, own)[key]
    return settings


def public_recipe(recipe: Recipe) -> Recipe:
    return Recipe.model_validate(public_settings(recipe))


def changes_the_result(before: Recipe, after: Recipe) -> bool:
    """Whether a finished run must be started again, though it has no step to add."""
    old, new = public_settings(before), public_settings(after)
    return before.train.lora.merge != after.train.lora.merge or old["script"] != new["script"]


def altering_changes(before: Recipe, after: Recipe, also_free: Sequence[str] = ()) -> list[str]:
    """A phrase for each change that forbids resuming, such as `train.lr was 0.001 and is now 0.01`."""
    old, new = flat_settings(before), flat_settings(after)
    free = [*FREE_KEYS, *also_free]
    if same_task(before.task, after.task):
        free.append("task")
    if before.train.method == after.train.method != "lora":
        free += [key for key in old if key.startswith("train.lora.") and key != "train.lora.init"]  # both ignore them
    return [
        f"{key} is another template now"
        if key == "data.chat_template"
        else f"{key} was {old[key]} and is now {new[key]}"
        for key in old
        if old[key] != new[key] and not any(key == each or key.startswith(f"{each}.") for each in free)
    ]


def flat_settings(recipe: Recipe) -> dict[str, Any]:
    """The public settings by their dotted keys, such as `train.lora.rank`."""
    return _flat(public_recipe(recipe).model_dump(mode="json", context=EVERY_KEY))


def _flat(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat
