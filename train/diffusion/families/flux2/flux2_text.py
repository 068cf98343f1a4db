"""FLUX.2 klein's text encoder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AutoTokenizer, Qwen3Model
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from train.diffusion.frozen_encoders import PromptEncoder
from train.diffusion.streamed_models import load_streamed
from train.diffusion.text_passes import as_chats, hidden_states
from train.gpu.device import Device
from train.models.caches import Tensors

TEXT_TOKENS = 512
TEXT_LAYERS = (9, 18, 27)
NARROW_ATTENTION = "spotfit_narrow"


class Flux2Text(PromptEncoder):
    """Three of Qwen3's layers, side by side. The denoiser has no mask and has learnt to read the padding too."""

    settings = ()

    def __init__(self, pipeline: Path, device: Device) -> None:
        self.device, self.tokenizer = device, AutoTokenizer.from_pretrained(pipeline / "tokenizer")
        self.model = load_streamed(Qwen3Model, pipeline / "text_encoder", device)
        AttentionInterface.register(NARROW_ATTENTION, _narrow_attention)
        self.model.set_attn_implementation(NARROW_ATTENTION)
        self.elements = TEXT_TOKENS * len(TEXT_LAYERS) * self.model.config.hidden_size

    @torch.no_grad()
    def encode(self, captions: Sequence[str]) -> list[Tensors]:
        chats = as_chats(self.tokenizer, captions, thinks=False)
        padding = {"padding": "max_length", "padding_side": "right", "max_length": TEXT_TOKENS}
        tokens = self.tokenizer(chats, truncation=True, **padding)
        ids, mask = torch.tensor(tokens.input_ids), self._mask([sum(each) for each in tokens.attention_mask])
        inputs = {"input_ids": self.device.send(ids), "attention_mask": self.device.send(mask)}
        states = hidden_states(self.model, TEXT_LAYERS, **inputs)
        return [{"text": torch.cat(layers, dim=-1)} for layers in zip(*states, strict=True)]

    def _mask(self, lengths: list[int]) -> Tensor:
        """Captions × 1 × queries × keys. No token sees the padding, so the keys end with the longest caption."""
        # Kernels round differently at each length, and a resumed run's captions come in other company.
        keys = torch.arange(TEXT_TOKENS if self.device.deterministic else max(lengths))
        return (keys <= torch.arange(TEXT_TOKENS)[:, None]) & (keys < torch.tensor(lengths)[:, None, None, None])


def _narrow_attention(layer: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, **options: Any) -> Any:
    """transformers' own attention, over only as many keys as the mask has."""
    keys = mask.shape[-1]
    return sdpa_attention_forward(layer, query, key[:, :, :keys], value[:, :, :keys], mask, **options)
