"""The frozen parts of a pipeline: its text encoders and its VAE."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from diffusers import AutoencoderKL

from train.diffusion.whole_weights import load_whole
from train.gpu.device import Device
from train.models.caches import Tensors


class PromptEncoder(ABC):
    """All of a family's text encoders. They never stay on the device: see `load_streamed`."""

    settings: tuple[object, ...]
    """All that decides an encoded caption, beside the model and the device."""
    elements: int
    """How many numbers an encoded caption has, or a long one where their lengths vary."""

    @abstractmethod
    def encode(self, captions: Sequence[str]) -> list[Tensors]:
        """Each caption's tensors, in RAM and in the form that is cached."""


def stacked(prompts: Sequence[Tensors], device: Device) -> Tensors:
    """Encoded captions of one length as a batch, on the device."""
    return {name: torch.stack([device.send(each[name]) for each in prompts]) for name in prompts[0]}


class Vae:
    """diffusers' `AutoencoderKL`, in fp32. It comes to the device when it is needed, and can be parked in RAM again."""

    model_class: Any = AutoencoderKL
    channels: int
    """Of the latents that the denoiser gets."""
    factor: int
    """The pixels along one of those latents."""

    def __init__(self, folder: Path, device: Device) -> None:
        self.model = load_whole(self.model_class, folder / "vae", torch_dtype=torch.float32)
        self.model.requires_grad_(False).eval()
        self.device, self.is_parked = device, True
        self.read_config(self.model.config)

    def read_config(self, config: Any) -> None:
        """Sets `channels`, `factor`, and what `latents` and `decode` need."""
        self.shift, self.scale = config.shift_factor or 0.0, config.scaling_factor
        self.channels, self.factor = config.latent_channels, 2 ** (len(config.block_out_channels) - 1)

    def encode(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The posterior's mean and deviation, for pixels from -1 to 1. Each is batch × channels × height × width."""
        posterior = self.model.encode(pixels).latent_dist
        return posterior.mean, posterior.std

    def latents(self, mean: torch.Tensor, std: torch.Tensor, noise: torch.Tensor) -> torch.Tensor:
        """A draw from the posterior, normalised for the denoiser."""
        return (mean.float() + std.float() * noise - self.shift) * self.scale

    def decode(self, latents: torch.Tensor) -> torch.Tensor:
        """Pixels from -1 to 1, for the denoiser's latents."""
        return self.model.decode(latents / self.scale + self.shift).sample

    def use_tiles(self, side: int) -> None:
        """Makes the model work on tiles of that many pixels. Its own are as large as the pictures that it learnt."""
        self.model.enable_tiling()
        shrinks_by = 2 ** (len(self.model.config.block_out_channels) - 1)
        self.model.tile_sample_min_size, self.model.tile_latent_min_size = side, side // shrinks_by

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
        posterior = self.encode(pixels.permute(0, 3, 1, 2).float().div_(127.5).sub_(1))
        # Rounded whether or not it is cached, so that the cache changes nothing. fp16 is finer than bf16.
        dtype = torch.float32 if self.device.dtype == torch.float32 else torch.float16
        means, deviations = (each.to(dtype).contiguous() for each in posterior)
        return [{"mean": mean, "std": std} for mean, std in zip(means, deviations, strict=True)]

    @torch.no_grad()
    def picture(self, latents: torch.Tensor) -> Any:
        self.bring()
        pixels = self.decode(latents)[0]
        return pixels.nan_to_num().add(1).mul(127.5).round().clamp(0, 255).byte().permute(1, 2, 0).cpu().numpy()
