"""What the trainer needs from a family of diffusion models. The family's spec names its subclass."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from spotfit.recipe.schema import Recipe
from train.diffusion.frozen_encoders import PromptEncoder, Vae
from train.diffusion.objective import Objective
from train.diffusion.streamed_models import stored_dtype
from train.gpu.device import Device
from train.models.caches import Tensors


class Family(ABC):
    """A pipeline's parts, loaded from its folder, and how its denoiser is called and exported."""

    denoiser: Any
    """The diffusers model that is trained."""
    vae: Vae
    text: PromptEncoder
    objective: Objective
    lora_targets: tuple[str, ...]
    """The endings of the layers' names that `train.lora.targets: auto` means."""

    def __init__(self, pipeline: Path, recipe: Recipe, device: Device) -> None:
        """A subclass loads the four parts here, onto the CPU, and the denoiser as `self.denoiser_dtype`."""
        self.pipeline, self.recipe, self.device = pipeline, recipe, device
        self.denoiser_dtype = torch.float32 if recipe.train.method == "full" else device.dtype
        if recipe.train.lora.quantize:  # a cast would bring the whole model into RAM
            self.denoiser_dtype = stored_dtype(pipeline / ("unet" if (pipeline / "unet").exists() else "transformer"))

    @abstractmethod
    def blocks(self) -> Sequence[torch.nn.Module]:
        """The denoiser's repeated layers, which are sharded and compiled one by one."""

    @abstractmethod
    def predict(self, latents: torch.Tensor, timesteps: torch.Tensor, prompts: Sequence[Tensors]) -> torch.Tensor:
        """The denoiser's output, in fp32 and in the latents' shape. `prompts` come from `text.encode`."""

    def patch_size(self) -> int:
        """The side of the smallest latents that the denoiser takes."""
        return 1

    def longest_side(self) -> int | None:
        """In pixels. None if the denoiser has no limit."""
        return None

    @abstractmethod
    def export(self, weights: Tensors, folder: Path) -> None:
        """Writes a fully trained denoiser, for diffusers and for ComfyUI."""
