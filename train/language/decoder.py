"""A causal model's loss, by the fastest route that gives this model's own logits."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from spotfit.errors import SpotfitError
from train.gpu.device import Device
from train.gpu.gpu_errors import is_out_of_memory
from train.language.logits import chunked_loss, head_of, summed_loss
from train.language.micro_batches import padded
from train.language.packed_attention import PACKED, Pack, attention_by

_WINDOWS = ("sliding_window", "attention_chunk_size", "window_size")
_PROBE_LENGTHS = (9, 6)
TOLERANCES = {torch.float32: 5e-3, torch.float16: 0.03, torch.bfloat16: 0.15}


class Route(NamedTuple):
    """The short cuts that a model has been found to allow."""

    packs: bool = False
    in_one_kernel: bool = False
    chunks_logits: bool = False

    def __str__(self) -> str:
        batches = (
            "Samples are packed" if self.packs else "This model cannot be packed, so samples are grouped by length"
        )
        return batches + (", and logits are computed for targets only." if self.chunks_logits else ".")


class Decoder(torch.nn.Module):
    """A causal model with its loss and its generation.

    All use of `net` passes through `forward`, where a sharded model gathers its embeddings and head.
    """

    def __init__(self, net: Any, device: Device) -> None:
        super().__init__()
        self.net, self.device, self.route = net, device, Route()
        self.config, self.own_attention = net.config, net.config._attn_implementation

    def forward(self, action: Callable[..., Any], *arguments: Any) -> Any:
        with self.device.autocast():
            return action(*arguments)

    def loss(self, rows: Sequence[np.ndarray], targets: Sequence[np.ndarray], weights: Sequence[float]) -> torch.Tensor:
        """The weighted sum of the cross-entropies of the tokens that `targets` marks."""
        places = [np.flatnonzero(marks) for marks in targets]
        inputs = [row[: at[-1]] for row, at in zip(rows, places, strict=True)]
        lengths = [len(row) for row in inputs] if self.route.packs else [max(map(len, inputs))] * len(inputs)
        starts = np.cumsum([0, *lengths])
        columns = (
            [start + at - 1 for start, at in zip(starts, places, strict=False)],
            [row[at] for row, at in zip(rows, places, strict=True)],
            [np.full(len(at), weight, np.float32) for at, weight in zip(places, weights, strict=True)],
        )
        picked, wanted, scales = (torch.from_numpy(np.concatenate(each)).to(self.device.place) for each in columns)

        def summed() -> torch.Tensor:
            states = self._states(inputs, self.route)[0][picked]
            if self.route.chunks_logits:
                return chunked_loss(self.net, states, wanted, scales)
            return summed_loss(states.float(), wanted, scales)

        return self(summed)

    def _states(self, rows: Sequence[np.ndarray], route: Route) -> tuple[torch.Tensor, Pack | None]:
        """A line for each token, padding included: its last hidden state if logits are chunked, else its logits."""
        place, pack = self.device.place, None
        if route.packs:
            pack = Pack.of([len(row) for row in rows], place, route.in_one_kernel)
            ids = torch.from_numpy(np.concatenate(rows)).to(place)[None]
            positions = torch.from_numpy(np.concatenate([np.arange(len(row)) for row in rows])).to(place)[None]
            inputs = {"input_ids": ids, "position_ids": positions, "pack": pack}
        else:
            inputs = {"input_ids": padded(rows, 0, place)}  # no mask: no token sees the padding after it
        output = (self.net.base_model if route.chunks_logits else self.net)(**inputs, use_cache=False)
        return (output.last_hidden_state if route.chunks_logits else output.logits).flatten(0, 1), pack

    def generate(self, ids: list[int], **settings: Any) -> list[int]:
        prompt = torch.tensor([ids], device=self.device.place)
        with attention_by(self.config, self.own_attention):
            reply = self(lambda: self.net.generate(prompt, attention_mask=torch.ones_like(prompt), **settings))
        return reply[0, len(ids) :].tolist()

    @torch.no_grad()
    def find_route(self, max_length: int, all_agree: Callable[[bool], bool]) -> None:
        """Tries each short cut on a few tokens. No list of families could cover every model."""
        vocabulary = self.config.get_text_config().vocab_size
        first, other, second = (
            np.random.default_rng(seed).integers(2, vocabulary, length)
            for seed, length in enumerate((_PROBE_LENGTHS[0], *_PROBE_LENGTHS))
        )
        # Another shape takes other kernels, which round differently. So do experts, whose shapes follow the tokens.
        rough = TOLERANCES[self.device.dtype]
        exact = rough if any("expert" in name for name, _ in self.named_parameters()) else 1e-5
        self.eval()
        plain = self._logits([second], Route())[0]
        if not _are_alike(self._logits([np.append(second[:3], first[:3])], Route())[0][:3], plain[:3], exact):
            raise SpotfitError("model: its tokens see those after them, so it is not causal.\nName a decoder.")

        def gives_the_same(route: Route) -> bool:
            try:
                (beside, pack), (beside_other, _) = (self._logits([row, second], route) for row in (first, other))
            except Exception as error:  # models refuse in every way there is
                if is_out_of_memory(error):
                    raise
                return False
            beside, beside_other = (each[len(first) :][: len(second)] for each in (beside, beside_other))
            is_right = _are_alike(beside, beside_other, exact) and _are_alike(beside, plain, rough)
            return is_right and (not pack or self._keeps_windows(pack, max_length))

        has_flash = (
            self.device.is_gpu and self.device.dtype != torch.float32 and torch.backends.cuda.flash_sdp_enabled()
        )
        kernels = [True, False] if has_flash and not self.device.deterministic else [False]
        chunks = all_agree(gives_the_same(Route(chunks_logits=True)))
        packed = (Route(True, in_one_kernel, chunks) for in_one_kernel in kernels)
        self.route = next((each for each in packed if all_agree(gives_the_same(each))), Route(chunks_logits=chunks))
        if self.route.packs:
            self.config._attn_implementation = PACKED
        self.train()

    def _logits(self, rows: Sequence[np.ndarray], route: Route) -> tuple[torch.Tensor, Pack | None]:
        def compute() -> Any:
            # A fault is returned, not raised: it must not leave a sharded model half-way through a pass.
            try:
                states, pack = self._states(rows, route)
                return (head_of(self.net)(states) if route.chunks_logits else states.float()), pack
            except Exception as error:
                return error

        with attention_by(self.config, PACKED if route.packs else self.own_attention):
            if isinstance(result := self(compute), Exception):
                raise result
        return result

    def _keeps_windows(self, pack: Pack, max_length: int) -> bool:
        """Whether packing keeps every attention window. A few tokens cannot show one that only a mask applies."""
        config = self.config.get_text_config()
        windows = [name for name in _WINDOWS if 0 < (getattr(config, name, None) or 0) < max_length]
        return not windows or (windows == ["sliding_window"] and pack.has_met_window)


def _are_alike(logits: torch.Tensor, wanted: torch.Tensor, tolerance: float) -> bool:
    spread = (wanted - wanted.mean(-1, keepdim=True)).norm()
    return logits.shape == wanted.shape and bool((logits - wanted).norm() <= tolerance * spread)
