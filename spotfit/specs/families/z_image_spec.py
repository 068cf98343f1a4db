"""Z-Image: its parts, sizes and single files."""

from typing import Any

from spotfit.recipe.schema import Recipe
from spotfit.specs.cost_model import Shape
from spotfit.specs.families.family_spec import FamilySpec
from spotfit.specs.families.sd3_spec import Sd3Shape
from spotfit.specs.model_sources import ModelSource

SINGLE_FILE_PREFIXES: dict[str, str] = {}


class ZImageSpec(FamilySpec):
    """The parts, sizes and single files of Z-Image."""

    title = "Z-Image"
    trainer = "train.diffusion.families.z_image.z_image_family:ZImage"
    pipeline = "ZImagePipeline"
    parts = ("transformer", "vae", "scheduler", "text_encoder", "tokenizer")
    tiny_name = "tiny-z-image"
    tiny_builder = "train.diffusion.families.z_image.tiny_z_image:tiny_model"
    single_file_parts = SINGLE_FILE_PREFIXES
    single_file_converter = "train.diffusion.families.z_image.z_image_files:convert_part"
    official_models = ("Tongyi-MAI/Z-Image",)

    def base_of_single_file(self, header: dict[str, Any]) -> str | None:
        return None

    def caption_limits(self, recipe: Recipe) -> dict[str, tuple[str, int]]:
        return {"Qwen3": ("tokenizer", 512)}

    def shape(self, recipe: Recipe, model: ModelSource) -> Shape:
        parameters, layers, width = (6.15e9, 32, 3840) if model.kind == "hub" else (1e6, 2, 128)
        return Sd3Shape(parameters, layers, width, 4 * width, resolution=recipe.data.resolution)
