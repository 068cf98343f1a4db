"""The frozen parts of a pipeline: its text encoders and its VAE."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from diffusers import AutoencoderKL

from train.gpu.device import Device
from train.models.caches import Tensors


class PromptEncoder(ABC):
    """All of a family's text encoders. They never stay on the device: see `load_streamed`."""

    settings: tuple[object, ...]
    """All that decides an encoded caption, beside the model and the device."""
    elements: int
    """How many numbers an encoded caption has."""

    @abstractmethod
    def encode(self, captions: Sequence[str]) -> list[Tensors]:
        """Each caption's tensors, in RAM and in the form that is cached."""


class Vae:
    """diffusers' `AutoencoderKL`, in fp32. It comes to the device when it is needed, and can be parked in RAM again."""

    def __init__(self, folder: Path, device: Device) -> None:
        self.model = AutoencoderKL.from_pretrained(folder / "vae", torch_dtype=torch.float32, use_safetensors=True)
        self.model.requires_grad_(False).eval()
        self.device, self.is_parked = device, True
        config = self.model.config
        self.shift, self.scale = config.shift_factor or 0.0, config.scaling_factor
        self.channels, self.factor = config.latent_channels, 2 ** (len(config.block_out_channels) - 1)

    def bring(self) -> None:
        if self.is_parked:
            self.is_parked = False  # first, so that a move that runs out of memory half-way is undone by `park`
            try:
                self.model.to(self.device.place)
            except BaseException:
                self.park()
                raise

    def park(self) -> None:
        if not self.is_parked:
            self.model.to("cpu")
            self.is_parked = True
            self.device.release_memory()

    @torch.no_grad()
    def posteriors(self, pictures: Sequence[Any]) -> list[Tensors]:
        """Encodes uint8 pictures of one shape. They cross to the device at a quarter of floats' size."""
        self.bring()
        pixels = torch.stack([self.device.send(torch.as_tensor(each)) for each in pictures])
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
