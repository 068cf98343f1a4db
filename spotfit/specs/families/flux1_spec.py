"""FLUX.1: its parts, sizes and single files."""

from spotfit.recipe.schema import Recipe
from spotfit.specs.families.family_spec import Config, FamilySpec, Official, Shapes, width_of
from spotfit.specs.families.lora_names import LoraNames
from spotfit.specs.families.pipeline_shape import Blocks, Encoders, PipelineShape
from spotfit.specs.model_sources import ModelSource

DEV = "black-forest-labs/FLUX.1-dev"
SCHNELL = "black-forest-labs/FLUX.1-schnell"
CLIP_TOKENS, T5_TOKENS = 77, 512
PATCH_NUMBERS = 64
CLIP_AND_T5 = Encoders(4885e6, T5_TOKENS * 4096, largest_layer=193e6)
SINGLE_FILE_PREFIXES = {
    "vae": "vae.",
    "text_encoder": "text_encoders.clip_l.",
    "text_encoder_2": "text_encoders.t5xxl.",
}


def _config(double: int, single: int, heads: int, head: int, text: int) -> Config:
    sizes = {"num_attention_heads": heads, "attention_head_dim": head, "joint_attention_dim": text}
    return {"num_layers": double, "num_single_layers": single, **sizes}


CONFIG = _config(19, 38, 24, 128, 4096)
TINY_CONFIG = _config(1, 1, 1, 32, 32)
OFFICIAL_MODELS = {
    DEV: Official(CONFIG),
    "black-forest-labs/FLUX.1-Krea-dev": Official(CONFIG),
    SCHNELL: Official(CONFIG, distilled_from=DEV),
}


class Flux1Spec(FamilySpec):
    """The parts, sizes and single files of FLUX.1 dev and schnell."""

    title = "FLUX.1"
    lora_names = LoraNames(
        "flux-1-dev", "flux1", ("transformer_blocks", "single_transformer_blocks", "double_blocks", "single_blocks")
    )
    trainer = "train.diffusion.families.flux1.flux1_family:Flux1"
    pipeline = "FluxPipeline"
    parts = (*FamilySpec.parts, "text_encoder_2", "tokenizer_2")
    tiny_name = "tiny-flux1"
    tiny_builder = "train.diffusion.families.flux1.tiny_flux1:tiny_model"
    tiny_config = TINY_CONFIG
    single_file_parts = SINGLE_FILE_PREFIXES
    single_file_converter = "train.diffusion.families.flux1.flux1_files:convert_part"
    official_models = OFFICIAL_MODELS
    distilled_names = "schnell"

    def relative_in_pipeline(self, model: ModelSource) -> str | None:
        is_wider = self.denoiser_config(model).get("in_channels", 0) > PATCH_NUMBERS
        return "FLUX.1 Fill, Canny or Depth" if is_wider else None

    def base_of_single_file(self, tensors: Shapes) -> str | None:
        # Chroma has no modulation in its blocks, and HunyuanVideo no such layer for the picture.
        patches = tensors.get("img_in.weight") if "double_blocks.0.img_mod.lin.weight" in tensors else None
        if not patches or patches[-1] != tensors.get("final_layer.linear.weight", [PATCH_NUMBERS])[0]:
            return None
        return DEV if "guidance_in.in_layer.weight" in tensors else SCHNELL

    def relative_in_single_file(self, name: str, tensors: Shapes) -> str | None:
        return "FLUX.1 Kontext" if "kontext" in name else None

    def distilled_twin(self, base: str) -> str:
        return base  # the tensors have shown which it is

    def caption_limits(self, recipe: Recipe) -> dict[str, tuple[str, int]]:
        return {"CLIP": ("tokenizer", CLIP_TOKENS), "T5": ("tokenizer_2", T5_TOKENS)}

    def sized(self, config: Config, recipe: Recipe) -> PipelineShape:
        width = width_of(config)
        stream = 12 * width**2  # its modulation, which comes on top, sees no token
        blocks = [
            Blocks(config["num_layers"], 36 * width**2, stream, 36 * width, (18 * width, 22 * width), width),
            Blocks(config["num_single_layers"], 15 * width**2, stream, 6 * width, (12 * width, 19 * width), width),
        ]
        outside = 5 * width**2 + (config["joint_attention_dim"] + 1408) * width
        return PipelineShape.of(blocks, outside, width, 4 * width).with_encoders(CLIP_AND_T5, T5_TOKENS)
