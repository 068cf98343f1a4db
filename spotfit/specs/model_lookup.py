"""Finds out what `model` names, and refuses what cannot be trained, without downloading any weights."""

import json
import os
from pathlib import Path
from typing import Any

from spotfit.errors import SpotfitError, TransientError, did_you_mean
from spotfit.inputs.weight_files import stamp_of
from spotfit.recipe.schema import Recipe
from spotfit.runfolder.folder import RunFolder
from spotfit.specs.lora_lookup import is_lora_here
from spotfit.specs.model_sources import ModelFormat, ModelSource
from spotfit.specs.task_spec import spec_of
from spotfit.storage.locations import login_advice, scheme_of
from spotfit.storage.retry import http_status, with_retries


def find_model(recipe: Recipe, revision: str | None = None) -> ModelSource:
    """The recipe's model. `revision` is the one that the run's first start froze."""
    spec = spec_of(recipe)
    spec.program_files(recipe)  # refuses a program that is missing, which would have built the model
    if not spec.models:
        return ModelSource("own", recipe.model)
    found = _find(recipe.model, recipe.base_model, revision, spec.models)
    spec.models.check(recipe, found)
    if not revision:
        spec.models.check_first_start(recipe, found)
    return found


def find_named(model: str, models: ModelFormat) -> ModelSource:
    """A model that any key of a recipe names."""
    return _find(model, None, None, models)


def find_whole(model: str, base: str | None, revision: str | None, models: ModelFormat) -> ModelSource:
    """The model that a file's metadata names. A LoRA is refused there, since it might name itself."""
    if any(is_lora_here(name) for name in (model, base) if name and os.path.isabs(name)):
        raise SpotfitError("that is a LoRA too.")
    return _find(model, base, revision, models)


def is_on_hub(model: str, models: ModelFormat) -> bool:
    return not (models.tiny(model) or scheme_of(model) or os.path.isabs(model))


def original_of(source: ModelSource) -> ModelSource:
    """The whole model under an adapter or a single file."""
    return original_of(source.base) if source.base else source


def folder_of(source: ModelSource) -> Path:
    """Where a local model's files are. The path of a remote one is not absolute."""
    return Path(source.location, source.snapshot or "model") if source.kind == "run" else Path(source.location)


def read_config(source: ModelSource, name: str) -> dict[str, Any]:
    """One of a whole model's JSON files, wherever the model is. It is empty if a folder or run lacks the file."""
    if source.kind == "hub":
        from huggingface_hub import hf_hub_download

        def download() -> str:
            return hf_hub_download(source.location, name, revision=source.revision)

        return json.loads(Path(with_retries(f"hf://{source.location}", download)).read_bytes())
    folder = RunFolder(source.location)
    stored_as = f"{folder.frozen_parts()}/{name}" if source.kind == "run" else name
    content = folder.store.read(f"{source.snapshot}/{name}") if source.snapshot else None
    return json.loads(content or folder.store.read(stored_as) or "{}")


def unknown_offline(model: str) -> SpotfitError:
    return SpotfitError(f"model: the size of {model} is not known offline.\nUse `plan --params`.")


def _find(model: str, base: str | None, revision: str | None, models: ModelFormat) -> ModelSource:
    path = Path(model)
    if tiny := models.tiny(model):
        return tiny
    if is_on_hub(model, models):
        return _on_hub(model, revision, models)
    if path.is_file():
        if export := models.find_export(model):
            return export
        family, official_base = models.in_single_file(path)
        return ModelSource("file", model, stamp_of([path]), _find(base or official_base, None, None, models), family)
    if (index := path / models.index).exists():
        family_name = _checked_family(model, index, models)
        return ModelSource("folder", model, stamp_of(models.weights_in(path, family_name)), family=family_name)
    if earlier := _earlier_run(model.rstrip("/").removesuffix("/model"), models) or models.find_export(model):
        return earlier
    if not path.exists():
        hint = did_you_mean(
            path.name, [*models.tiny_names(), *(os.listdir(path.parent) if path.parent.is_dir() else ())]
        )
        raise SpotfitError(f"model: {model} does not exist.{hint}\nName a Hub id, a folder, a file, a run or `tiny`.")
    raise models.wrong_kind(model)


