"""FLUX.2 klein in the trainer."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from diffusers import AutoencoderKLFlux2, Flux2Transformer2DModel

from spotfit.inputs.pipeline_files import INDEX
from spotfit.recipe.schema import Recipe
from train.diffusion.families.flux2.flux2_blocks import use_lean_blocks
from train.diffusion.families.flux2.flux2_files import to_single_file
from train.diffusion.families.flux2.flux2_text import TEXT_TOKENS, Flux2Text
from train.diffusion.family import Family
from train.diffusion.flow_matching import FlowMatching
from train.diffusion.frozen_encoders import Vae, stacked
from train.gpu.device import Device
from train.models.caches import Tensors


class Flux2Vae(Vae):
    """Its latents are patches of 2 × 2, each channel of which is normalised by the statistics of a batch norm."""

    model_class = AutoencoderKLFlux2

    def read_config(self, config: Any) -> None:
        self.channels, self.factor = 4 * config.latent_channels, 2 ** len(config.block_out_channels)
        deviation = (self.model.bn.running_var + config.batch_norm_eps).sqrt()
        self.mean, self.deviation = (
            self.device.send(each[:, None, None]) for each in (self.model.bn.running_mean, deviation)
        )

    def encode(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        patches = F.pixel_unshuffle(super().encode(pixels)[0], 2)
        return patches, torch.zeros_like(patches)  # the model has learnt the posterior's mode

    def latents(self, mean: torch.Tensor, std: torch.Tensor, noise: torch.Tensor) -> torch.Tensor:
        return (mean.float() - self.mean) / self.deviation

    def decode(self, latents: torch.Tensor) -> torch.Tensor:
        return self.model.decode(F.pixel_shuffle(latents * self.deviation + self.mean, 2)).sample


class Flux2Flow(FlowMatching):
    """It is trained with its scheduler's shift. Its pipeline draws with a larger one, which depends on the steps."""

    def schedule(self, steps: int, tokens: int) -> dict[str, Any]:
        from diffusers.pipelines.flux2.pipeline_flux2_klein import compute_empirical_mu

        return super().schedule(steps, tokens) | {"mu": compute_empirical_mu(tokens, steps)}


class Flux2Klein(Family):
    """Blocks with a stream each for picture and text, then blocks with one for both, trained by flow matching."""

    denoiser_class = Flux2Transformer2DModel
    lora_targets = (
        *("to_q", "to_k", "to_v", "to_out.0", "add_q_proj", "add_k_proj", "add_v_proj", "to_add_out"),
        *("to_qkv_mlp_proj", "attn.to_out"),  # of the single-stream blocks
    )

    def __init__(self, pipeline: Path, recipe: Recipe, device: Device) -> None:
        super().__init__(pipeline, recipe, device)
        use_lean_blocks(self.denoiser, TEXT_TOKENS)
        self.vae, self.text = Flux2Vae(pipeline, device), Flux2Text(pipeline, device)
        self.objective = Flux2Flow(pipeline, patch_size=1)
        self.is_distilled = json.loads((pipeline / INDEX).read_bytes()).get("is_distilled", False)

    def blocks(self) -> Sequence[torch.nn.Module]:
        return [*self.denoiser.transformer_blocks, *self.denoiser.single_transformer_blocks]

    def predict(self, latents: torch.Tensor, timesteps: torch.Tensor, prompts: Sequence[Tensors]) -> torch.Tensor:
        height, width = latents.shape[-2:]
        with self.device.autocast():
            velocity = self.denoiser(
                hidden_states=latents.flatten(2).transpose(1, 2),
                encoder_hidden_states=stacked(prompts, self.device)["text"],
                timestep=timesteps / 1000,
                img_ids=self._positions(1, height, width, 1),
                txt_ids=self._positions(1, 1, 1, TEXT_TOKENS),
                return_dict=False,
            )[0]
        return velocity.float().transpose(1, 2).unflatten(2, (height, width))

    def _positions(self, *lengths: int) -> torch.Tensor:
        """Each token's frame, row, column and place in the text."""
        return torch.cartesian_prod(*(torch.arange(length, device=self.device.place) for length in lengths))

    def guided(
        self, latents: torch.Tensor, timesteps: torch.Tensor, prompt: Tensors, negative_prompt: Tensors
    ) -> torch.Tensor:
        if self.is_distilled:  # it has its guidance built in
            return self.predict(latents, timesteps, [prompt])
        return super().guided(latents, timesteps, prompt, negative_prompt)

    def comfyui_model(self, weights: Tensors) -> Tensors:
        return to_single_file(weights)
