"""Qwen-Image's VAE, which is built for videos, on pictures."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from diffusers import AutoencoderKLQwenImage
from diffusers.models.autoencoders.vae import DiagonalGaussianDistribution

from train.diffusion.frozen_encoders import Vae


class QwenImageVae(Vae):
    """Each channel of its latents has a mean and a deviation of its own."""

    model_class = AutoencoderKLQwenImage

    def read_config(self, config: Any) -> None:
        self.channels, self.factor = config.z_dim, 2 ** len(config.temperal_downsample)
        self.shift = self.device.send(torch.tensor(config.latents_mean)[:, None, None])
        self.scale = self.device.send(1 / torch.tensor(config.latents_std)[:, None, None])
        use_one_frame(self.model)

    def encode(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        posterior = DiagonalGaussianDistribution(encoded_frame(self.model, pixels))
        return posterior.mean, posterior.std

    def decode(self, latents: torch.Tensor) -> torch.Tensor:
        code = latents / self.scale + self.shift
        if self.model.use_tiling:
            return self.model.decode(code[:, :, None]).sample[:, :, 0]
        return decoded_frame(self.model, code)

    def use_tiles(self, side: int) -> None:
        stride = side * 3 // 4
        self.model.enable_tiling(side, side, stride, stride)


def use_one_frame(model: Any) -> None:
    """Makes the convolutions flat. Two of the three frames that each sees are the zeros before a video's start."""
    for module in model.modules():
        if isinstance(module, torch.nn.Conv3d):
            module.forward = partial(_on_one_frame, module)  # type: ignore[method-assign]


def _on_one_frame(layer: Any, frames: torch.Tensor, earlier_frames: None = None) -> torch.Tensor:
    kernel = layer.weight[:, :, -1]
    return F.conv2d(frames.squeeze(2), kernel, layer.bias, padding=kernel.shape[-1] // 2)[:, :, None]


def encoded_frame(model: Any, pixels: torch.Tensor) -> torch.Tensor:
    """The posterior's means and log-variances. The model's `encode` keeps each layer's input, for the next frame."""
    return model.quant_conv(model.encoder(pixels[:, :, None])).squeeze(2)


def decoded_frame(model: Any, code: torch.Tensor) -> torch.Tensor:
    return model.decoder(model.post_quant_conv(code[:, :, None])).squeeze(2)
