"""Z-Image: its parts, sizes and single files."""

from spotfit.recipe.schema import Recipe
from spotfit.specs.families.family_spec import Config, FamilySpec, Official, Shapes
from spotfit.specs.families.lora_names import LoraNames
from spotfit.specs.families.pipeline_shape import Blocks, Encoders, PipelineShape, picture_tokens

BASE = "Tongyi-MAI/Z-Image"
CONFIG = {"dim": 3840, "n_layers": 30, "n_refiner_layers": 2, "cap_feat_dim": 2560}
MOST_TEXT_TOKENS = 512
TIME_WIDTH = 256
QWEN3 = Encoders(4.02e9, MOST_TEXT_TOKENS * 2560, largest_layer=151_936 * 2560)
TINY_CONFIG = {"dim": 96, "n_layers": 1, "n_refiner_layers": 1, "cap_feat_dim": 32}
OFFICIAL_MODELS = {
    BASE: Official(CONFIG),
    "Tongyi-MAI/Z-Image-Turbo": Official(CONFIG, stored_bytes=4, distilled_from=BASE),
}


class ZImageSpec(FamilySpec):
    """The parts, sizes and single files of Z-Image."""

    title = "Z-Image"
    lora_names = LoraNames("Z-Image", "z_image", ("layers", "noise_refiner", "context_refiner"))
    trainer = "train.diffusion.families.z_image.z_image_family:ZImage"
    pipeline = "ZImagePipeline"
    tiny_name = "tiny-z-image"
    tiny_builder = "train.diffusion.families.z_image.tiny_z_image:tiny_model"
    tiny_config = TINY_CONFIG
    single_file_converter = "train.diffusion.families.z_image.z_image_files:convert_part"
    official_models = OFFICIAL_MODELS
    distilled_names = r"(?<!de.)turbo"
    needs_bf16 = True

    def base_of_single_file(self, tensors: Shapes) -> str | None:
        is_omni = any(name.startswith("siglip_") for name in tensors)
        return BASE if "cap_pad_token" in tensors and not is_omni else None  # Lumina 2 has the other names too

    def caption_limits(self, recipe: Recipe) -> dict[str, tuple[str, int]]:
        return {"Qwen3": ("tokenizer", MOST_TEXT_TOKENS)}

    def sized(self, config: Config, recipe: Recipe) -> PipelineShape:
        width, refiners = config["dim"], config["n_refiner_layers"]
        inner, time = width * 8 // 3, min(width, TIME_WIDTH)
        active, adapted = 4 * width**2 + 3 * width * inner, 11 * width + 3 * inner

        def kind(count: int, modulation: float, share: float) -> Blocks:
            """Blocks through which that share of a sample's tokens passes."""
            kept = (share * (12 * width + 4 * inner), share * (16 * width + 4 * inner))
            return Blocks(count, active + modulation, share * active, adapted, kept, share * width)

        of_text = MOST_TEXT_TOKENS / (MOST_TEXT_TOKENS + picture_tokens(recipe))
        blocks = [
            kind(refiners, 4 * time * width, 1 - of_text),
            kind(refiners, 0, of_text),
            kind(config["n_layers"], 4 * time * width, 1),
        ]
        outside = (config["cap_feat_dim"] + time + 128) * width + 1024 * (TIME_WIDTH + time)
        return PipelineShape.of(blocks, outside, width, inner).with_encoders(QWEN3, MOST_TEXT_TOKENS)
