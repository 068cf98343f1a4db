"""`model: tiny`: a real StableDiffusion3Pipeline, built from configs and cached.

It has what hides bugs when a test model lacks it: patches of 2, a VAE that downsamples by 8, a latent shift,
a scheduler shift of 3, and a T5 that is wider than both CLIPs together.
"""

from pathlib import Path
from typing import Any

from train.diffusion.tiny.tiny_encoders import clip_encoder, clip_tokenizer, t5_encoder, t5_tokenizer
from train.diffusion.tiny.tiny_folders import seeded, tiny_folder
from train.diffusion.tiny.tiny_vae import VAE_STEPS, fitted_vae

VERSION = 1  # stored runs depend on these weights: a change to them needs a new name for the model
CLIP_WIDTHS = (24, 32)
T5_WIDTH = 64


def tiny_model(tokenizers_only: bool = False) -> Path:
    return tiny_folder(f"tiny-sd3-{VERSION}", build_pipeline, tiny_tokenizers, tokenizers_only)


def tiny_tokenizers() -> dict[str, Any]:
    return {"tokenizer": clip_tokenizer(), "tokenizer_2": clip_tokenizer(), "tokenizer_3": t5_tokenizer()}


def build_pipeline(vae_steps: int = VAE_STEPS, **transformer_settings: Any) -> Any:
    from diffusers import (
        AutoencoderKL,
        FlowMatchEulerDiscreteScheduler,
        SD3Transformer2DModel,
        StableDiffusion3Pipeline,
    )
    from diffusers.models.embeddings import get_2d_sincos_pos_embed
    from transformers import CLIPTextModelWithProjection

    with seeded():
        tokenizers = tiny_tokenizers()
        settings = {
            "sample_size": 8,
            "num_layers": 2,
            "attention_head_dim": 32,
            "num_attention_heads": 4,
            "caption_projection_dim": 128,
            "joint_attention_dim": T5_WIDTH,
            "pooled_projection_dim": sum(CLIP_WIDTHS),
            "pos_embed_max_size": 128,
        }
        transformer = SD3Transformer2DModel(**settings | transformer_settings)
        # diffusers spaces positions by sample_size, which here would make neighbours all but equal.
        positions = get_2d_sincos_pos_embed(transformer.inner_dim, 128, base_size=128, output_type="pt")
        transformer.pos_embed.pos_embed.copy_(positions)
        return StableDiffusion3Pipeline(
            transformer=transformer,
            scheduler=FlowMatchEulerDiscreteScheduler(shift=3.0),
            **tokenizers,
            text_encoder=clip_encoder(CLIPTextModelWithProjection, tokenizers["tokenizer"], CLIP_WIDTHS[0]),
            text_encoder_2=clip_encoder(CLIPTextModelWithProjection, tokenizers["tokenizer_2"], CLIP_WIDTHS[1]),
            text_encoder_3=t5_encoder(tokenizers["tokenizer_3"], T5_WIDTH),
            vae=fitted_vae(AutoencoderKL, vae_steps, scaling_factor=2.2, shift_factor=-0.7),
        )
