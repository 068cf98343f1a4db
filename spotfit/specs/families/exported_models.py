"""A snapshot or an export as `model`, and the metadata by which an exported file says where it comes from."""

import json

from spotfit.errors import SpotfitError
from spotfit.inputs.pipeline_files import ADAPTER_FILE, INDEX
from spotfit.inputs.weight_files import metadata_in, safetensors_header, stamp_of
from spotfit.masking import masked, without_secrets
from spotfit.recipe.schema import Recipe
from spotfit.runfolder.folder import RunFolder
from spotfit.specs.families.family_registry import family_of
from spotfit.specs.families.initial_lora import KEY, about
from spotfit.specs.lora_lookup import fetch_lora, is_lora_here
from spotfit.specs.model_lookup import find_whole
from spotfit.specs.model_sources import ModelFormat, ModelSource


def export_metadata(recipe: Recipe, model: ModelSource, step: int) -> dict[str, str]:
    """Spotfit's plain keys, Stability's ModelSpec, and the keys of kohya's scripts that user interfaces read.

    It has no time and no run's name, so equal trainings give equal files.
    """
    while model.kind == "adapter" and model.base:  # that adapter is part of what is exported
        model = model.base
    names, base, trigger = family_of(model).lora_names, _name_of(model), recipe.data.trigger or ""
    is_lora, base_name, side = recipe.train.method == "lora", base.rpartition("/")[2], recipe.data.resolution
    metadata = {
        "software": "spotfit",
        "family": model.family,
        "base_model": base,
        "base_model_revision": model.revision if model.kind == "hub" else "",
        "base_model_completed_by": _name_of(model.base) if model.base else "",
        "trigger": trigger,
        "step": step,
        "modelspec.sai_model_spec": "1.0.0",
        "modelspec.architecture": names.architecture + ("/lora" if is_lora else ""),
        "modelspec.implementation": "diffusers",
        "modelspec.title": f"{trigger or 'Fine-tune'} on {base_name}, step {step}",
        "modelspec.resolution": f"{side}x{side}",
        "modelspec.trigger_phrase": trigger,
        "ss_base_model_version": names.kohya_version,
        "ss_sd_model_name": base_name,
        "ss_steps": step,
        # Interfaces suggest a LoRA's most frequent tags as its prompt.
        "ss_tag_frequency": json.dumps({f"1_{trigger}": {trigger: 1}}, ensure_ascii=False) if trigger else "",
    }
    return {key: masked(str(value)) for key, value in metadata.items() if value != ""}


def _name_of(model: ModelSource) -> str:
    """As a recipe's `model` would name it."""
    return without_secrets(f"{model.location}/{model.snapshot}" if model.snapshot else model.location)


def find_export(model: str, models: ModelFormat) -> ModelSource | None:
    """The snapshot, exported folder or LoRA file of that name. None if it is none of these."""
    location, snapshots, step = model.rstrip("/").rpartition("/snapshots/")
    manifest = RunFolder(location).read_manifest(f"snapshots/{step}") if snapshots and "/" not in step else None
    if manifest and ADAPTER_FILE not in manifest.files:
        return _with_frozen_parts(RunFolder(location), f"snapshots/{step}", manifest.digest, models)
    return _over_its_base(model, models) if manifest or is_lora_here(model) else None


def _with_frozen_parts(run: RunFolder, snapshot: str, digest: str, models: ModelFormat) -> ModelSource | None:
    """A full run's snapshot holds the denoiser, and the run holds the rest."""
    if not (index := run.store.read(f"{run.frozen_parts()}/{INDEX}")):
        return None
    family = models.family_in(run.location, json.loads(index))
    return ModelSource("run", run.location, digest, family=family, snapshot=snapshot)


def _over_its_base(model: str, models: ModelFormat) -> ModelSource:
    with about("model"):
        weights = fetch_lora(model).weights
    metadata = metadata_in(safetensors_header(weights))
    advice = f"Set `model` to the model that it was trained on, and {KEY} to this LoRA."
    if metadata.get("software") != "spotfit" or not (name := metadata.get("base_model")):
        raise SpotfitError(f"model: {model} is a LoRA that does not name its base.\n{advice}")
    try:
        base = find_whole(name, metadata.get("base_model_completed_by"), metadata.get("base_model_revision"), models)
    except SpotfitError as error:
        cause = str(error).removeprefix("model: ").partition("\n")[0]
        error.args = (f"model: {model} is a LoRA over {name}, but {cause}\n{advice}",)
        raise
    return ModelSource("adapter", model, stamp_of([weights]), base, base.family)
