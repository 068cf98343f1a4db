"""`model: tiny-z-image`: a real ZImagePipeline, built from configs and cached.

So that a mistake shows, its text encoder has three layers, its latents have a shift and a scale, and its times a shift.
"""

from pathlib import Path
from typing import Any

from train.diffusion.tiny.tiny_encoders import qwen3_encoder, qwen_tokenizer
from train.diffusion.tiny.tiny_folders import seeded, tiny_folder
from train.diffusion.tiny.tiny_vae import VAE_STEPS, fitted_vae

VERSION = 1  # stored runs depend on these weights: a change to them needs a new name for the model
TEXT_WIDTH = 32
TRANSFORMER = {
    "dim": 96,
    "n_layers": 1,
    "n_refiner_layers": 1,
    "n_heads": 3,
    "n_kv_heads": 3,
    "cap_feat_dim": TEXT_WIDTH,
    "axes_dims": [8, 12, 12],
}


def tiny_model(tokenizers_only: bool = False) -> Path:
    return tiny_folder(f"tiny-z-image-{VERSION}", build_pipeline, tiny_tokenizers, tokenizers_only)


def tiny_tokenizers() -> dict[str, Any]:
    return {"tokenizer": qwen_tokenizer()}


def build_pipeline(vae_steps: int = VAE_STEPS, **transformer_settings: Any) -> Any:
    import diffusers
    from transformers import Qwen3Model

    with seeded():
        tokenizer = qwen_tokenizer()
        return diffusers.ZImagePipeline(
            vae=fitted_vae(diffusers.AutoencoderKL, vae_steps, scaling_factor=2.2, shift_factor=-0.7),
            tokenizer=tokenizer,
            text_encoder=qwen3_encoder(Qwen3Model, tokenizer, TEXT_WIDTH, layers=3),
            transformer=diffusers.ZImageTransformer2DModel(**TRANSFORMER | transformer_settings),
            scheduler=diffusers.FlowMatchEulerDiscreteScheduler(shift=3.0),
        )
