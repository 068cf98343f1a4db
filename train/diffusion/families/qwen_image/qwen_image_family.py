"""Qwen-Image in the trainer."""

from collections.abc import Sequence
from pathlib import Path

import torch
from diffusers import QwenImageTransformer2DModel
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoTokenizer, Qwen2_5_VLForConditionalGeneration

from spotfit.recipe.schema import Recipe
from train.diffusion.families.qwen_image.qwen_image_blocks import use_lean_blocks
from train.diffusion.families.qwen_image.qwen_image_prompt import AFTER_CAPTION, BEFORE_CAPTION, DROPPED_TOKENS
from train.diffusion.families.qwen_image.qwen_image_vae import QwenImageVae
from train.diffusion.family import Family
from train.diffusion.flow_matching import FlowMatching
from train.diffusion.frozen_encoders import PromptEncoder
from train.diffusion.patch_tokens import PATCH_SIZE, as_latents, as_tokens, grid_of
from train.diffusion.streamed_models import load_streamed
from train.diffusion.text_passes import ragged_tokens
from train.gpu.device import Device
from train.models.caches import Tensors

MOST_TEXT_TOKENS = 512


class QwenImageText(PromptEncoder):
    """Qwen2.5-VL's last hidden states, from the caption's first token on, with no padding."""

    settings = ()

    def __init__(self, pipeline: Path, device: Device) -> None:
        self.device, self.tokenizer = device, AutoTokenizer.from_pretrained(pipeline / "tokenizer")
        # The vision tower and the head are mapped from their files too, but never read.
        folder = pipeline / "text_encoder"
        whole = load_streamed(Qwen2_5_VLForConditionalGeneration, folder, device, used="model.language_model.")
        self.model = whole.model.language_model
        self.elements = MOST_TEXT_TOKENS // 2 * self.model.config.hidden_size

    @torch.no_grad()
    def encode(self, captions: Sequence[str]) -> list[Tensors]:
        chats = [BEFORE_CAPTION + caption + AFTER_CAPTION for caption in captions]
        tokens, lengths = ragged_tokens(self.tokenizer, chats, DROPPED_TOKENS + MOST_TEXT_TOKENS, self.device)
        # One row for all, since a streamed layer takes only some of the captions at a time.
        positions = torch.arange(tokens.shape[1], device=tokens.device)[None]
        states = self.model(input_ids=tokens, position_ids=positions, use_cache=False).last_hidden_state.cpu()
        return [{"text": each[DROPPED_TOKENS:length].clone()} for each, length in zip(states, lengths, strict=True)]


class QwenImage(Family):
    """Blocks with a stream each for picture and text, trained by flow matching."""

    denoiser_class = QwenImageTransformer2DModel
    lora_targets = ("to_q", "to_k", "to_v", "to_out.0", "add_q_proj", "add_k_proj", "add_v_proj", "to_add_out")

    def __init__(self, pipeline: Path, recipe: Recipe, device: Device) -> None:
        super().__init__(pipeline, recipe, device)
        use_lean_blocks(self.denoiser)
        self.vae, self.text = QwenImageVae(pipeline, device), QwenImageText(pipeline, device)
        self.objective = FlowMatching(pipeline)

    def blocks(self) -> Sequence[torch.nn.Module]:
        return self.denoiser.transformer_blocks

    def predict(self, latents: torch.Tensor, timesteps: torch.Tensor, prompts: Sequence[Tensors]) -> torch.Tensor:
        grid, picture = grid_of(latents), as_tokens(latents)
        texts = [self.device.send(each["text"]) for each in prompts]
        with self.device.autocast():
            velocity = self.denoiser(
                hidden_states=picture,
                encoder_hidden_states=pad_sequence(texts, batch_first=True),
                timestep=timesteps / 1000,
                img_shapes=[(1, *grid)],
                # Given the mask under its own name, diffusers would wait for the GPU.
                attention_kwargs={"mask": self._mask([len(each) for each in texts], picture.shape[1])},
                return_dict=False,
            )[0]
        return as_latents(velocity.float(), grid)

    def _mask(self, text_lengths: Sequence[int], picture_tokens: int) -> torch.Tensor | None:
        """Which tokens are not padding. None where there is no padding, since flash attention takes no mask."""
        if min(text_lengths) == (longest := max(text_lengths)):
            return None
        places = torch.arange(longest + picture_tokens)
        return self.device.send((places < torch.tensor(text_lengths)[:, None]) | (places >= longest))

    def guided(
        self, latents: torch.Tensor, timesteps: torch.Tensor, prompt: Tensors, negative_prompt: Tensors
    ) -> torch.Tensor:
        """Guidance turns each token's velocity, and leaves its length as it was."""
        prompted, guidance = self.predict(latents, timesteps, [prompt]), self.recipe.preview.guidance
        if guidance <= 1:
            return prompted
        negative = self.predict(latents, timesteps, [negative_prompt])
        steered = as_tokens(negative + guidance * (prompted - negative))
        scale = as_tokens(prompted).norm(dim=-1, keepdim=True) / steered.norm(dim=-1, keepdim=True)
        return as_latents(steered * scale, grid_of(latents))

    def patch_size(self) -> int:
        return PATCH_SIZE

    def comfyui_model(self, weights: Tensors) -> Tensors:
        return weights
