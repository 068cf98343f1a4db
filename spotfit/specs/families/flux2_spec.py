"""FLUX.2 klein: its parts, sizes and single files."""

from typing import Any

from spotfit.recipe.schema import Recipe
from spotfit.specs.cost_model import Shape
from spotfit.specs.families.family_spec import FamilySpec
from spotfit.specs.families.sd3_spec import Sd3Shape
from spotfit.specs.model_sources import ModelSource

SINGLE_FILE_PREFIXES: dict[str, str] = {}


class Flux2Spec(FamilySpec):
    """The parts, sizes and single files of FLUX.2 klein."""

    title = "FLUX.2 klein"
    trainer = "train.diffusion.families.flux2.flux2_family:Flux2Klein"
    pipeline = "Flux2KleinPipeline"
    parts = ("transformer", "vae", "scheduler", "text_encoder", "tokenizer")
    tiny_name = "tiny-flux2"
    tiny_builder = "train.diffusion.families.flux2.tiny_flux2:tiny_model"
    single_file_parts = SINGLE_FILE_PREFIXES
    single_file_converter = "train.diffusion.families.flux2.flux2_files:convert_part"
    official_models = ("black-forest-labs/FLUX.2-klein-base-4B",)

    def base_of_single_file(self, header: dict[str, Any]) -> str | None:
        return None

    def caption_limits(self, recipe: Recipe) -> dict[str, tuple[str, int]]:
        return {"Qwen3": ("tokenizer", 512)}

    def shape(self, recipe: Recipe, model: ModelSource) -> Shape:
        parameters, layers, width = (3.88e9, 25, 3072) if model.kind == "hub" else (1e6, 2, 128)
        return Sd3Shape(parameters, layers, width, 4 * width, resolution=recipe.data.resolution)
