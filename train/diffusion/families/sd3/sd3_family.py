"""Stable Diffusion 3 and 3.5 in the trainer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from diffusers import SD3Transformer2DModel
from safetensors.torch import load_file

from spotfit.recipe.schema import Recipe
from train.diffusion.exported_files import halved
from train.diffusion.families.sd3.blocks import use_lean_blocks
from train.diffusion.families.sd3.sd3_encoders import Sd3TextEncoders
from train.diffusion.family import Family
from train.diffusion.flow_matching import FlowMatching
from train.diffusion.frozen_encoders import Vae
from train.diffusion.vae_names import vae_to_single_file
from train.gpu.device import Device
from train.models.caches import Tensors


class Sd3Flow(FlowMatching):
    """Its pipeline leaves the choice of times to the scheduler."""

    def schedule(self, steps: int, tokens: int) -> dict[str, Any]:
        return {"num_inference_steps": steps, "mu": self.mu(tokens)}


class Sd3(Family):
    """A transformer with joint attention over picture and text, trained by flow matching."""

    denoiser_class = SD3Transformer2DModel
    text: Sd3TextEncoders
    lora_targets = ("to_q", "to_k", "to_v", "to_out.0", "add_q_proj", "add_k_proj", "add_v_proj", "to_add_out")

    def __init__(self, pipeline: Path, recipe: Recipe, device: Device) -> None:
        super().__init__(pipeline, recipe, device)
        use_lean_blocks(self.denoiser)
        self.vae, self.objective = Vae(pipeline, device), Sd3Flow(pipeline)
        self.text = Sd3TextEncoders(pipeline, device, self.denoiser.config.joint_attention_dim, recipe.sd3.t5_length)

    def blocks(self) -> Sequence[torch.nn.Module]:
        return self.denoiser.transformer_blocks

    def predict(self, latents: torch.Tensor, timesteps: torch.Tensor, prompts: Sequence[Tensors]) -> torch.Tensor:
        sequence, pooled = self.text.conditioning(prompts)
        with self.device.autocast():
            return self.denoiser(latents, sequence, pooled, timesteps, return_dict=False)[0].float()

    def patch_size(self) -> int:
        return self.denoiser.config.patch_size

    def longest_side(self) -> int:
        return self.denoiser.config.pos_embed_max_size * self.patch_size() * self.vae.factor

    def comfyui_model(self, weights: Tensors) -> Tensors:
        from train.diffusion.families.sd3.single_file import transformer_to_single_file

        vae: Tensors = {}
        for file in (self.pipeline / "vae").glob("*.safetensors"):
            vae |= load_file(file)
        return transformer_to_single_file(weights) | vae_to_single_file(halved(vae))
