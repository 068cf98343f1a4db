"""SD3's text encoders: two CLIPs and, unless it is left out, T5."""

import json
from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from transformers import AutoTokenizer, CLIPTextModelWithProjection, T5EncoderModel

from spotfit.inputs.pipeline_files import INDEX
from train.diffusion.frozen_encoders import PromptEncoder, stacked
from train.diffusion.streamed_models import load_streamed
from train.diffusion.text_passes import padded_tokens, through_clip
from train.gpu.device import Device
from train.models.caches import Tensors


class Sd3TextEncoders(PromptEncoder):
    """Encodes a caption as the CLIPs' and T5's sequences, and the CLIPs' pooled vector."""

    def __init__(self, folder: Path, device: Device, width: int, t5_length: int) -> None:
        self.device, self.width, self.t5_length = device, width, t5_length
        self.has_t5 = bool(json.loads((folder / INDEX).read_text())["text_encoder_3"][0])
        kinds = {"": CLIPTextModelWithProjection, "_2": CLIPTextModelWithProjection, "_3": T5EncoderModel}
        suffixes = ["", "_2", "_3"] if self.has_t5 else ["", "_2"]
        self.tokenizers = [AutoTokenizer.from_pretrained(folder / f"tokenizer{suffix}") for suffix in suffixes]
        self.modules = torch.nn.ModuleList(
            load_streamed(kinds[suffix], folder / f"text_encoder{suffix}", device) for suffix in suffixes
        )
        self.clip_length: int = self.tokenizers[0].model_max_length
        self.settings = (self.has_t5, t5_length)
        self.elements = (self.clip_length + (t5_length if self.has_t5 else 0)) * width

    def _through_clip(self, number: int, captions: Sequence[str]) -> tuple[torch.Tensor, torch.Tensor]:
        """The second-to-last hidden states, and the pooled vectors."""
        tokens = padded_tokens(self.tokenizers[number], captions, self.clip_length, self.device)
        states, output = through_clip(self.modules[number], tokens)
        return states, output.text_embeds.cpu()

    @torch.no_grad()
    def encode(self, captions: Sequence[str]) -> list[Tensors]:
        states, pooled = zip(*(self._through_clip(number, captions) for number in (0, 1)), strict=True)
        parts = {"clip": torch.cat(states, dim=-1), "pooled": torch.cat(pooled, dim=-1)}
        if self.has_t5:
            tokens = padded_tokens(self.tokenizers[2], captions, self.t5_length, self.device)
            parts["t5"] = self.modules[2](tokens)[0].to(self.device.dtype).cpu()
        return [{name: part[at] for name, part in parts.items()} for at in range(len(captions))]

    def conditioning(self, prompts: Sequence[Tensors]) -> tuple[torch.Tensor, torch.Tensor]:
        """The sequence and the pooled vector. The zeros are added here, so that no cache holds them."""
        batch = stacked(prompts, self.device)
        clip = F.pad(batch["clip"], (0, self.width - batch["clip"].shape[-1]))
        t5 = batch["t5"] if self.has_t5 else clip.new_zeros(len(prompts), self.t5_length, self.width)
        return torch.cat([clip, t5], dim=1), batch["pooled"]
