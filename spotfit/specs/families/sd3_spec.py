"""Stable Diffusion 3 and 3.5: their parts, sizes and single files."""

import re
from dataclasses import dataclass, replace
from typing import Any

from spotfit.inputs.pipeline_files import CONFIG
from spotfit.inputs.weight_files import count_parameters
from spotfit.recipe.schema import Recipe
from spotfit.specs.cost_model import Part, Setup, Shape
from spotfit.specs.families.family_spec import FamilySpec
from spotfit.specs.model_lookup import folder_of, read_config
from spotfit.specs.model_sources import ModelSource

MEDIUM = "stabilityai/stable-diffusion-3-medium-diffusers"
MEDIUM_3_5 = "stabilityai/stable-diffusion-3.5-medium"
LARGE_3_5 = "stabilityai/stable-diffusion-3.5-large"
CLIP_TOKENS = 77
PIXELS_ALONG_A_TOKEN = 16  # the VAE shrinks by 8, and a patch is 2 latents wide
VAE_COPIES = 5  # of its first layer's output, at its peak
VAE_PIXELS = 1 << 20  # at once, unless one picture has more
VAE_OPERATIONS_A_PIXEL = 4.5e6  # at a width of 128
SINGLE_FILE_PREFIXES = {
    "vae": "first_stage_model.",
    "text_encoder": "text_encoders.clip_l.",
    "text_encoder_2": "text_encoders.clip_g.",
    "text_encoder_3": "text_encoders.t5xxl.",
}


