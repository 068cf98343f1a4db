"""Flow matching: the model predicts the velocity along the straight line from a picture's latents to noise."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from diffusers import FlowMatchEulerDiscreteScheduler

from train.diffusion.objective import Noised, Objective, Predict


class FlowMatching(Objective):
    """Logit-normal times, shifted once towards noise, as the pipeline's scheduler shifts its own."""

    def __init__(self, pipeline: Path, patch_size: int = 2) -> None:
        """`patch_size` is the side of the square of latents that makes one token."""
        self.config = FlowMatchEulerDiscreteScheduler.from_pretrained(pipeline / "scheduler").config
        self.patch_size = patch_size

    def draw_time(self, generator: torch.Generator) -> torch.Tensor:
        return torch.randn((), generator=generator).sigmoid()  # logit-normal

    def noised(self, latents: torch.Tensor, noise: torch.Tensor, times: torch.Tensor) -> Noised:
        shift = self.shift(self.tokens_in(latents))
        sigma = shift * times / (1 + (shift - 1) * times)
        noisy = torch.lerp(latents, noise, sigma[:, None, None, None])
        return Noised(noisy, sigma * self.config.num_train_timesteps, noise - latents)

    def tokens_in(self, latents: torch.Tensor) -> int:
        return latents.shape[-2] * latents.shape[-1] // self.patch_size**2

    def shift(self, tokens: int) -> float:
        """A scheduler with dynamic shifting ignores its `shift`, and shifts a larger picture's times further."""
        if not self.config.use_dynamic_shifting:
            return self.config.shift
        mu = self.mu(tokens)
        return math.exp(mu) if self.config.time_shift_type == "exponential" else mu

    def mu(self, tokens: int) -> float:
        """The parameter of a dynamic shift, which is linear in a picture's tokens."""
        config = self.config
        along = (tokens - config.base_image_seq_len) / (config.max_image_seq_len - config.base_image_seq_len)
        return config.base_shift + along * (config.max_shift - config.base_shift)

    def schedule(self, steps: int, tokens: int) -> dict[str, Any]:
        """What the pipeline gives its scheduler's `set_timesteps`."""
        return {"sigmas": np.linspace(1, 1 / steps, steps), "mu": self.mu(tokens)}

    def denoised(self, noise: torch.Tensor, steps: int, predict: Predict, generator: torch.Generator) -> torch.Tensor:
        # diffusers would stretch a lone step to end at `shift_terminal`, and divide 0 by 0.
        terminal = self.config.shift_terminal if steps > 1 else None
        scheduler, latents = FlowMatchEulerDiscreteScheduler.from_config(self.config, shift_terminal=terminal), noise
        scheduler.set_timesteps(device=noise.device, **self.schedule(steps, self.tokens_in(noise)))
        scheduler.set_begin_index(0)  # or it would search the device's timesteps for it
        for timestep in scheduler.timesteps:
            velocity = predict(latents, timestep[None])
            latents = scheduler.step(velocity, timestep, latents, generator=generator, return_dict=False)[0]
        return latents
