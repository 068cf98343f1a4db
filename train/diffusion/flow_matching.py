"""Flow matching: the model predicts the velocity along the straight line from a picture's latents to noise."""

from pathlib import Path
from typing import Any

import torch
from diffusers import FlowMatchEulerDiscreteScheduler

from train.diffusion.objective import Noised, Objective


class FlowMatching(Objective):
    """Logit-normal times, shifted once by the `shift` of the pipeline's scheduler."""

    def __init__(self, pipeline: Path) -> None:
        self.config = FlowMatchEulerDiscreteScheduler.from_pretrained(pipeline / "scheduler").config

    def draw_time(self, generator: torch.Generator) -> torch.Tensor:
        return torch.randn((), generator=generator).sigmoid()  # logit-normal

    def noised(self, latents: torch.Tensor, noise: torch.Tensor, times: torch.Tensor) -> Noised:
        shift = self.config.shift
        sigma = shift * times / (1 + (shift - 1) * times)
        noisy = torch.lerp(latents, noise, sigma[:, None, None, None])
        return Noised(noisy, sigma * self.config.num_train_timesteps, noise - latents)

    def sampler(self, steps: int, latents: torch.Tensor) -> Any:
        scheduler = FlowMatchEulerDiscreteScheduler.from_config(self.config)
        scheduler.set_timesteps(steps, device=latents.device)
        scheduler.set_begin_index(0)  # or it would search the device's timesteps for it
        return scheduler
