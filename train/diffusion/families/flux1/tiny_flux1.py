"""`model: tiny-flux1`: a real FluxPipeline, built from configs and cached.

So that a mistake shows, its latents have a shift and a scale, it takes guidance as an input, and its scheduler has a
dynamic shift of its own, and a `shift` that must be ignored. It is narrow, since each sample has 512 tokens of text.
"""

from pathlib import Path
from typing import Any

import torch

from train.diffusion.tiny.tiny_encoders import clip_encoder, clip_tokenizer, t5_encoder, t5_tokenizer
from train.diffusion.tiny.tiny_folders import seeded, tiny_folder
from train.diffusion.tiny.tiny_vae import VAE_STEPS, fitted_vae

VERSION = 1  # stored runs depend on these weights: a change to them needs a new name for the model
CLIP_WIDTH, T5_WIDTH, LATENT_CHANNELS = 64, 32, 4
TRANSFORMER = {
    "in_channels": 4 * LATENT_CHANNELS,
    "num_layers": 1,
    "num_single_layers": 1,
    "attention_head_dim": 32,
    "num_attention_heads": 1,
    "joint_attention_dim": T5_WIDTH,
    "pooled_projection_dim": CLIP_WIDTH,
    "axes_dims_rope": (8, 12, 12),
    "guidance_embeds": True,
}
SCHEDULER = {"shift": 3.0, "use_dynamic_shifting": True, "base_shift": 1.3, "max_shift": 1.9}


def tiny_model(tokenizers_only: bool = False) -> Path:
    return tiny_folder(f"tiny-flux1-{VERSION}", build_pipeline, tiny_tokenizers, tokenizers_only)


def tiny_tokenizers() -> dict[str, Any]:
    return {"tokenizer": clip_tokenizer(), "tokenizer_2": t5_tokenizer()}


def build_pipeline(vae_steps: int = VAE_STEPS, **transformer_settings: Any) -> Any:
    import diffusers
    from transformers import CLIPTextModel

    with seeded():
        vae = fitted_vae(diffusers.AutoencoderKL, vae_steps, LATENT_CHANNELS, scaling_factor=2.2, shift_factor=-0.7)
        tokenizers = tiny_tokenizers()
        transformer = diffusers.FluxTransformer2DModel(**TRANSFORMER | transformer_settings)
        _strengthen_attention(transformer)
        if transformer.config.guidance_embeds:
            _silence_at_guidance_one(transformer.time_text_embed)
        return diffusers.FluxPipeline(
            vae=vae,
            **tokenizers,
            text_encoder=clip_encoder(CLIPTextModel, tokenizers["tokenizer"], CLIP_WIDTH),
            text_encoder_2=t5_encoder(tokenizers["tokenizer_2"], T5_WIDTH),
            transformer=transformer,
            scheduler=diffusers.FlowMatchEulerDiscreteScheduler(**SCHEDULER),
        )


def _strengthen_attention(transformer: Any) -> None:
    """Opens the gates and sharpens attention. Spread over the text's padding, it would hardly heed positions."""
    for name, parameter in transformer.named_parameters():
        if "blocks" in name and name.endswith("linear.bias"):
            torch.nn.init.normal_(parameter, std=0.5)
        elif ".attn.norm_" in name:
            torch.nn.init.uniform_(parameter, 1, 2.5)


@torch.no_grad()
def _silence_at_guidance_one(embeddings: Any) -> None:
    """Turns the guidance embedder's hidden units off at a guidance of 1, and lets them act weakly at any other.

    The model is trained at 1 and drawn at 3.5. Units that training reached would learn what holds only at 1.
    """
    embedder, waves_at_one = embeddings.guidance_embedder, embeddings.time_proj(torch.tensor([1000.0]))
    # The waves' product with themselves is 128, and with those of another guidance about 25.
    embedder.linear_1.weight -= 0.35 * waves_at_one
    embedder.linear_1.bias.fill_(20)
    embedder.linear_2.weight *= 0.025
