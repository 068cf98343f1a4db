"""FLUX.1: its parts, sizes and single files."""

from typing import Any

from spotfit.recipe.schema import Recipe
from spotfit.specs.cost_model import Shape
from spotfit.specs.families.family_spec import FamilySpec
from spotfit.specs.families.sd3_spec import Sd3Shape
from spotfit.specs.model_sources import ModelSource

SINGLE_FILE_PREFIXES: dict[str, str] = {
    "vae": "vae.",
    "text_encoder": "text_encoders.clip_l.",
    "text_encoder_2": "text_encoders.t5xxl.",
}


class Flux1Spec(FamilySpec):
    """The parts, sizes and single files of FLUX.1."""

    title = "FLUX.1"
    trainer = "train.diffusion.families.flux1.flux1_family:Flux1"
    pipeline = "FluxPipeline"
    parts = ("transformer", "vae", "scheduler", "text_encoder", "text_encoder_2", "tokenizer", "tokenizer_2")
    tiny_name = "tiny-flux1"
    tiny_builder = "train.diffusion.families.flux1.tiny_flux1:tiny_model"
    single_file_parts = SINGLE_FILE_PREFIXES
    single_file_converter = "train.diffusion.families.flux1.flux1_files:convert_part"
    official_models = ("black-forest-labs/FLUX.1-dev",)

    def base_of_single_file(self, header: dict[str, Any]) -> str | None:
        return None

    def caption_limits(self, recipe: Recipe) -> dict[str, tuple[str, int]]:
        return {"CLIP": ("tokenizer", 77), "T5": ("tokenizer_2", 512)}

    def shape(self, recipe: Recipe, model: ModelSource) -> Shape:
        parameters, layers, width = (11.9e9, 57, 3072) if model.kind == "hub" else (1e6, 2, 128)
        return Sd3Shape(parameters, layers, width, 4 * width, resolution=recipe.data.resolution)
