"""Which edits to a recipe would make a resumed run another run."""

from typing import Any

from spotfit.recipe.schema import Recipe
from spotfit.storage.locations import without_secrets

# These decide how fast, where, and how visibly a run goes, or how long; none decides what a step trains on.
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
    """The recipe as it may be stored: signed addresses lose their signatures."""
    settings = recipe.model_dump(mode="json")
    data = settings["data"]
    for source in data["source"] + data["validation"]:
        source["path"] = without_secrets(source["path"])
    data["metadata"] = data["metadata"] and without_secrets(data["metadata"])
    settings["compute"]["webhook"] = None  # its path is its password
    return settings


def changes_the_result(before: Recipe, after: Recipe) -> bool:
    """Whether a finished run must be started again, though it has no step to add."""
    return (before.train.lora.merge, before.script) != (after.train.lora.merge, after.script)


def altering_changes(before: Recipe, after: Recipe) -> list[str]:
    old, new = flat_settings(before), flat_settings(after)
    unused = ("train.lora",) if before.train.method == after.train.method != "lora" else ()
    return [
        f"{key} was {old[key]} and is now {new[key]}"
        for key in old
        if old[key] != new[key] and not any(f"{key}.".startswith(f"{free}.") for free in FREE_KEYS + unused)
    ]


def flat_settings(recipe: Recipe) -> dict[str, Any]:
    return _flat(public_settings(recipe))


def _flat(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
