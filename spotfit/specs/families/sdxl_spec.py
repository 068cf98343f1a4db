"""Stable Diffusion XL: its parts, sizes and single files."""

from typing import Any

from spotfit.recipe.schema import Recipe
from spotfit.specs.cost_model import Shape
from spotfit.specs.families.family_spec import FamilySpec
from spotfit.specs.families.sd3_spec import Sd3Shape
from spotfit.specs.model_sources import ModelSource

SINGLE_FILE_PREFIXES: dict[str, str] = {
    "vae": "first_stage_model.",
    "text_encoder": "conditioner.embedders.0.",
    "text_encoder_2": "conditioner.embedders.1.",
}


class SdxlSpec(FamilySpec):
    """The parts, sizes and single files of Stable Diffusion XL."""

    title = "Stable Diffusion XL"
    trainer = "train.diffusion.families.sdxl.sdxl_family:Sdxl"
    pipeline = "StableDiffusionXLPipeline"
    denoiser = "unet"
    parts = ("unet", "vae", "scheduler", "text_encoder", "text_encoder_2", "tokenizer", "tokenizer_2")
    tiny_name = "tiny-sdxl"
    tiny_builder = "train.diffusion.families.sdxl.tiny_sdxl:tiny_model"
    single_file_parts = SINGLE_FILE_PREFIXES
    single_file_converter = "train.diffusion.families.sdxl.sdxl_files:convert_part"
    official_models = ("stabilityai/stable-diffusion-xl-base-1.0",)

    def base_of_single_file(self, header: dict[str, Any]) -> str | None:
        return None

    def caption_limits(self, recipe: Recipe) -> dict[str, tuple[str, int]]:
        return {"CLIP": ("tokenizer", 77)}

    def shape(self, recipe: Recipe, model: ModelSource) -> Shape:
        parameters, layers, width = (2.57e9, 70, 1280) if model.kind == "hub" else (1e6, 2, 128)
        return Sd3Shape(parameters, layers, width, 4 * width, resolution=recipe.data.resolution)