def _checked_family(model: str, index: Path | bytes, models: ModelFormat) -> str | None:
    try:
        content = json.loads(index.read_bytes() if isinstance(index, Path) else index)
        family = models.family_in(model, content)
    except (ValueError, KeyError, TypeError):
        raise SpotfitError(f"model: {model} has a damaged {models.index}.\nDownload the model again.") from None
    if "quantization_config" in content:
        raise SpotfitError(f"model: {model} is already quantized.\nName its 16-bit form, and set train.lora.quantize.")
    return family


def _on_hub(model: str, frozen_revision: str | None, models: ModelFormat) -> ModelSource:
    from huggingface_hub import HfApi, constants, hf_hub_download, try_to_load_from_cache

    repository, _, named_revision = model.partition("@")
    revision = frozen_revision or named_revision or None

    def fetch_index() -> str:
        try:
            info = HfApi().model_info(repository, revision=revision)
            if models.index not in {file.rfilename for file in info.siblings or ()}:
                raise models.wrong_kind(model, (info.config or {}).get("model_type") or info.pipeline_tag)
            models.check_listing(model, info.config or {})
            # By its name, so that the cache learns which commit that is, and can answer without the Hub.
            return hf_hub_download(repository, models.index, revision=revision)
        except Exception as error:
            _explain_refusal(model, error)
            cached = try_to_load_from_cache(repository, models.index, revision=revision)
            if isinstance(cached, str) and not isinstance(error, SpotfitError):
                return cached  # the Hub is out of reach, but this model has been used here
            if constants.HF_HUB_OFFLINE:
                raise TransientError(f"model: {model} is not in the Hub cache.\nUnset HF_HUB_OFFLINE.") from None
            raise

    index = Path(with_retries(f"hf://{repository}", fetch_index))
    return ModelSource("hub", repository, index.parent.name, family=_checked_family(model, index, models))


def _explain_refusal(model: str, error: Exception) -> None:
    from huggingface_hub.errors import GatedRepoError

    if isinstance(error, GatedRepoError):
        page = f"https://huggingface.co/{model.partition('@')[0]}"
        raise SpotfitError(
            f"model: {model} is gated, and this machine has no access to it.\n"
            f"Accept its licence at {page}, then run `hf auth login` or set HF_TOKEN."
        ) from None
    if http_status(error) in (401, 403, 404):
        raise SpotfitError(
            f"model: {model} is not a folder here, and the Hub shows no such model or revision.\n"
            f"Check the name. If it is private: {login_advice('hf://')}"
        ) from None


def _earlier_run(location: str, models: ModelFormat) -> ModelSource | None:
    run = RunFolder(location)
    if not (stored := run.read_recipe()):
        return None
    recipe, frozen = stored
    if not (manifest := run.read_manifest("model")):
        raise SpotfitError(
            f"model: the run {location} has not finished.\nFinish it, or name a snapshot or an `export` of it."
        )
    if fault := run.quick_fault("model"):
        raise SpotfitError(f"model: {fault}\nRun that run's `train` again: it rebuilds the model from a checkpoint.")
    theirs = spec_of(recipe).models
    if not theirs or theirs.index != models.index:
        raise SpotfitError(f"model: {location} is a run of `task: {recipe.task}`.\n{models.advice}")
    if models.index in manifest.files:
        family = _checked_family(location, run.store.read(f"model/{models.index}") or b"", theirs)
        return ModelSource("run", location, manifest.digest, family=family)
    base = _find(recipe.model, recipe.base_model, frozen.model_revision, models)
    return ModelSource("adapter", location, manifest.digest, base, base.family)
