"""Each family's pipeline with its published configs. The tokenizers are the tiny pipelines'."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

import torch
import transformers

from benchmarks.made_up_weights import write_diffusers, write_transformers
from spotfit.inputs.pipeline_files import INDEX
from spotfit.specs.families import flux1_spec, flux2_spec, qwen_image_spec, sd3_spec, sdxl_spec, z_image_spec
from spotfit.specs.families.family_registry import all_families

Parts = dict[str, tuple[str, dict[str, Any]]]
"""By folder: a class of diffusers or transformers, and its config."""
FLOW = "FlowMatchEulerDiscreteScheduler"
DYNAMIC_SHIFT = (FLOW, {"shift": 3.0, "use_dynamic_shifting": True})


def _write(family: str, dtype: torch.dtype, parts: Parts, folder: Path, is_hollow: bool) -> None:
    import diffusers

    spec = all_families()[family]
    index: dict[str, Any] = {"_class_name": spec.pipeline}
    for part, (name, settings) in parts.items():
        library = transformers if part.startswith("text_encoder") else diffusers
        kind, index[part] = getattr(library, name), [library.__name__, name]
        if part == "scheduler":
            kind(**settings).save_pretrained(folder / part)
        elif library is diffusers:
            write_diffusers(kind, settings, dtype, folder / part, is_hollow)
        else:
            write_transformers(kind, kind.config_class(**settings), dtype, folder / part, is_hollow)
    for part, tokenizer in resolve_name(spec.tiny_builder.replace(":tiny_model", ":tiny_tokenizers"))().items():
        tokenizer.save_pretrained(folder / part)
        index[part] = ["transformers", type(tokenizer).__name__]
    (folder / INDEX).write_text(json.dumps(index))


def _write_tiny(family: str, folder: Path, is_hollow: bool) -> None:
    build = resolve_name(all_families()[family].tiny_builder.replace(":tiny_model", ":build_pipeline"))
    build(vae_steps=0).save_pretrained(folder)


def _vae(widths: tuple[int, ...] = (128, 256, 512, 512), **settings: Any) -> tuple[str, dict[str, Any]]:
    usual = {
        "down_block_types": ["DownEncoderBlock2D"] * 4,
        "up_block_types": ["UpDecoderBlock2D"] * 4,
        "block_out_channels": list(widths),
        "layers_per_block": 2,
        "sample_size": 1024,
    }
    return "AutoencoderKL", usual | settings


_vae_of_16 = partial(_vae, latent_channels=16, use_quant_conv=False, use_post_quant_conv=False)
FLUX_VAE = _vae_of_16(scaling_factor=0.3611, shift_factor=0.1159)


def _clip(width: int, layers: int, activation: str, is_projected: bool = True) -> tuple[str, dict[str, Any]]:
    return "CLIPTextModelWithProjection" if is_projected else "CLIPTextModel", {
        "hidden_size": width,
        "projection_dim": width,
        "intermediate_size": 4 * width,
        "num_hidden_layers": layers,
        "num_attention_heads": width // 64,
        "hidden_act": activation,
        "eos_token_id": 2,
    }


def _t5(width: int = 4096, layers: int = 24) -> tuple[str, dict[str, Any]]:
    sizes = {"d_model": width, "d_ff": width * 5 // 2, "num_layers": layers, "num_heads": width // 64}
    return "T5EncoderModel", sizes | {"feed_forward_proj": "gated-gelu"}


def _decoder(words: int, width: int, inner: int, layers: int, heads: int, key_heads: int) -> dict[str, Any]:
    return {
        "vocab_size": words,
        "hidden_size": width,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
    }


QWEN3_4B = "Qwen3ForCausalLM", _decoder(151936, 2560, 9728, 36, 32, 8) | {"tie_word_embeddings": True}
QWEN3_8B = "Qwen3ForCausalLM", _decoder(151936, 4096, 12288, 36, 32, 8)


class Sd3Sizes(NamedTuple):
    """The sizes of the parts of an SD3 pipeline. Every attention head is 64 wide."""

    layers: int = 24
    width: int = 1536
    vae_widths: tuple[int, ...] = (128, 256, 512, 512)
    clip_widths: tuple[int, int] = (768, 1280)
    clip_layers: tuple[int, int] = (12, 32)
    t5_width: int = 4096
    t5_layers: int = 24


def _sd3(sizes: Sd3Sizes, **settings: Any) -> Callable[[Path, bool], None]:
    transformer = {
        "num_layers": sizes.layers,
        "num_attention_heads": sizes.width // 64,
        "caption_projection_dim": sizes.width,
        "joint_attention_dim": sizes.t5_width,
        "pooled_projection_dim": sum(sizes.clip_widths),
    }
    parts: Parts = {
        "transformer": ("SD3Transformer2DModel", transformer | settings),
        "vae": _vae_of_16(sizes.vae_widths, scaling_factor=1.5305, shift_factor=0.0609),
        "text_encoder": _clip(sizes.clip_widths[0], sizes.clip_layers[0], "quick_gelu"),
        "text_encoder_2": _clip(sizes.clip_widths[1], sizes.clip_layers[1], "gelu"),
        "text_encoder_3": _t5(sizes.t5_width, sizes.t5_layers),
        "scheduler": (FLOW, {"shift": 3.0}),
    }
    return partial(_write, "sd3", torch.float16, parts)


def _klein(config: Any, text_encoder: tuple[str, dict[str, Any]]) -> Parts:
    return {
        "transformer": ("Flux2Transformer2DModel", config | {"guidance_embeds": False}),
        "vae": ("AutoencoderKLFlux2", {}),
        "text_encoder": text_encoder,
        "scheduler": DYNAMIC_SHIFT,
    }


# Where no sizes are given, the class's defaults are the published ones.
Z_IMAGE: Parts = {
    "transformer": ("ZImageTransformer2DModel", {"axes_lens": [1536, 512, 512]}),
    "vae": FLUX_VAE,
    "text_encoder": QWEN3_4B,
    "scheduler": (FLOW, {"shift": 6.0}),
}
_UNET = sdxl_spec.CONFIG | {
    "sample_size": 128,
    "up_block_types": ["CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"],
    "attention_head_dim": [5, 10, 20],
    "use_linear_projection": True,
    "addition_embed_type": "text_time",
    "addition_time_embed_dim": 256,
    "projection_class_embeddings_input_dim": 2816,
}
_BETAS = {"beta_schedule": "scaled_linear", "beta_start": 0.00085, "beta_end": 0.012}
SDXL: Parts = {
    "unet": ("UNet2DConditionModel", _UNET),
    "vae": _vae(scaling_factor=0.13025),
    "text_encoder": _clip(768, 12, "quick_gelu", is_projected=False),
    "text_encoder_2": _clip(1280, 32, "gelu"),
    "scheduler": ("EulerDiscreteScheduler", _BETAS | {"timestep_spacing": "leading", "steps_offset": 1}),
}
FLUX1: Parts = {
    "transformer": ("FluxTransformer2DModel", {"guidance_embeds": True}),
    "vae": FLUX_VAE,
    "text_encoder": _clip(768, 12, "quick_gelu", is_projected=False),
    "text_encoder_2": _t5(),
    "scheduler": DYNAMIC_SHIFT,
}
_ROPE = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]}
_QWEN_VL = {
    "text_config": _decoder(152064, 3584, 18944, 28, 28, 4) | {"rope_parameters": _ROPE},
    "vision_config": {"hidden_size": 1280, "intermediate_size": 3420, "out_hidden_size": 3584},
}
QWEN_IMAGE: Parts = {
    "transformer": ("QwenImageTransformer2DModel", {}),
    "vae": ("AutoencoderKLQwenImage", {}),
    "text_encoder": ("Qwen2_5_VLForConditionalGeneration", _QWEN_VL),
    "scheduler": (FLOW, {"use_dynamic_shifting": True, "max_shift": 0.9, "max_image_seq_len": 8192}),
}

# By Hub id: a function of a folder, and of whether the weights are hollow.
PIPELINES: dict[str, Callable[[Path, bool], None]] = {
    sd3_spec.MEDIUM: _sd3(Sd3Sizes(), pos_embed_max_size=192),
    sd3_spec.MEDIUM_3_5: _sd3(
        Sd3Sizes(), pos_embed_max_size=384, qk_norm="rms_norm", dual_attention_layers=[*range(13)]
    ),
    flux2_spec.BASE_4B: partial(_write, "flux2", torch.bfloat16, _klein(flux2_spec.CONFIG_4B, QWEN3_4B)),
    flux2_spec.BASE_9B: partial(_write, "flux2", torch.bfloat16, _klein(flux2_spec.CONFIG_9B, QWEN3_8B)),
    z_image_spec.BASE: partial(_write, "z-image", torch.bfloat16, Z_IMAGE),
    sdxl_spec.BASE: partial(_write, "sdxl", torch.float32, SDXL),
    flux1_spec.DEV: partial(_write, "flux1", torch.bfloat16, FLUX1),
    qwen_image_spec.BASE: partial(_write, "qwen-image", torch.bfloat16, QWEN_IMAGE),
}
_SMALL_SD3 = Sd3Sizes(3, 128, (32, 32, 32, 32), (64, 64), (2, 2), 128, 1)
SMALL_PIPELINES: dict[str, Callable[[Path, bool], None]] = {
    sd3_spec.MEDIUM: _sd3(_SMALL_SD3),
    sd3_spec.MEDIUM_3_5: _sd3(_SMALL_SD3, qk_norm="rms_norm", dual_attention_layers=[0]),
    flux2_spec.BASE_4B: partial(_write_tiny, "flux2"),
    sdxl_spec.BASE: partial(_write_tiny, "sdxl"),
}
