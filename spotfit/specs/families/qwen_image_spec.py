"""Qwen-Image: its parts, sizes and single files."""

import re

from spotfit.recipe.schema import Recipe
from spotfit.specs.families.family_spec import Config, FamilySpec, Official, Shapes, width_of
from spotfit.specs.families.lora_names import LoraNames
from spotfit.specs.families.pipeline_shape import Blocks, Encoders, PipelineShape

BASE = "Qwen/Qwen-Image"
CONFIG = {"num_layers": 60, "num_attention_heads": 24, "attention_head_dim": 128, "joint_attention_dim": 3584}
MOST_TEXT_TOKENS = 512
ENCODERS = Encoders(8.29e9, MOST_TEXT_TOKENS * 3584, 152_064 * 3584, vae_parameters=127e6, vae_width=96)
TINY_CONFIG = {"num_layers": 2, "num_attention_heads": 3, "attention_head_dim": 32, "joint_attention_dim": 32}
OFFICIAL_MODELS = {BASE: Official(CONFIG), "Qwen/Qwen-Image-2512": Official(CONFIG)}


class QwenImageSpec(FamilySpec):
    """The parts, sizes and single files of Qwen-Image."""

    title = "Qwen-Image"
    lora_names = LoraNames("Qwen-Image", "qwen_image", ("transformer_blocks",))
    trainer = "train.diffusion.families.qwen_image.qwen_image_family:QwenImage"
    pipeline = "QwenImagePipeline"
    tiny_name = "tiny-qwen-image"
    tiny_builder = "train.diffusion.families.qwen_image.tiny_qwen_image:tiny_model"
    tiny_config = TINY_CONFIG
    single_file_converter = "train.diffusion.families.qwen_image.qwen_image_files:convert_part"
    official_models = OFFICIAL_MODELS
    distilled_names = "lightning|distill"

    def base_of_single_file(self, tensors: Shapes) -> str | None:
        has_its_names = {"txt_norm.weight", "transformer_blocks.0.img_mod.1.weight"} <= tensors.keys()
        return BASE if has_its_names and "time_text_embed.addition_t_embedding.weight" not in tensors else None

    def relative_in_single_file(self, name: str, tensors: Shapes) -> str | None:
        is_for_editing = re.search("qwen.*(?<![a-z])edit(?![a-z])", name) or "__index_timestep_zero__" in tensors
        return "Qwen-Image-Edit" if is_for_editing else None

    def caption_limits(self, recipe: Recipe) -> dict[str, tuple[str, int]]:
        return {"Qwen2.5-VL": ("tokenizer", MOST_TEXT_TOKENS)}

    def sized(self, config: Config, recipe: Recipe) -> PipelineShape:
        width = width_of(config)
        blocks = [
            Blocks(config["num_layers"], 36 * width**2, 12 * width**2, 16 * width, (13 * width, 22 * width), width)
        ]
        outside = 3 * width**2 + (config["joint_attention_dim"] + 384) * width
        return PipelineShape.of(blocks, outside, width, 4 * width).with_encoders(ENCODERS, MOST_TEXT_TOKENS)
