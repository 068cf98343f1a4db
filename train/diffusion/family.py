"""What the trainer needs from a family of diffusion models. The family's spec names its subclass."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from spotfit.recipe.schema import Recipe
from train.data.pictures.framing import Framing
from train.diffusion.exported_files import comfyui_file, halved, save_weights
from train.diffusion.frozen_encoders import PromptEncoder, Vae
from train.diffusion.objective import Objective
from train.diffusion.streamed_models import stored_dtype
from train.diffusion.whole_weights import load_whole
from train.gpu.device import Device
from train.models.caches import Tensors


class Family(ABC):
    """A pipeline's parts, loaded from its folder, and how its denoiser is called and exported."""

    denoiser_class: Any
    """diffusers' class for the model that is trained."""
    part = "transformer"
    """That model's folder in the pipeline."""
    vae: Vae
    text: PromptEncoder
    objective: Objective
    lora_targets: tuple[str, ...]
    """The endings of the layers' names that `train.lora.targets: auto` means."""

    def __init__(self, pipeline: Path, recipe: Recipe, device: Device) -> None:
        """Loads the denoiser onto the CPU. A subclass then sets `vae`, `text` and `objective`."""
        self.pipeline, self.recipe, self.device = pipeline, recipe, device
        dtype = torch.float32 if recipe.train.method == "full" else device.dtype
        if recipe.train.lora.quantize:  # a cast would bring the whole model into RAM
            dtype = stored_dtype(pipeline / self.part)
        self.denoiser = load_whole(self.denoiser_class, pipeline / self.part, torch_dtype=dtype)
        stored = self.denoiser.state_dict().keys()
        self.buffers = {name: buffer for name, buffer in self.denoiser.named_buffers() if name in stored}
        """Not trained, but part of an export."""

    @abstractmethod
    def blocks(self) -> Sequence[torch.nn.Module]:
        """The denoiser's repeated layers, in the order of a pass. They are sharded and compiled one by one."""

    @abstractmethod
    def predict(self, latents: torch.Tensor, timesteps: torch.Tensor, prompts: Sequence[Tensors]) -> torch.Tensor:
        """What the denoiser takes the objective's target to be, in fp32 and in the latents' shape."""

    def framed(self, prompt: Tensors, size: tuple[int, int], framing: Framing) -> Tensors:
        """An encoded caption as `predict` takes it, with what the denoiser is told of the picture's size and crop."""
        return prompt

    def guided(
        self, latents: torch.Tensor, timesteps: torch.Tensor, prompt: Tensors, negative_prompt: Tensors
    ) -> torch.Tensor:
        """The prediction for one preview, with `preview.guidance` applied as the pipeline applies it."""
        prompted, guidance = self.predict(latents, timesteps, [prompt]), self.recipe.preview.guidance
        if guidance <= 1:
            return prompted
        negative = self.predict(latents, timesteps, [negative_prompt])
        return negative + guidance * (prompted - negative)

    def patch_size(self) -> int:
        """The side of the smallest latents that the denoiser takes."""
        return 1

    def longest_side(self) -> int | None:
        """In pixels. None if the denoiser has no limit."""
        return None

    @abstractmethod
    def comfyui_model(self, weights: Tensors) -> Tensors:
        """A whole denoiser's weights, as the single file that ComfyUI reads holds them."""

    def comfyui_adapter(self, weights: Tensors) -> Tensors:
        """An adapter as ComfyUI reads it, from the tensors of diffusers' file."""
        return weights

    def export(self, weights: Tensors, folder: Path) -> None:
        """Writes a fully trained denoiser, for diffusers and for ComfyUI."""
        weights = weights | self.buffers
        in_fp16 = halved(weights)
        (part := folder / self.part).mkdir()
        shutil.copyfile(self.pipeline / self.part / "config.json", part / "config.json")
        stored = weights if self.device.dtype == torch.float32 else in_fp16
        save_weights(stored, part / "diffusion_pytorch_model.safetensors")
        save_weights(self.comfyui_model(in_fp16), folder / comfyui_file(self.recipe))
