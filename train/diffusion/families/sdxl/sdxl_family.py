"""Stable Diffusion XL in the trainer."""

import json
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

import torch
from diffusers import UNet2DConditionModel
from transformers import AutoTokenizer, CLIPTextModel, CLIPTextModelWithProjection

from spotfit.inputs.pipeline_files import INDEX
from spotfit.recipe.schema import Recipe
from train.data.pictures.framing import Framing
from train.diffusion.ddpm import Ddpm
from train.diffusion.exported_files import halved
from train.diffusion.families.sdxl.sdxl_blocks import use_lean_blocks
from train.diffusion.families.sdxl.sdxl_files import clips_to_single_file, to_kohya, unet_to_single_file
from train.diffusion.family import Family
from train.diffusion.frozen_encoders import PromptEncoder, Vae, stacked
from train.diffusion.streamed_models import load_streamed
from train.diffusion.text_passes import padded_tokens, through_clip
from train.diffusion.vae_names import vae_to_single_file
from train.gpu.device import Device
from train.models.caches import Tensors

TEXT_TOKENS = 77


class SdxlText(PromptEncoder):
    """Both CLIPs' second-to-last states, side by side, and the larger one's pooled vector."""

    def __init__(self, pipeline: Path, device: Device) -> None:
        self.device = device
        self.tokenizers = [AutoTokenizer.from_pretrained(pipeline / part) for part in ("tokenizer", "tokenizer_2")]
        self.clips = [
            load_streamed(CLIPTextModel, pipeline / "text_encoder", device),
            load_streamed(CLIPTextModelWithProjection, pipeline / "text_encoder_2", device),
        ]
        self.empty_is_zeros = json.loads((pipeline / INDEX).read_bytes()).get("force_zeros_for_empty_prompt", True)
        self.settings = (self.empty_is_zeros,)
        self.elements = TEXT_TOKENS * sum(clip.config.hidden_size for clip in self.clips)

    @torch.no_grad()
    def encode(self, captions: Sequence[str]) -> list[Tensors]:
        (small, _), (large, output) = (
            through_clip(clip, padded_tokens(tokenizer, captions, TEXT_TOKENS, self.device))
            for clip, tokenizer in zip(self.clips, self.tokenizers, strict=True)
        )
        texts, pooled = torch.cat([small, large], dim=-1), output.text_embeds.cpu()
        if self.empty_is_zeros:  # as the pipeline has it, when there is no negative prompt
            is_empty = torch.tensor([not caption for caption in captions])
            texts[is_empty], pooled[is_empty] = 0, 0
        return [{"text": texts[at], "pooled": pooled[at]} for at in range(len(captions))]


class Sdxl(Family):
    """A UNet that attends to the text, and is told each picture's size and crop."""

    denoiser_class = UNet2DConditionModel
    part = "unet"
    objective: Ddpm
    lora_targets = ("to_q", "to_k", "to_v", "to_out.0")

    def __init__(self, pipeline: Path, recipe: Recipe, device: Device) -> None:
        self.objective = Ddpm(pipeline, device)
        super().__init__(pipeline, recipe, device)
        use_lean_blocks(self.denoiser)
        self.denoiser.gradient_checkpointing = False  # only its parts have this switch, which recomputing reads
        self.vae, self.text = Vae(pipeline, device), SdxlText(pipeline, device)

    def blocks(self) -> Sequence[torch.nn.Module]:
        """The residual and the transformer blocks, which are also what diffusers recomputes one by one."""
        unet, blocks = self.denoiser, []
        for level in (*unet.down_blocks, unet.mid_block, *unet.up_blocks):
            for resnet, transformer in zip_longest(level.resnets, getattr(level, "attentions", ())):
                blocks += [resnet, *(transformer.transformer_blocks if transformer else ())]
        return blocks

    def framed(self, prompt: Tensors, size: tuple[int, int], framing: Framing) -> Tensors:
        heights_first = [number for pair in (framing.original, framing.corner, size) for number in pair[::-1]]
        return prompt | {"sizes": torch.tensor(heights_first, dtype=torch.float32)}

    def predict(self, latents: torch.Tensor, timesteps: torch.Tensor, prompts: Sequence[Tensors]) -> torch.Tensor:
        batch = stacked(prompts, self.device)
        added = {"text_embeds": batch["pooled"], "time_ids": batch["sizes"]}
        with self.device.autocast():
            output = self.denoiser(latents, timesteps, batch["text"], added_cond_kwargs=added, return_dict=False)
        return output[0].float()

    def comfyui_model(self, weights: Tensors) -> Tensors:
        vae = {name: tensor.cpu() for name, tensor in self.vae.model.state_dict().items()}
        frozen = halved(vae_to_single_file(vae) | clips_to_single_file(self.pipeline))
        # ComfyUI tells how to sample by whether these names are there.
        marks = {"v_pred": self.objective.predicts_v, "ztsnr": self.objective.ends_in_pure_noise}
        marked = {name: torch.zeros(0) for name, holds in marks.items() if holds}
        return unet_to_single_file(weights, self.denoiser.config) | frozen | marked

    def comfyui_adapter(self, weights: Tensors) -> Tensors:
        return to_kohya(weights)
