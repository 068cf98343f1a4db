"""Stable Diffusion 3 and 3.5: their parts, sizes and single files."""

import re
from dataclasses import replace

from spotfit.recipe.schema import Recipe
from spotfit.specs.families.family_spec import Config, FamilySpec, Official, Shapes, width_of
from spotfit.specs.families.lora_names import LoraNames
from spotfit.specs.families.pipeline_shape import PIXELS_ALONG_A_TOKEN, Blocks, Encoders, PipelineShape, picture_tokens

MEDIUM = "stabilityai/stable-diffusion-3-medium-diffusers"
MEDIUM_3_5 = "stabilityai/stable-diffusion-3.5-medium"
LARGE_3_5 = "stabilityai/stable-diffusion-3.5-large"
CLIP_TOKENS = 77
CLIP_PARAMETERS, T5_PARAMETERS = 818e6, 4762e6
SINGLE_FILE_PREFIXES = {
    "vae": "first_stage_model.",
    "text_encoder": "text_encoders.clip_l.",
    "text_encoder_2": "text_encoders.clip_g.",
    "text_encoder_3": "text_encoders.t5xxl.",
}


def _config(layers: int, heads: int, positions: int = 192, dual_layers: int = 0, qk_norm: bool = False) -> Config:
    sizes = {"num_layers": layers, "num_attention_heads": heads, "attention_head_dim": 64, "qk_norm": qk_norm}
    return sizes | {"pos_embed_max_size": positions, "dual_attention_layers": range(dual_layers)}


TINY_CONFIG = {**_config(2, 2, positions=128), "joint_attention_dim": 64, "pooled_projection_dim": 64}
OFFICIAL_MODELS = {
    MEDIUM: Official(_config(24, 24)),
    MEDIUM_3_5: Official(_config(24, 24, positions=384, dual_layers=13, qk_norm=True)),
    LARGE_3_5: Official(_config(38, 38, qk_norm=True)),
}


class Sd3Spec(FamilySpec):
    """The parts, sizes and single files of SD3 and SD3.5."""

    title = "Stable Diffusion 3 and 3.5"
    lora_names = LoraNames(
        "stable-diffusion-3",
        "sd3",
        ("transformer_blocks", "joint_blocks"),
        "train.diffusion.families.sd3.single_file:lora_to_diffusers",
    )
    trainer = "train.diffusion.families.sd3.sd3_family:Sd3"
    pipeline = "StableDiffusion3Pipeline"
    parts = (
        *("transformer", "vae", "scheduler"),
        *("text_encoder", "text_encoder_2", "text_encoder_3"),
        *("tokenizer", "tokenizer_2", "tokenizer_3"),
    )
    optional_parts = ("text_encoder_3", "tokenizer_3")
    tiny_name = "tiny"
    tiny_builder = "train.diffusion.families.sd3.tiny_sd3:tiny_model"
    tiny_config = TINY_CONFIG
    single_file_parts = SINGLE_FILE_PREFIXES
    single_file_converter = "train.diffusion.families.sd3.single_file:convert_part"
    official_models = OFFICIAL_MODELS
    distilled_names = "turbo"
    own_keys = ("sd3.t5", "sd3.t5_length")
    stored_buffers = ("pos_embed.pos_embed",)

    def claims_pipeline(self, class_name: str) -> bool:
        return class_name.startswith("StableDiffusion3")  # those for inpainting and the like have the same parts

    def base_of_single_file(self, tensors: Shapes) -> str | None:
        blocks = {match[1] for key in tensors if (match := re.search(r"joint_blocks\.(\d+)\.", key))}
        if not blocks:
            return None
        if len(blocks) > self.official_models[MEDIUM].config["num_layers"]:
            return LARGE_3_5
        return MEDIUM_3_5 if any(".attn2." in key for key in tensors) else MEDIUM

    def parts_used(self, recipe: Recipe) -> list[str]:
        return [part for part in self.parts if recipe.sd3.t5 or part not in self.optional_parts]

    def caption_limits(self, recipe: Recipe) -> dict[str, tuple[str, int]]:
        limits = {"CLIP": ("tokenizer", CLIP_TOKENS)}
        if recipe.sd3.t5:
            limits["T5"] = ("tokenizer_3", recipe.sd3.t5_length)
        return limits

    def sized(self, config: Config, recipe: Recipe) -> PipelineShape:
        layers, width, text = config["num_layers"], width_of(config), CLIP_TOKENS + recipe.sd3.t5_length
        dual = len(config.get("dual_attention_layers") or ()) / layers  # with a second attention, over the picture
        norms = 2 if config.get("qk_norm") else 0
        # The last block's text only serves as keys and values.
        numbers = width * (1 - text / (text + picture_tokens(recipe)) / layers)
        # Training the modulation and the feed-forward keeps their inputs too.
        kept = ((12 + norms + (5 + norms) * dual) * numbers, (21 + norms + (6 + norms) * dual) * numbers)
        square = width**2
        parameters = (36 + 7 * dual - 13 / layers) * square + 30 * width
        blocks = Blocks(layers, parameters, (12 + 4 * dual) * square, (16 + 8 * dual) * width, kept, width)
        text_width = config.get("joint_attention_dim", 4096)
        outside = 4 * square + (text_width + config.get("pooled_projection_dim", 2048) + 384) * width
        encoders = Encoders(
            CLIP_PARAMETERS + (T5_PARAMETERS if recipe.sd3.t5 else 0), (text - CLIP_TOKENS / 2) * text_width
        )
        shape = PipelineShape.of([blocks], outside, width, 4 * width).with_encoders(encoders, text)
        return replace(shape, buffer_numbers=(config.get("pos_embed_max_size") or 0) ** 2 * width)

    def longest_side(self, config: Config) -> int | None:
        positions = config.get("pos_embed_max_size")
        return positions * PIXELS_ALONG_A_TOKEN if positions else None

    def memory_savings(self, recipe: Recipe) -> list[str]:
        return [f"sd3.t5_length: {CLIP_TOKENS}"] if recipe.sd3.t5_length > CLIP_TOKENS else []

    def sample_settings(self, recipe: Recipe) -> tuple[object, ...]:
        return (recipe.sd3.t5_length,)
