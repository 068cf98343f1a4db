"""SD3's text encoders: two CLIPs and, unless it is left out, T5."""

import json
from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from transformers import AutoTokenizer, CLIPTextModelWithProjection, T5EncoderModel

from spotfit.inputs.pipeline_files import INDEX
from train.diffusion.frozen_encoders import PromptEncoder
from train.gpu.device import Device
from train.models.caches import Tensors


class Sd3TextEncoders(PromptEncoder):
    """Encodes a caption as the CLIPs' and T5's sequences, and the CLIPs' pooled vector."""

    def __init__(self, folder: Path, device: Device, width: int, t5_length: int) -> None:
        self.width, self.t5_length = width, t5_length
        self.has_t5 = bool(json.loads((folder / INDEX).read_text())["text_encoder_3"][0])
        kinds = {"": CLIPTextModelWithProjection, "_2": CLIPTextModelWithProjection, "_3": T5EncoderModel}
        suffixes = ["", "_2", "_3"] if self.has_t5 else ["", "_2"]
        self.tokenizers = [AutoTokenizer.from_pretrained(folder / f"tokenizer{suffix}") for suffix in suffixes]
        super().__init__(
            [
                kinds[suffix].from_pretrained(
                    folder / f"text_encoder{suffix}", dtype=device.dtype, use_safetensors=True
                )
                for suffix in suffixes
            ],
            device,
        )
        self.clip_length: int = self.tokenizers[0].model_max_length
        self.settings = (self.has_t5, t5_length)
        self.elements = (self.clip_length + (t5_length if self.has_t5 else 0)) * width

    def _tokens(self, number: int, captions: Sequence[str], length: int) -> torch.Tensor:
        tokens = self.tokenizers[number](list(captions), padding="max_length", max_length=length, truncation=True)
        return torch.tensor(tokens.input_ids, device=self.device.place)

    @torch.no_grad()
    def encode(self, captions: Sequence[str]) -> list[Tensors]:
        self.bring()
        clips = [
            self.modules[n](self._tokens(n, captions, self.clip_length), output_hidden_states=True) for n in (0, 1)
        ]
        parts = {
            "clip": torch.cat([output.hidden_states[-2] for output in clips], dim=-1),
            "pooled": torch.cat([output.text_embeds for output in clips], dim=-1),
        }
        if self.has_t5:
            parts["t5"] = self.modules[2](self._tokens(2, captions, self.t5_length))[0].to(self.device.dtype)
        return [{name: part[at] for name, part in parts.items()} for at in range(len(captions))]

    def conditioning(self, prompts: Sequence[Tensors]) -> tuple[torch.Tensor, torch.Tensor]:
        """The sequence and the pooled vector. The zeros are added here, so that no cache holds them."""
        stacked = {name: torch.stack([each[name].to(self.device.place) for each in prompts]) for name in prompts[0]}
        clip = F.pad(stacked["clip"], (0, self.width - stacked["clip"].shape[-1]))
        t5 = stacked["t5"] if self.has_t5 else clip.new_zeros(len(prompts), self.t5_length, self.width)
        return torch.cat([clip, t5], dim=1), stacked["pooled"]
