"""Several samples in one row of tokens, with no padding. Attention runs on each sample by itself."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from transformers import AttentionInterface

from train.language.attention_kernels import KERNELS, LOOP, Scoring, Spans
from train.language.shared_starts import SharedStarts

PACKED = "spotfit_packed"
_UNSUPPORTED = {"s_aux": "sinks", "position_bias": "a bias for each position", "alibi": "a bias for each position"}


class Layer(NamedTuple):
    """What one of a model's layers asks of an attention kernel."""

    shapes: tuple[tuple[int, ...], ...]
    """The heads and the width of its query, key and value."""
    scoring: Scoring


class Pack(NamedTuple):
    """A packed row, and how to attend to it. It reaches the attention layers as a keyword of the forward pass."""

    spans: Spans
    kernel: str = LOOP
    layers: set[Layer] | None = None
    """In a probe: collects the kinds of layer that the pass meets."""
    shared: SharedStarts | None = None
    """If the model gets each pair's shared tokens once. `spans` are still those of the whole rows."""


def packed_attention(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: Any, **settings: Any
) -> tuple[torch.Tensor, None]:
    """Takes 1 × heads × tokens × width, and gives 1 × tokens × heads × width."""
    _refuse_unsupported(mask, settings)
    pack: Pack = settings["pack"]
    scoring = Scoring(
        settings.get("scaling") or query.shape[-1] ** -0.5,
        settings.get("sliding_window"),
        settings.get("softcap"),
        settings.get("dropout") or 0.0,
    )
    # Autocast leaves rotated queries and keys in fp32, and does not know the kernels.
    kind = query.device.type
    dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else value.dtype
    query, key, value = (each.squeeze(0).transpose(0, 1).to(dtype) for each in (query, key, value))
    if pack.layers is not None:
        pack.layers.add(Layer(tuple(tuple(each.shape[1:]) for each in (query, key, value)), scoring))
    if pack.shared is None:
        return KERNELS[pack.kernel](query, key, value, pack.spans, scoring)[None], None
    query, key, value = (each.index_select(0, pack.shared.whole) for each in (query, key, value))
    whole = KERNELS[pack.kernel](query, key, value, pack.spans, scoring)
    return whole.index_select(0, pack.shared.computed)[None], None


def _refuse_unsupported(mask: Any, settings: dict[str, Any]) -> None:
    if "pack" not in settings:
        raise NotImplementedError("its layers do not pass the samples' bounds on to their attention")
    if mask is not None:
        raise NotImplementedError("its attention has a mask of its own")
    for name, meaning in _UNSUPPORTED.items():
        if settings.get(name) is not None:
            raise NotImplementedError(f"its attention has {meaning}")


AttentionInterface.register(PACKED, packed_attention)


@contextmanager
def attention_by(config: Any, implementation: str) -> Iterator[None]:
    before, config._attn_implementation = config._attn_implementation, implementation
    try:
        yield
    finally:
        config._attn_implementation = before
