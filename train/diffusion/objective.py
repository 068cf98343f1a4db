"""What a diffusion model is taught to predict, and at which noise levels."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import torch

Predict = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
"""The denoiser's output, for latents and their timesteps."""


class Noised(NamedTuple):
    """A micro-batch as the denoiser gets it, and the right answer."""

    latents: torch.Tensor
    timesteps: torch.Tensor
    target: torch.Tensor


class Objective(ABC):
    """Noise, time and target. The loss is the mean squared error between the denoiser's output and the target."""

    @abstractmethod
    def draw_time(self, generator: torch.Generator) -> torch.Tensor:
        """One sample's time, as a scalar on the CPU."""

    @abstractmethod
    def noised(self, latents: torch.Tensor, noise: torch.Tensor, times: torch.Tensor) -> Noised: ...

    @abstractmethod
    def denoised(self, noise: torch.Tensor, steps: int, predict: Predict, generator: torch.Generator) -> torch.Tensor:
        """The latents that the pipeline's scheduler makes of this noise, in that many steps."""
