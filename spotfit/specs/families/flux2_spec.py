"""FLUX.2 klein: its parts, sizes and single files."""

from spotfit.inputs.pipeline_files import INDEX
from spotfit.recipe.schema import Recipe
from spotfit.specs.families.family_spec import Config, FamilySpec, Official, Shapes, width_of
from spotfit.specs.families.lora_names import LoraNames
from spotfit.specs.families.pipeline_shape import Blocks, Encoders, PipelineShape
from spotfit.specs.model_lookup import read_config
from spotfit.specs.model_sources import ModelSource

BASE_4B = "black-forest-labs/FLUX.2-klein-base-4B"
BASE_9B = "black-forest-labs/FLUX.2-klein-base-9B"
TEXT_TOKENS = 512
QWEN3_WORDS = 151_936


def _config(double: int, single: int, heads: int, text: int, head: int = 128, mlp_ratio: float = 3) -> Config:
    sizes = {"num_attention_heads": heads, "attention_head_dim": head, "joint_attention_dim": text}
    return {"num_layers": double, "num_single_layers": single, "mlp_ratio": mlp_ratio, **sizes}


CONFIG_4B, CONFIG_9B = _config(5, 20, 24, 7680), _config(8, 24, 32, 12288)
TINY_CONFIG = _config(1, 1, 2, 96, head=48, mlp_ratio=1)
OFFICIAL_MODELS = {
    BASE_4B: Official(CONFIG_4B),
    BASE_9B: Official(CONFIG_9B),
    "black-forest-labs/FLUX.2-klein-4B": Official(CONFIG_4B, distilled_from=BASE_4B),
    "black-forest-labs/FLUX.2-klein-9B": Official(CONFIG_9B, distilled_from=BASE_9B),
}


class Flux2Spec(FamilySpec):
    """The parts, sizes and single files of FLUX.2 klein."""

    title = "FLUX.2 klein"
    lora_names = LoraNames(
        "Flux.2-klein",
        "flux_2_klein",
        ("transformer_blocks", "single_transformer_blocks", "double_blocks", "single_blocks"),
    )
    trainer = "train.diffusion.families.flux2.flux2_family:Flux2Klein"
    pipeline = "Flux2KleinPipeline"
    tiny_name = "tiny-flux2"
    tiny_builder = "train.diffusion.families.flux2.tiny_flux2:tiny_model"
    tiny_config = TINY_CONFIG
    single_file_converter = "train.diffusion.families.flux2.flux2_files:convert_part"
    official_models = OFFICIAL_MODELS
    distilled_names = r"^flux.?2.klein.[49]b"

    def base_of_single_file(self, tensors: Shapes) -> str | None:
        modulation = tensors.get("single_stream_modulation.lin.weight")
        if not modulation or "guidance_in.in_layer.weight" in tensors:  # FLUX.2 dev has that
            return None
        return BASE_9B if modulation[-1] > width_of(CONFIG_4B) else BASE_4B

    def is_distilled(self, model: ModelSource) -> bool:
        if model.kind in ("file", "tiny") or model.location in self.official_models:
            return super().is_distilled(model)
        return bool(read_config(model, INDEX).get("is_distilled"))

    def caption_limits(self, recipe: Recipe) -> dict[str, tuple[str, int]]:
        return {"Qwen3": ("tokenizer", TEXT_TOKENS)}

    def sized(self, config: Config, recipe: Recipe) -> PipelineShape:
        width, text = width_of(config), config["joint_attention_dim"]
        inner = width * config["mlp_ratio"]
        stream = 4 * width**2 + 3 * width * inner
        double, single = (
            (9 * width + 3 * inner, 14 * width + 4 * inner),
            (9 * width + 4 * inner, 11 * width + 4 * inner),
        )
        blocks = [
            Blocks(config["num_layers"], 2 * stream, stream, 16 * width, double, width),
            Blocks(config["num_single_layers"], stream, stream, 6 * width + 3 * inner, single, width),
        ]
        outside = 18 * width**2 + (text + 512) * width  # all blocks share their modulation
        qwen3 = 8.19e9 if text > CONFIG_4B["joint_attention_dim"] else 4.02e9
        encoders = Encoders(qwen3, TEXT_TOKENS * text, QWEN3_WORDS * text / 3)
        return PipelineShape.of(blocks, outside, width, 3 * inner).with_encoders(encoders, TEXT_TOKENS)
