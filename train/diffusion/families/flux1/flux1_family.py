"""FLUX.1 in the trainer."""

from collections.abc import Sequence
from pathlib import Path

import torch
from diffusers import FluxTransformer2DModel
from transformers import AutoTokenizer, CLIPTextModel, T5EncoderModel

from spotfit.recipe.schema import Recipe
from train.diffusion.families.flux1.flux1_blocks import use_lean_blocks
from train.diffusion.families.flux1.flux1_files import to_single_file
from train.diffusion.family import Family
from train.diffusion.flow_matching import FlowMatching
from train.diffusion.frozen_encoders import PromptEncoder, Vae, stacked
from train.diffusion.patch_tokens import PATCH_SIZE, as_latents, as_tokens, grid_of
from train.diffusion.streamed_models import load_streamed
from train.diffusion.text_passes import padded_tokens
from train.gpu.device import Device
from train.models.caches import Tensors

TEXT_TOKENS = 512
# The model takes its guidance as an input. Only at 1 does it predict the plain velocity, which is the target.
TRAINING_GUIDANCE = 1.0


class Flux1Text(PromptEncoder):
    """T5's last hidden states, with their padding and no mask, and CLIP's pooled vector, which is not projected."""

    settings = ()

    def __init__(self, pipeline: Path, device: Device) -> None:
        self.device = device
        self.clip_tokenizer = AutoTokenizer.from_pretrained(pipeline / "tokenizer")
        self.t5_tokenizer = AutoTokenizer.from_pretrained(pipeline / "tokenizer_2")
        self.clip = load_streamed(CLIPTextModel, pipeline / "text_encoder", device)
        self.t5 = load_streamed(T5EncoderModel, pipeline / "text_encoder_2", device)
        self.elements = TEXT_TOKENS * self.t5.config.d_model

    @torch.no_grad()
    def encode(self, captions: Sequence[str]) -> list[Tensors]:
        tokens = padded_tokens(self.clip_tokenizer, captions, self.clip_tokenizer.model_max_length, self.device)
        pooled = self.clip(tokens).pooler_output.cpu()
        tokens = padded_tokens(self.t5_tokenizer, captions, TEXT_TOKENS, self.device)
        states = self.t5(tokens)[0].to(self.device.dtype).cpu()
        return [{"text": text, "pooled": vector} for text, vector in zip(states, pooled, strict=True)]


class Flux1(Family):
    """Blocks with a stream each for picture and text, then blocks with one for both, trained by flow matching."""

    denoiser_class = FluxTransformer2DModel
    lora_targets = (
        *("to_q", "to_k", "to_v", "to_out.0", "add_q_proj", "add_k_proj", "add_v_proj", "to_add_out"),
        *("ff.net.0.proj", "ff.net.2", "ff_context.net.0.proj", "ff_context.net.2"),
    )

    def __init__(self, pipeline: Path, recipe: Recipe, device: Device) -> None:
        super().__init__(pipeline, recipe, device)
        use_lean_blocks(self.denoiser)
        self.vae, self.text = Vae(pipeline, device), Flux1Text(pipeline, device)
        self.objective = FlowMatching(pipeline)

    def blocks(self) -> Sequence[torch.nn.Module]:
        return [*self.denoiser.transformer_blocks, *self.denoiser.single_transformer_blocks]

    def predict(
        self,
        latents: torch.Tensor,
        timesteps: torch.Tensor,
        prompts: Sequence[Tensors],
        guidance: float = TRAINING_GUIDANCE,
    ) -> torch.Tensor:
        grid, batch, place = grid_of(latents), stacked(prompts, self.device), self.device.place
        # Each token's frame, row and column. They are integers, since bf16 cannot count past 256.
        positions = torch.cartesian_prod(*(torch.arange(length, device=place) for length in (1, *grid)))
        with self.device.autocast():
            velocity = self.denoiser(
                hidden_states=as_tokens(latents),
                encoder_hidden_states=batch["text"],
                pooled_projections=batch["pooled"],
                timestep=timesteps / 1000,
                img_ids=positions,
                txt_ids=positions.new_zeros(TEXT_TOKENS, 3),
                guidance=torch.full_like(timesteps, guidance) if self.denoiser.config.guidance_embeds else None,
                return_dict=False,
            )[0]
        return as_latents(velocity.float(), grid)

    def guided(
        self, latents: torch.Tensor, timesteps: torch.Tensor, prompt: Tensors, negative_prompt: Tensors
    ) -> torch.Tensor:
        """Guidance is an input of the model. With a negative prompt, it is the pipeline's `true_cfg_scale` as well."""
        guidance = self.recipe.preview.guidance
        prompted = self.predict(latents, timesteps, [prompt], guidance)
        if guidance <= 1 or not self.recipe.preview.negative_prompt:
            return prompted
        negative = self.predict(latents, timesteps, [negative_prompt], guidance)
        return negative + guidance * (prompted - negative)

    def patch_size(self) -> int:
        return PATCH_SIZE

    def comfyui_model(self, weights: Tensors) -> Tensors:
        return to_single_file(weights)
