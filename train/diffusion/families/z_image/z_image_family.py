"""Z-Image in the trainer."""

from collections.abc import Sequence
from pathlib import Path

import torch
from diffusers import ZImageTransformer2DModel
from transformers import AutoTokenizer, Qwen3Model

from spotfit.recipe.schema import Recipe
from train.diffusion.families.z_image.z_image_blocks import use_lean_blocks
from train.diffusion.families.z_image.z_image_files import to_single_file
from train.diffusion.family import Family
from train.diffusion.flow_matching import FlowMatching
from train.diffusion.frozen_encoders import PromptEncoder, Vae
from train.diffusion.streamed_models import load_streamed
from train.diffusion.text_passes import as_chats, hidden_states, ragged_tokens
from train.gpu.device import Device
from train.models.caches import Tensors

MOST_TEXT_TOKENS = 512


class ZImageText(PromptEncoder):
    """Qwen3's second-to-last hidden states, with no padding."""

    settings = ()

    def __init__(self, pipeline: Path, device: Device) -> None:
        self.device = device
        self.tokenizer = AutoTokenizer.from_pretrained(pipeline / "tokenizer")
        self.model = load_streamed(Qwen3Model, pipeline / "text_encoder", device)
        self.elements = MOST_TEXT_TOKENS // 2 * self.model.config.hidden_size

    @torch.no_grad()
    def encode(self, captions: Sequence[str]) -> list[Tensors]:
        chats = as_chats(self.tokenizer, captions, thinks=True)
        tokens, lengths = ragged_tokens(self.tokenizer, chats, MOST_TEXT_TOKENS, self.device)
        (states,) = hidden_states(self.model, [-1], input_ids=tokens)
        return [{"text": each[:length].clone()} for each, length in zip(states, lengths, strict=True)]


class ZImageVae(Vae):
    """The model has learnt the posterior's mode."""

    def latents(self, mean: torch.Tensor, std: torch.Tensor, noise: torch.Tensor) -> torch.Tensor:
        return (mean.float() - self.shift) * self.scale


class ZImage(Family):
    """One stream for picture and text, trained by flow matching, but with time that runs from noise to picture."""

    denoiser_class = ZImageTransformer2DModel
    lora_targets = ("to_q", "to_k", "to_v", "to_out.0", "w1", "w2", "w3")

    def __init__(self, pipeline: Path, recipe: Recipe, device: Device) -> None:
        super().__init__(pipeline, recipe, device)
        use_lean_blocks(self.blocks())
        self.vae, self.text = ZImageVae(pipeline, device), ZImageText(pipeline, device)
        self.objective = FlowMatching(pipeline)

    def blocks(self) -> Sequence[torch.nn.Module]:
        return [*self.denoiser.noise_refiner, *self.denoiser.context_refiner, *self.denoiser.layers]

    def predict(self, latents: torch.Tensor, timesteps: torch.Tensor, prompts: Sequence[Tensors]) -> torch.Tensor:
        pictures = list(latents.to(self.device.dtype)[:, :, None])  # each is one frame
        texts = [self.device.send(each["text"]) for each in prompts]
        with self.device.autocast():
            towards_picture = self.denoiser(pictures, (1000 - timesteps) / 1000, texts, return_dict=False)[0]
        return -torch.stack(towards_picture).squeeze(2).float()

    def guided(
        self, latents: torch.Tensor, timesteps: torch.Tensor, prompt: Tensors, negative_prompt: Tensors
    ) -> torch.Tensor:
        """Its pipeline counts guidance from 0, where others count from 1."""
        prompted, guidance = self.predict(latents, timesteps, [prompt]), self.recipe.preview.guidance
        if not guidance:
            return prompted
        return prompted + guidance * (prompted - self.predict(latents, timesteps, [negative_prompt]))

    def patch_size(self) -> int:
        return 2

    def longest_side(self) -> int:
        return min(self.denoiser.config.axes_lens[1:]) * self.patch_size() * self.vae.factor

    def comfyui_model(self, weights: Tensors) -> Tensors:
        return to_single_file(weights)
