"""`model: tiny-sdxl`: a real StableDiffusionXLPipeline, built from configs and cached.

So that a mistake shows, its UNet has SDXL's three levels, its CLIPs differ in width and in padding, and its latents
have a scale of their own.
"""

from pathlib import Path
from typing import Any

from train.diffusion.tiny.tiny_encoders import clip_encoder, clip_tokenizer
from train.diffusion.tiny.tiny_folders import seeded, tiny_folder
from train.diffusion.tiny.tiny_vae import VAE_STEPS, fitted_vae

VERSION = 1  # stored runs depend on these weights: a change to them needs a new name for the model
SMALL_CLIP, LARGE_CLIP = 16, 32  # widths
SIZE_WIDTH = 4  # of each of the six numbers for a picture's size and crop
UNET = {
    "sample_size": 8,
    "block_out_channels": (32, 32, 48),
    "down_block_types": ("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
    "up_block_types": ("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
    "layers_per_block": 1,
    "norm_num_groups": 1,
    "attention_head_dim": 2,  # diffusers reads it as the number of heads
    "use_linear_projection": True,
    "cross_attention_dim": SMALL_CLIP + LARGE_CLIP,
    "addition_embed_type": "text_time",
    "addition_time_embed_dim": SIZE_WIDTH,
    "projection_class_embeddings_input_dim": LARGE_CLIP + 6 * SIZE_WIDTH,
}
SCHEDULER = {  # SDXL's own
    "beta_schedule": "scaled_linear",
    "beta_start": 0.00085,
    "beta_end": 0.012,
    "timestep_spacing": "leading",
    "steps_offset": 1,
}


def tiny_model(tokenizers_only: bool = False) -> Path:
    return tiny_folder(f"tiny-sdxl-{VERSION}", build_pipeline, tiny_tokenizers, tokenizers_only)


def tiny_tokenizers() -> dict[str, Any]:
    return {"tokenizer": clip_tokenizer(), "tokenizer_2": clip_tokenizer(pad_token="!")}


def build_pipeline(vae_steps: int = VAE_STEPS, **unet_settings: Any) -> Any:
    import diffusers
    from transformers import CLIPTextModel, CLIPTextModelWithProjection

    with seeded():
        tokenizers = tiny_tokenizers()
        return diffusers.StableDiffusionXLPipeline(
            vae=fitted_vae(diffusers.AutoencoderKL, vae_steps, latent_channels=4, scaling_factor=1.2),
            text_encoder=clip_encoder(CLIPTextModel, tokenizers["tokenizer"], SMALL_CLIP),
            text_encoder_2=clip_encoder(CLIPTextModelWithProjection, tokenizers["tokenizer_2"], LARGE_CLIP),
            unet=diffusers.UNet2DConditionModel(**UNET | unet_settings),
            scheduler=diffusers.EulerDiscreteScheduler(**SCHEDULER),
            **tokenizers,
        )