@dataclass(frozen=True)
class Sd3Shape(Shape):
    """The transformer, whose layers have one stream for the picture and one for the text, and its encoders."""

    positions: int = 192
    """The side of its table of positions."""
    dual_layers: int = 0
    """Those with a second attention, over the picture alone."""
    norms_heads: bool = False
    vae_parameters: float = 84e6
    clip_parameters: float = 818e6
    """Of both CLIPs."""
    t5_parameters: float = 4762e6
    vae_width: int = 128
    resolution: int = 1024
    uses_t5: bool = True
    t5_length: int = 256

    def added_parameters(self, setup: Setup) -> float:
        return (8 * self.layers + 4 * self.dual_layers) * 2 * self.width * setup.rank  # square projections

    def active_parameters(self) -> float:
        return (12 * self.layers + 4 * self.dual_layers) * self.width**2  # a token is in one of the two streams

    def kept_by_a_layer(self, setup: Setup) -> float:
        # In tensors of the model's width. Training the modulation and the feed-forward keeps their inputs too.
        is_full, norms = setup.method == "full", 2 if self.norms_heads else 0
        second_attention = (6 if is_full else 5) + norms
        kept = (21 if is_full else 12) + norms + second_attention * self.dual_layers / self.layers
        # The last layer's text only serves as keys and values.
        of_text = (CLIP_TOKENS + self.t5_length) / self.fixed_length()
        return kept * (1 - of_text / self.layers) * self.width * setup.value_bytes

    def input_of_a_layer(self, setup: Setup) -> float:
        return self.width * setup.value_bytes

    def buffer_bytes(self, setup: Setup) -> float:
        return self.positions**2 * self.width * (4 if setup.method == "full" else setup.value_bytes)

    def fixed_length(self) -> float:
        return (self.resolution / PIXELS_ALONG_A_TOKEN) ** 2 + CLIP_TOKENS + self.t5_length

    def encoder_parameters(self) -> float:
        return self.vae_parameters + self.clip_parameters + (self.t5_parameters if self.uses_t5 else 0)

    def encoder_bytes(self, setup: Setup) -> float:
        return 4 * self.vae_parameters  # the text encoders only pass through, a layer at a time

    def encoder_activations(self, setup: Setup) -> Part:
        pictures = max(1, min(setup.micro_batch, VAE_PIXELS // self.resolution**2))
        size = pictures * self.resolution**2 * self.vae_width * 4 * VAE_COPIES
        return Part(size, f"the VAE, on {pictures} × {self.resolution}² pixels")

    def encoder_operations(self) -> float:
        return VAE_OPERATIONS_A_PIXEL * (self.vae_width / 128) ** 2 * self.resolution**2


def _shape(parameters: float, layers: int, width: int, **others: Any) -> Sd3Shape:
    return Sd3Shape(parameters, layers, width, 4 * width, **others)


# The official models are gated, so their configs cannot be read without a login.
KNOWN_SHAPES = {
    MEDIUM: _shape(2_028_328_000, 24, 1536),
    MEDIUM_3_5: _shape(2.24e9, 24, 1536, positions=384, dual_layers=13, norms_heads=True),
    LARGE_3_5: _shape(8.06e9, 38, 2432, norms_heads=True),
}
TINY_SHAPE = _shape(
    1_104_192, 2, 128, positions=128, vae_parameters=0.36e6, clip_parameters=0.06e6, t5_parameters=0.03e6, vae_width=16
)


class Sd3Spec(FamilySpec):
    """The parts, sizes and single files of SD3 and SD3.5."""

    title = "Stable Diffusion 3 and 3.5"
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
    single_file_parts = SINGLE_FILE_PREFIXES
    single_file_converter = "train.diffusion.families.sd3.single_file:convert_part"
    official_models = KNOWN_SHAPES.keys()

    def claims_pipeline(self, class_name: str) -> bool:
        return class_name.startswith("StableDiffusion3")  # those for inpainting and the like have the same parts

    def base_of_single_file(self, header: dict[str, Any]) -> str | None:
        blocks = {match[1] for key in header if (match := re.search(r"joint_blocks\.(\d+)\.", key))}
        if not blocks:
            return None
        if len(blocks) > KNOWN_SHAPES[MEDIUM].layers:
            return LARGE_3_5
        return MEDIUM_3_5 if any(".attn2." in key for key in header) else MEDIUM

    def parts_used(self, recipe: Recipe) -> list[str]:
        return [part for part in self.parts if recipe.sd3.t5 or part not in self.optional_parts]

    def caption_limits(self, recipe: Recipe) -> dict[str, tuple[str, int]]:
        limits = {"CLIP": ("tokenizer", CLIP_TOKENS)}
        if recipe.sd3.t5:
            limits["T5"] = ("tokenizer_3", recipe.sd3.t5_length)
        return limits

    def shape(self, recipe: Recipe, model: ModelSource) -> Sd3Shape:
        shape = TINY_SHAPE if model.kind == "tiny" else KNOWN_SHAPES.get(model.location) or _shape_in_files(model)
        return replace(shape, resolution=recipe.data.resolution, uses_t5=recipe.sd3.t5, t5_length=recipe.sd3.t5_length)

    def memory_savings(self, recipe: Recipe) -> list[str]:
        return [f"sd3.t5_length: {CLIP_TOKENS}"] if recipe.sd3.t5_length > CLIP_TOKENS else []

    def sample_settings(self, recipe: Recipe) -> tuple[object, ...]:
        return (recipe.sd3.t5_length,)


def _shape_in_files(model: ModelSource) -> Sd3Shape:
    config, folder = read_config(model, f"transformer/{CONFIG}"), folder_of(model)
    layers, width = config["num_layers"], config["num_attention_heads"] * config["attention_head_dim"]
    parameters = count_parameters(folder / "transformer", buffers=("pos_embed.pos_embed",))
    shape = _shape(
        parameters or 36 * layers * width**2,
        layers,
        width,
        positions=config.get("pos_embed_max_size") or 0,
        dual_layers=len(config.get("dual_attention_layers") or ()),
        norms_heads=bool(config.get("qk_norm")),
    )
    if not (vae := count_parameters(folder / "vae")):
        return shape  # the weights are elsewhere, so the encoders are taken to be the official ones
    return replace(
        shape,
        vae_parameters=vae,
        clip_parameters=count_parameters(folder / "text_encoder") + count_parameters(folder / "text_encoder_2"),
        t5_parameters=count_parameters(folder / "text_encoder_3"),
        vae_width=read_config(model, f"vae/{CONFIG}")["block_out_channels"][0],
    )
