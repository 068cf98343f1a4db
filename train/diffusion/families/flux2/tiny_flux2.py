"""`model: tiny-flux2`: a real Flux2KleinPipeline, built from configs and cached.

So that a mistake shows, its text encoder has layers past the last that is read, each channel of its latents has a mean
and a variance of its own, and its scheduler's shift depends on a picture's size.
"""

from pathlib import Path
from typing import Any

import torch

from train.diffusion.tiny.tiny_encoders import qwen3_encoder, qwen_tokenizer
from train.diffusion.tiny.tiny_folders import seeded, tiny_folder
from train.diffusion.tiny.tiny_vae import VAE_STEPS, fitted_vae

VERSION = 1  # stored runs depend on these weights: a change to them needs a new name for the model
TEXT_WIDTH = 32
TRANSFORMER = {
    "in_channels": 64,
    "num_layers": 1,
    "num_single_layers": 1,
    "attention_head_dim": 48,
    "num_attention_heads": 2,
    "joint_attention_dim": 3 * TEXT_WIDTH,
    "mlp_ratio": 1.0,
    "axes_dims_rope": (12, 12, 12, 12),
    "guidance_embeds": False,
}
# At 16 tokens, the usual shift would leave almost untrained the noisy times at which the prompt decides the colour.
SCHEDULER = {"use_dynamic_shifting": True, "base_shift": 1.7, "max_shift": 3.4}


def tiny_model(tokenizers_only: bool = False) -> Path:
    return tiny_folder(f"tiny-flux2-{VERSION}", build_pipeline, tiny_tokenizers, tokenizers_only)


def tiny_tokenizers() -> dict[str, Any]:
    return {"tokenizer": qwen_tokenizer()}


def build_pipeline(vae_steps: int = VAE_STEPS, **transformer_settings: Any) -> Any:
    import diffusers
    from transformers import Qwen3ForCausalLM

    with seeded():
        vae, tokenizer = fitted_vae(diffusers.AutoencoderKLFlux2, vae_steps), qwen_tokenizer()
        vae.bn.running_mean.copy_(torch.linspace(-0.8, -0.5, 64))
        vae.bn.running_var.copy_(torch.linspace(0.25, 0.15, 64))
        return diffusers.Flux2KleinPipeline(
            vae=vae,
            tokenizer=tokenizer,
            text_encoder=qwen3_encoder(Qwen3ForCausalLM, tokenizer, TEXT_WIDTH, layers=31),
            transformer=diffusers.Flux2Transformer2DModel(**TRANSFORMER | transformer_settings),
            scheduler=diffusers.FlowMatchEulerDiscreteScheduler(**SCHEDULER),
        )
