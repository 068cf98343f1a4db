"""The frozen VAE and text encoders. Each comes to the device when it is needed, and can be parked again."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from diffusers import AutoencoderKL
from transformers import AutoTokenizer, CLIPTextModelWithProjection, T5EncoderModel

from spotfit.inputs.pipeline_files import INDEX
from train.gpu.device import Device
from train.tasks.caches import Tensors


class _Frozen:
    def __init__(self, modules: Sequence[Any], device: Device) -> None:
        self.modules = torch.nn.ModuleList(modules).requires_grad_(False).eval()
        self.device, self.is_parked = device, True

    def bring(self) -> None:
        if self.is_parked:
            self.is_parked = False  # first, so that a move that runs out of memory half-way is undone by `park`
            try:
                self.modules.to(self.device.place)
            except BaseException:
                self.park()
                raise

    def park(self) -> None:
        if not self.is_parked:
            self.modules.to("cpu")
            self.is_parked = True
            self.device.release_memory()


class Vae(_Frozen):
    def __init__(self, folder: Path, device: Device) -> None:
        self.model = AutoencoderKL.from_pretrained(folder / "vae", torch_dtype=torch.float32, use_safetensors=True)
        super().__init__([self.model], device)
        config = self.model.config
        self.shift, self.scale = config.shift_factor or 0.0, config.scaling_factor
        self.channels, self.factor = config.latent_channels, 2 ** (len(config.block_out_channels) - 1)

    @torch.no_grad()
    def posteriors(self, pictures: Sequence[Any]) -> list[Tensors]:
        """Pictures of one shape, as uint8. They cross to the device at a quarter of the size of floats."""
        self.bring()
        pixels = torch.stack([torch.as_tensor(each).to(self.device.place, non_blocking=True) for each in pictures])
        posterior = self.model.encode(pixels.permute(0, 3, 1, 2).float().div_(127.5).sub_(1)).latent_dist
        # Rounded whether or not it is cached, so that the cache changes nothing. fp16 is finer than bf16.
        dtype = torch.float32 if self.device.dtype == torch.float32 else torch.float16
        means, deviations = posterior.mean.to(dtype).contiguous(), posterior.std.to(dtype).contiguous()
        return [{"mean": mean, "std": std} for mean, std in zip(means, deviations, strict=True)]

    def latents(self, mean: torch.Tensor, std: torch.Tensor, noise: torch.Tensor) -> torch.Tensor:
        return (mean.float() + std.float() * noise - self.shift) * self.scale

    @torch.no_grad()
    def picture(self, latents: torch.Tensor) -> Any:
        self.bring()
        pixels = self.model.decode(latents / self.scale + self.shift).sample[0]
        return pixels.nan_to_num().add(1).mul(127.5).round().clamp(0, 255).byte().permute(1, 2, 0).cpu().numpy()


class TextEncoders(_Frozen):
    def __init__(self, folder: Path, device: Device, width: int, t5_length: int) -> None:
        self.width, self.t5_length = width, t5_length
        self.has_t5 = bool(json.loads((folder / INDEX).read_text())["text_encoder_3"][0])
        kinds = {"": CLIPTextModelWithProjection, "_2": CLIPTextModelWithProjection, "_3": T5EncoderModel}
        suffixes = list(kinds)[: 2 + self.has_t5]
        self.tokenizers = [AutoTokenizer.from_pretrained(folder / f"tokenizer{suffix}") for suffix in suffixes]
        super().__init__(
            [
                kinds[suffix].from_pretrained(
                    folder / f"text_encoder{suffix}", dtype=device.dtype, use_safetensors=True
                )
                for suffix in suffixes
            ],
            device,
        )
        self.clip_length: int = self.tokenizers[0].model_max_length

    def _tokens(self, number: int, captions: Sequence[str], length: int) -> torch.Tensor:
        tokens = self.tokenizers[number](list(captions), padding="max_length", max_length=length, truncation=True)
        return torch.tensor(tokens.input_ids, device=self.device.place)

    @torch.no_grad()
    def encode(self, captions: Sequence[str]) -> list[Tensors]:
        self.bring()
        clips = [
            self.modules[n](self._tokens(n, captions, self.clip_length), output_hidden_states=True) for n in (0, 1)
        ]
        parts = {
            "clip": torch.cat([output.hidden_states[-2] for output in clips], dim=-1),
            "pooled": torch.cat([output.text_embeds for output in clips], dim=-1),
        }
        if self.has_t5:
            parts["t5"] = self.modules[2](self._tokens(2, captions, self.t5_length))[0].to(self.device.dtype)
        return [{name: part[at] for name, part in parts.items()} for at in range(len(captions))]

    def conditioning(self, prompts: Sequence[Tensors]) -> tuple[torch.Tensor, torch.Tensor]:
        """The sequence and the pooled vector. The zeros are added here, so that no cache holds them."""
        stacked = {name: torch.stack([each[name].to(self.device.place) for each in prompts]) for name in prompts[0]}
        clip = F.pad(stacked["clip"], (0, self.width - stacked["clip"].shape[-1]))
        t5 = stacked["t5"] if self.has_t5 else clip.new_zeros(len(prompts), self.t5_length, self.width)
        return torch.cat([clip, t5], dim=1), stacked["pooled"]
