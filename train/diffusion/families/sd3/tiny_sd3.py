"""`model: tiny`: a real StableDiffusion3Pipeline, built from configs and cached.

It has what hides bugs when a test model lacks it: patches of 2, a VAE that downsamples by 8, a latent shift,
a scheduler shift of 3, and a T5 that is wider than both CLIPs together.
"""

import string
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

from spotfit.console import log
from spotfit.paths import cache_folder
from spotfit.storage.seals import sealed_folder

VERSION = 1  # stored runs depend on these weights: a change to them needs a new name for the model
WORDS = ("a", "an", "the", "of", "and", "photo", "red", "green", "blue", "yellow", "black", "white", "circle", "square")
CLIP_WIDTHS = (24, 32)
T5_WIDTH = 64
VAE_STEPS = 400


def tiny_model(tokenizers_only: bool = False) -> Path:
    if tokenizers_only:
        return sealed_folder(cache_folder() / f"tiny-sd3-{VERSION}-tokenizers", _save_tokenizers)
    return sealed_folder(cache_folder() / f"tiny-sd3-{VERSION}", _save_pipeline)


def _save_tokenizers(folder: Path) -> None:
    for name, tokenizer in tiny_tokenizers().items():
        tokenizer.save_pretrained(folder / name)
    (folder / "model_index.json").write_text("{}")


def _save_pipeline(folder: Path) -> None:
    log.info("Building the tiny model. This happens once.")
    build_pipeline().save_pretrained(folder)


def build_pipeline(vae_steps: int = VAE_STEPS, **transformer_settings: Any) -> Any:
    from diffusers import FlowMatchEulerDiscreteScheduler, SD3Transformer2DModel, StableDiffusion3Pipeline
    from diffusers.models.embeddings import get_2d_sincos_pos_embed

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # the same weights on any number of cores
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(0)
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
        pipeline = StableDiffusion3Pipeline(
            transformer=transformer,
            scheduler=FlowMatchEulerDiscreteScheduler(shift=3.0),
            **tokenizers,
            **_text_encoders(tokenizers),
            vae=_fitted_vae(vae_steps),
        )
    torch.set_num_threads(threads)
    return pipeline


def tiny_tokenizers() -> dict[str, Any]:
    from tokenizers.pre_tokenizers import ByteLevel
    from transformers import CLIPTokenizer, T5Tokenizer

    letters = sorted(ByteLevel.alphabet())
    tokens, merges = [*letters, *(f"{letter}</w>" for letter in letters)], []
    for word in WORDS:  # merged from the end, so that no word's merges split another's
        tail = f"{word[-1]}</w>"
        for letter in reversed(word[:-1]):
            merges.append((letter, tail))
            tokens.append(tail := letter + tail)
    vocabulary = {token: at for at, token in enumerate(dict.fromkeys([*tokens, "<|startoftext|>", "<|endoftext|>"]))}
    pieces = ["<pad>", "</s>", "<unk>", "▁", *string.printable.strip(), *(f"▁{word}" for word in WORDS)]
    return {
        **{
            name: CLIPTokenizer(vocab=vocabulary, merges=list(dict.fromkeys(merges)), model_max_length=77)
            for name in ("tokenizer", "tokenizer_2")
        },
        "tokenizer_3": T5Tokenizer(vocab=[(piece, -1.0) for piece in pieces], extra_ids=0, model_max_length=512),
    }


def _text_encoders(tokenizers: dict[str, Any]) -> dict[str, Any]:
    from transformers import CLIPTextConfig, CLIPTextModelWithProjection, T5Config, T5EncoderModel

    encoders, words = {}, tokenizers["tokenizer"]
    for name, width in zip(("text_encoder", "text_encoder_2"), CLIP_WIDTHS, strict=True):
        config = CLIPTextConfig(
            vocab_size=len(words),
            hidden_size=width,
            projection_dim=width,
            intermediate_size=2 * width,
            num_hidden_layers=2,
            num_attention_heads=2,
            bos_token_id=words.bos_token_id,
            eos_token_id=words.eos_token_id,
            pad_token_id=words.pad_token_id,
        )
        encoders[name] = CLIPTextModelWithProjection(config).eval()
        # Untrained, the pooled output hardly depends on the words. Attention that averages them fixes that.
        for key, parameter in encoders[name].named_parameters():
            if key.endswith(("v_proj.weight", "out_proj.weight")):
                torch.nn.init.orthogonal_(parameter)
    t5 = T5Config(
        vocab_size=len(tokenizers["tokenizer_3"]), d_model=T5_WIDTH, d_kv=16, d_ff=64, num_layers=1, num_heads=2
    )
    return encoders | {"text_encoder_3": T5EncoderModel(t5).eval()}


def _fitted_vae(steps: int) -> Any:
    from diffusers import AutoencoderKL

    vae = AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        block_out_channels=(16, 16, 32, 32),
        latent_channels=16,
        norm_num_groups=1,
        use_quant_conv=False,
        use_post_quant_conv=False,
        scaling_factor=2.2,
        shift_factor=-0.7,
    )
    with torch.no_grad():
        for name, parameter in vae.named_parameters():
            if name.endswith(("conv2.weight", "to_out.0.weight")):
                parameter.zero_()  # each block starts as the identity
    optimizer = torch.optim.AdamW(vae.parameters(), betas=(0.9, 0.95), weight_decay=0, fused=True)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 4e-3 * min((step + 1) / 20, 1 - step / steps)
        pictures = _practice_pictures(4)
        # Both halves learn a fixed code, the mean colours of small cells. Left to find one, they settle on grey.
        cells = F.avg_pool2d(pictures, 4)
        code = F.pixel_unshuffle(torch.cat([cells, cells.mean(1, keepdim=True)], 1), 2)
        encoded = vae.encode(pictures).latent_dist.mean
        decoded = vae.decode(code + 0.1 * torch.randn_like(code)).sample  # noise makes it forgiving
        (F.mse_loss(encoded, code) + F.mse_loss(decoded, pictures)).backward()
        torch.nn.utils.clip_grad_norm_(vae.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    with torch.no_grad():  # the log-variance: a narrow posterior, as a trained VAE has
        vae.encoder.conv_out.weight[16:], vae.encoder.conv_out.bias[16:] = 0, -7
    return vae.eval()


def _practice_pictures(count: int, side: int = 32) -> torch.Tensor:
    """Coloured circles and squares, on black or on a wash of colour."""
    axis = torch.linspace(0, 1, side)
    wash = F.interpolate(torch.rand(count, 3, 2, 2), side, mode="bilinear") * (torch.rand(count, 1, 1, 1) < 0.3)
    x, y, radius, corners = torch.rand(4, count, 1, 1, 1)
    across, down = (axis - (0.2 + 0.6 * x)).abs(), (axis[:, None] - (0.2 + 0.6 * y)).abs()
    distance = torch.where(corners < 0.5, across.hypot(down), across.maximum(down))
    colour = torch.sigmoid(3 * torch.randn(count, 3, 1, 1))
    return torch.where(distance < 0.2 + 0.25 * radius, colour, wash) * 2 - 1
