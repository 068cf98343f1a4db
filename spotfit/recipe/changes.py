"""Which edits to a recipe would make a resumed run another run."""

from typing import Any

from spotfit.recipe.schema import Recipe
from spotfit.storage.locations import without_secrets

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
    """The recipe as it may be stored: signed addresses lose their signatures."""
    settings = recipe.model_dump(mode="json")
    data = settings["data"]
    for source in data["source"] + data["validation"]:
        source["path"] = without_secrets(source["path"])
    if data["metadata"]:
        data["metadata"] = without_secrets(data["metadata"])
    settings["compute"]["webhook"] = None  # its path is its password
    return settings


def changes_the_result(before: Recipe, after: Recipe) -> bool:
    """Whether a finished run must be started again, though it has no step to add."""
    return (before.train.lora.merge, before.script) != (after.train.lora.merge, after.script)


def altering_changes(before: Recipe, after: Recipe) -> list[str]:
    """A phrase for each change that forbids resuming, such as `train.lr was 0.001 and is now 0.01`."""
    old, new = flat_settings(before), flat_settings(after)
    free = list(FREE_KEYS)
    if before.train.method == after.train.method != "lora":
        free.append("train.lora")  # neither run uses it
    return [
        f"{key} was {old[key]} and is now {new[key]}"
        for key in old
        if old[key] != new[key] and not any(key == each or key.startswith(f"{each}.") for each in free)
    ]


def flat_settings(recipe: Recipe) -> dict[str, Any]:
    """The public settings by their dotted keys, such as `train.lora.rank`."""
    return _flat(public_settings(recipe))


def _flat(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat
