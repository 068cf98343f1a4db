"""`model: tiny-qwen-image`: a real QwenImagePipeline, built from configs and cached.

So that a mistake shows, its tokenizer makes as many tokens of the system's turn as the real one, each channel of its
latents has a mean and a deviation of its own, and its scheduler has a dynamic shift of its own, a `shift_terminal`, and
a `shift` that must be ignored.
"""

import re
from functools import partial
from pathlib import Path
from typing import Any

import torch

from train.diffusion.families.qwen_image.qwen_image_prompt import BEFORE_CAPTION
from train.diffusion.tiny.tiny_encoders import qwen_tokenizer
from train.diffusion.tiny.tiny_folders import seeded, tiny_folder
from train.diffusion.tiny.tiny_vae import VAE_STEPS, fit

VERSION = 1  # stored runs depend on these weights: a change to them needs a new name for the model
TEXT_WIDTH, LATENT_CHANNELS = 32, 16
TRANSFORMER = {
    "num_layers": 2,
    "attention_head_dim": 32,
    "num_attention_heads": 3,
    "joint_attention_dim": TEXT_WIDTH,
    "axes_dims_rope": (8, 12, 12),
}
SCHEDULER = {
    "shift": 3.0,
    "use_dynamic_shifting": True,
    "base_shift": 1.3,
    "max_shift": 2.1,
    "max_image_seq_len": 8192,
    "shift_terminal": 0.02,
}


def tiny_model(tokenizers_only: bool = False) -> Path:
    return tiny_folder(f"tiny-qwen-image-{VERSION}", build_pipeline, tiny_tokenizers, tokenizers_only)


def tiny_tokenizers() -> dict[str, Any]:
    tokenizer = qwen_tokenizer()
    tokenizer.add_tokens(["system", "Describe", *re.findall(r" \w+", BEFORE_CAPTION)])
    return {"tokenizer": tokenizer}


def build_pipeline(vae_steps: int = VAE_STEPS, **transformer_settings: Any) -> Any:
    import diffusers

    with seeded():
        tokenizer = tiny_tokenizers()["tokenizer"]
        transformer = diffusers.QwenImageTransformer2DModel(**TRANSFORMER | transformer_settings)
        for block in transformer.transformer_blocks:  # or the gates are all but shut, and the text hardly counts
            torch.nn.init.normal_(block.img_mod[1].bias, std=0.5)
        return diffusers.QwenImagePipeline(
            vae=_fitted_vae(vae_steps),
            tokenizer=tokenizer,
            text_encoder=_text_encoder(tokenizer),
            transformer=transformer,
            scheduler=diffusers.FlowMatchEulerDiscreteScheduler(**SCHEDULER),
        )


def _text_encoder(tokenizer: Any) -> Any:
    from transformers import Qwen2_5_VLConfig, Qwen2_5_VLForConditionalGeneration

    text = {
        "vocab_size": len(tokenizer),
        "hidden_size": TEXT_WIDTH,
        "intermediate_size": TEXT_WIDTH,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [2, 3, 3]},
        "bos_token_id": None,
        "eos_token_id": tokenizer.eos_token_id,
    }
    vision = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1, "out_hidden_size": TEXT_WIDTH}
    encoder = Qwen2_5_VLForConditionalGeneration(Qwen2_5_VLConfig(text_config=text, vision_config=vision))
    # Each layer then changes the states clearly, and yet each token's own word stands out.
    for name, parameter in encoder.model.language_model.named_parameters():
        if parameter.ndim == 2:
            torch.nn.init.normal_(parameter, std=1 if "embed_tokens" in name else TEXT_WIDTH**-0.5)
    return encoder.eval()


def _fitted_vae(steps: int) -> Any:
    from diffusers import AutoencoderKLQwenImage

    from train.diffusion.families.qwen_image.qwen_image_vae import decoded_frame, encoded_frame, use_one_frame

    vae = AutoencoderKLQwenImage(
        base_dim=16,
        dim_mult=[1, 1, 2, 2],
        num_res_blocks=1,
        latents_mean=torch.linspace(-0.8, -0.5, LATENT_CHANNELS).tolist(),
        latents_std=torch.linspace(0.5, 0.4, LATENT_CHANNELS).tolist(),
    )
    with torch.no_grad():
        for name, parameter in vae.named_parameters():
            if name.endswith(("conv2.weight", "proj.weight", "bias")):
                parameter.zero_()  # each block starts as the identity, and no bias drowns the picture
            elif name.endswith("quant_conv.weight"):
                torch.nn.init.dirac_(parameter)
    use_one_frame(vae)
    fit(
        vae,
        steps,
        LATENT_CHANNELS,
        lambda pixels: encoded_frame(vae, pixels)[:, :LATENT_CHANNELS],
        partial(decoded_frame, vae),
    )
    with torch.no_grad():  # the log-variance: a narrow posterior, as a trained VAE has
        vae.quant_conv.weight[LATENT_CHANNELS:], vae.quant_conv.bias[LATENT_CHANNELS:] = 0, -7
    return vae.eval()
