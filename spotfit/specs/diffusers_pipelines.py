"""Finds a diffusion model's family from its index or from a single file's header, and names what is of none."""

import re
from pathlib import Path
from typing import Any

from spotfit.errors import SpotfitError
from spotfit.inputs.pipeline_files import DENOISER_PREFIX, INDEX, chosen_files
from spotfit.inputs.weight_files import metadata_in, safetensors_header
from spotfit.recipe.schema import Recipe
from spotfit.specs.families.exported_models import find_export
from spotfit.specs.families.family_registry import all_families, family_of
from spotfit.specs.families.family_spec import Shapes
from spotfit.specs.families.other_models import named_pipeline, named_single_file
from spotfit.specs.model_lookup import original_of
from spotfit.specs.model_sources import ModelFormat, ModelSource

_PACKED = re.compile(r"\.(quant_state|qweight|wscales)\b|\.weight_scale_2$")  # of bitsandbytes, SVDQuant and NVFP4


class DiffusersPipelines(ModelFormat):
    """diffusers' folders and single files, of any family in the registry."""

    index = INDEX
    noun = "diffusers pipeline"

    def weights_in(self, folder: Path, family: str | None) -> list[Path]:
        return sorted(folder.glob(f"{all_families()[str(family)].denoiser}/*.safetensors"))

    @property
    def advice(self) -> str:
        examples = (f"{each.title} ({next(iter(each.official_models))})" for each in all_families().values())
        return "\n  ".join(["`task: text-to-image` trains:", *examples])

    def family_in(self, model: str, index: dict[str, Any]) -> str:
        class_name = str(index["_class_name"])
        for name, family in all_families().items():
            if family.claims_pipeline(class_name):
                return name
        raise self._not_trained(model, named_pipeline(class_name))

    def files_used(self, recipe: Recipe, model: ModelSource, names: list[str]) -> list[str]:
        return chosen_files(names, family_of(model).parts_used(recipe))

    def tiny_names(self) -> list[str]:
        return [family.tiny_name for family in all_families().values()]

    def tiny(self, model: str) -> ModelSource | None:
        named = (name for name, family in all_families().items() if family.tiny_name == model)
        return next((ModelSource("tiny", model, family=name) for name in named), None)

    def find_export(self, model: str) -> ModelSource | None:
        return find_export(model, self)

    def in_single_file(self, path: Path) -> tuple[str, str]:
        tensors = _tensors_in(path)
        if any(map(_PACKED.search, tensors)):
            raise _already_quantized(str(path))
        for name, family in all_families().items():
            if base := family.base_of_single_file(tensors):
                twin = family.distilled_twin(base)  # it has the same tensors
                if (stated := _base_stated_in(path)) in (base, twin):
                    return name, stated
                return name, twin if family.has_distilled_name(path.name) else base
        raise self._not_trained(str(path), named_single_file(tensors))

    def check(self, recipe: Recipe, model: ModelSource) -> None:
        family, whole = family_of(model), original_of(model)
        if whole.family != model.family:
            other = family_of(whole).title
            raise SpotfitError(
                f"model: {model.location} is {family.title}, but its base {whole.location} is {other}.\n"
                "Remove `base`, or name a pipeline of the file's family."
            )
        if model.kind == "file" and not recipe.base_model:
            path = Path(model.location)
            relative = family.relative_in_single_file(path.name.lower(), _tensors_in(path))
            if relative and not family.scheduler_of_single_file(safetensors_header(path)):
                raise SpotfitError(
                    f"model: {path} seems to be {relative}, which Spotfit does not train as {whole.location}.\n"
                    f"If a pipeline of {family.title} does match the file, name it in `base`."
                )
        if whole.kind != "tiny" and whole.location not in family.official_models:
            self._check_configs(whole)
        if size := recipe.preview.size:
            _check_preview_size(size, whole)

    def _check_configs(self, model: ModelSource) -> None:
        family = family_of(model)
        try:
            relative, config = family.relative_in_pipeline(model), family.denoiser_config(model)
        except (SpotfitError, ValueError):
            return  # what loads a config that is missing or damaged can say more
        if relative:
            raise self._not_trained(model.location, relative)
        if "quantization_config" in config:
            raise _already_quantized(model.location)

    def check_listing(self, model: str, listed: dict[str, Any]) -> None:
        if "_class_name" in (index := listed.get("diffusers") or {}):
            self.family_in(model, index)

    def _not_trained(self, model: str, what: str) -> SpotfitError:
        return SpotfitError(f"model: {model} is {what}, which Spotfit does not train.\n{self.advice}")


def official_model(model: str) -> ModelSource | None:
    """The model, if its family is known from its name alone. That takes no network and no login."""
    repository = model.partition("@")[0]
    named = (name for name, family in all_families().items() if repository in family.official_models)
    return next((ModelSource("hub", repository, family=name) for name in named), None)


def _tensors_in(path: Path) -> Shapes:
    header = safetensors_header(path)
    return {
        name.removeprefix(DENOISER_PREFIX): each["shape"] for name, each in header.items() if name != "__metadata__"
    }


def _base_stated_in(path: Path) -> str:
    """The pipeline that an exported file was trained from. Empty for another trainer's file."""
    metadata = metadata_in(safetensors_header(path))
    is_ours = metadata.get("software") == "spotfit"
    return metadata.get("base_model_completed_by", metadata.get("base_model", "")) if is_ours else ""


def _check_preview_size(size: tuple[int, int], model: ModelSource) -> None:
    family = family_of(model)
    try:
        limit = family.longest_side(family.denoiser_config(model))
    except (SpotfitError, ValueError):
        return  # the trainer checks it too, once the model is loaded
    if limit and max(size) > limit:
        raise SpotfitError(f"preview.size is {size[0]}×{size[1]}, but this model takes sides up to {limit}.\nLower it.")


def _already_quantized(model: str) -> SpotfitError:
    return SpotfitError(f"model: {model} is already quantized.\nName its 16-bit form, and set train.lora.quantize.")
