"""Passes through streamed text encoders, which keep only the hidden states that a pipeline uses."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

import torch

from train.gpu.device import Device


def padded_tokens(tokenizer: Any, captions: Sequence[str], length: int, device: Device) -> torch.Tensor:
    """The captions' ids on the device, cut or padded to that length."""
    tokens = tokenizer(list(captions), padding="max_length", max_length=length, truncation=True)
    return device.send(torch.tensor(tokens.input_ids))


def ragged_tokens(tokenizer: Any, texts: Sequence[str], most: int, device: Device) -> tuple[torch.Tensor, list[int]]:
    """The texts' ids on the device, and their lengths. A decoder needs no mask: no token sees the padding after it."""
    # Kernels round differently at each length, and a resumed run's captions come in other company.
    padding = "max_length" if device.deterministic else "longest"
    tokens = tokenizer(list(texts), padding=padding, padding_side="right", max_length=most, truncation=True)
    return device.send(torch.tensor(tokens.input_ids)), [sum(mask) for mask in tokens.attention_mask]


def through_clip(clip: Any, tokens: torch.Tensor) -> tuple[torch.Tensor, Any]:
    """The second-to-last hidden states, in RAM, and the model's output."""
    layers, states = next(each for each in clip.modules() if isinstance(each, torch.nn.ModuleList)), []
    with layers[-1].register_forward_pre_hook(lambda _, inputs: states.append(inputs[0])):
        output = clip(tokens)
    return states[0].cpu(), output


def as_chats(tokenizer: Any, captions: Sequence[str], thinks: bool) -> list[str]:
    """Each caption as a user's turn that awaits the reply."""
    options = {"tokenize": False, "add_generation_prompt": True, "enable_thinking": thinks}
    return [tokenizer.apply_chat_template([{"role": "user", "content": each}], **options) for each in captions]


def hidden_states(model: Any, layers: Sequence[int], **inputs: Any) -> list[torch.Tensor]:
    """What enters each of those layers of a streamed decoder, in RAM: transformers' `hidden_states` of those numbers.

    Asking transformers would keep every layer's on the device, and run the layers after the last that is wanted.
    """
    all_layers, states = model.layers, []
    wanted = [all_layers[number] for number in layers]

    def keep(layer: torch.nn.Module, arguments: tuple[torch.Tensor, ...]) -> None:
        states.append(arguments[0].cpu())
        if layer is wanted[-1]:
            raise _AllKept

    with ExitStack() as hooks, suppress(_AllKept):
        for layer in wanted:
            hooks.enter_context(layer.register_forward_pre_hook(keep))
        model(**inputs, use_cache=False)
    return states


class _AllKept(Exception):
    """Ends a pass whose remaining layers are not needed."""
