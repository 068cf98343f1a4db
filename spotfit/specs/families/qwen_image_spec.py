"""Qwen-Image: its parts, sizes and single files."""

from typing import Any

from spotfit.recipe.schema import Recipe
from spotfit.specs.cost_model import Shape
from spotfit.specs.families.family_spec import FamilySpec
from spotfit.specs.families.sd3_spec import Sd3Shape
from spotfit.specs.model_sources import ModelSource

SINGLE_FILE_PREFIXES: dict[str, str] = {}


class QwenImageSpec(FamilySpec):
    """The parts, sizes and single files of Qwen-Image."""

    title = "Qwen-Image"
    trainer = "train.diffusion.families.qwen_image.qwen_image_family:QwenImage"
    pipeline = "QwenImagePipeline"
    parts = ("transformer", "vae", "scheduler", "text_encoder", "tokenizer")
    tiny_name = "tiny-qwen-image"
    tiny_builder = "train.diffusion.families.qwen_image.tiny_qwen_image:tiny_model"
    single_file_parts = SINGLE_FILE_PREFIXES
    single_file_converter = "train.diffusion.families.qwen_image.qwen_image_files:convert_part"
    official_models = ("Qwen/Qwen-Image",)

    def base_of_single_file(self, header: dict[str, Any]) -> str | None:
        return None

    def caption_limits(self, recipe: Recipe) -> dict[str, tuple[str, int]]:
        return {"Qwen2.5-VL": ("tokenizer", 512)}

    def shape(self, recipe: Recipe, model: ModelSource) -> Shape:
        parameters, layers, width = (20.43e9, 60, 3072) if model.kind == "hub" else (1e6, 2, 128)
        return Sd3Shape(parameters, layers, width, 4 * width, resolution=recipe.data.resolution)
