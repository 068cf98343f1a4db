"""A causal model's loss, by the fastest route that gives this model's own logits."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from spotfit.errors import SpotfitError
from train.gpu.device import Device
from train.language.attention_kernels import LOOP, Spans
from train.language.kernel_trials import difference_from_loop, kernels_of
from train.language.logits import chunked_log_chances, chunked_loss, head_of, log_chances, summed_loss
from train.language.micro_batches import padded
from train.language.model_checks import TOLERANCES, check_finite, objection_of
from train.language.packed_attention import PACKED, Layer, Pack, attention_by

_WINDOWS = ("sliding_window", "attention_chunk_size", "window_size")
_PROBE_LENGTHS = (9, 9, 6)
Score = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


class Route(NamedTuple):
    """The short cuts that a model has been found to allow."""

    packs: bool = False
    kernel: str = LOOP
    """What attends to a pack."""
    chunks_logits: bool = False

    def __str__(self) -> str:
        calls = "an attention call for each" if self.kernel == LOOP else f"{self.kernel} attention in one call"
        batches = f"Samples are packed, with {calls}" if self.packs else "Samples are grouped by length"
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
        each = [np.full(marks.sum(), weight, np.float32) for marks, weight in zip(targets, weights, strict=True)]
        scales = self._joined(each)

        def summed(states: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
            if self.route.chunks_logits:
                return chunked_loss(self.net, states, wanted, scales)
            return summed_loss(states.float(), wanted, scales)

        return self._at_targets(rows, targets, summed)

    def log_chances(self, rows: Sequence[np.ndarray], targets: Sequence[np.ndarray]) -> torch.Tensor:
        """For each row, the logarithm of the chance of all the tokens that `targets` marks."""

        def summed(states: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
            if self.route.chunks_logits:
                each = chunked_log_chances(self.net, states, wanted)
            else:
                each = log_chances(states.float(), wanted)
            return torch.stack([row.sum() for row in each.split([int(marks.sum()) for marks in targets])])

        return self._at_targets(rows, targets, summed)

    def _at_targets(self, rows: Sequence[np.ndarray], targets: Sequence[np.ndarray], score: Score) -> torch.Tensor:
        """One pass through the model. `score` gets the lines that predict the marked tokens, and those tokens."""
        places = [np.flatnonzero(marks) for marks in targets]
        inputs = [row[: at[-1]] for row, at in zip(rows, places, strict=True)]
        lengths = [len(row) for row in inputs] if self.route.packs else [max(map(len, inputs))] * len(inputs)
        starts = np.cumsum([0, *lengths])
        picked = self._joined([start + at - 1 for start, at in zip(starts, places, strict=False)])
        wanted = self._joined([row[at] for row, at in zip(rows, places, strict=True)])
        return self(lambda: score(self._states(inputs, self.route)[picked], wanted))

    def _states(self, rows: Sequence[np.ndarray], route: Route, layers: set[Layer] | None = None) -> torch.Tensor:
        """A line for each token, padding included: its last hidden state if logits are chunked, else its logits."""
        inputs: dict[str, Any]
        if route.packs:
            inputs = {
                "input_ids": self._joined(rows)[None],
                "position_ids": self._joined([np.arange(len(row)) for row in rows])[None],
                "pack": Pack(Spans.of([len(row) for row in rows], self.device.place), route.kernel, layers),
            }
        else:
            inputs = {"input_ids": padded(rows, 0, self.device.place)}  # no mask: no token sees the padding after it
        output = (self.net.base_model if route.chunks_logits else self.net)(**inputs, use_cache=False)
        return (output.last_hidden_state if route.chunks_logits else output.logits).flatten(0, 1)

    def _joined(self, parts: Sequence[np.ndarray]) -> torch.Tensor:
        return self.device.send(torch.from_numpy(np.concatenate(parts)))

    def generate(self, ids: list[int], **settings: Any) -> list[int]:
        prompt = self.device.send(torch.tensor([ids]))
        with attention_by(self.config, self.own_attention):
            reply = self(lambda: self.net.generate(prompt, attention_mask=torch.ones_like(prompt), **settings))
        return reply[0, len(ids) :].tolist()

    @torch.no_grad()
    def find_route(self, max_length: int, all_agree: Callable[[bool], bool]) -> list[str]:
        """Tries each short cut, since no list of families could cover every model. Warns of each that it gives up."""
        self.eval()
        probe, warnings = _Probe(self, max_length), []

        def passes(trial: Callable[[], str | None], otherwise: str) -> bool:
            objection = objection_of(trial, self.device)
            if all_agree(objection is None):
                return True
            warnings.append(f"{otherwise}: {(objection or 'its trial failed in another process').rstrip('.')}.")
            return False

        route = Route(chunks_logits=True)
        if not passes(partial(probe.compare, route), "This model computes logits for every token, in more memory"):
            route = Route()
        packed = route._replace(packs=True)
        if passes(partial(probe.compare, packed), "This model cannot be packed, so it trains more slowly"):
            route, self.config._attn_implementation = packed, PACKED
            for kernel in kernels_of(self.device):
                faster = packed._replace(kernel=kernel)
                otherwise = f"{kernel.capitalize()} attention cannot take a pack in one call, so a slower way is used"
                trials = (partial(probe.compare_kernel, faster), partial(probe.compare, faster))
                if all(passes(trial, otherwise) for trial in trials):
                    route = faster
                    break
        self.route = route
        self.train()
        return warnings

    def logits(self, rows: Sequence[np.ndarray], route: Route, layers: set[Layer] | None = None) -> torch.Tensor:
        """A line for each token, by that route. `layers` collects what a pack meets."""

        def compute() -> Any:
            # A fault is returned, not raised: it must not leave a sharded model half-way through a pass.
            try:
                states = self._states(rows, route, layers)
                return head_of(self.net)(states) if route.chunks_logits else states.float()
            except Exception as error:
                return error

        with attention_by(self.config, PACKED if route.packs else self.own_attention):
            if isinstance(result := self(compute), Exception):
                raise result
        return result


class _Probe:
    """A few random tokens and the model's own logits for them. Each comparison says what speaks against a route."""

    def __init__(self, decoder: Decoder, max_length: int) -> None:
        """Refuses a model that no route could train."""
        self.decoder, self.max_length, self.config = decoder, max_length, decoder.config.get_text_config()
        self.first, self.other, self.second = (
            np.random.default_rng(seed).integers(2, self.config.vocab_size, length)
            for seed, length in enumerate(_PROBE_LENGTHS)
        )
        # Another shape takes other kernels, which round differently. So do experts, whose shapes follow the tokens.
        self.rough = TOLERANCES[decoder.device.dtype]
        self.exact = self.rough if any("expert" in name for name, _ in decoder.named_parameters()) else 1e-5
        self.plain = decoder.logits([self.second], Route())
        with_another_end = decoder.logits([np.append(self.second[:3], self.first[:3])], Route())
        check_finite(torch.cat([self.plain, with_another_end]), decoder.device)
        if not _are_alike(with_another_end[:3], self.plain[:3], self.exact):
            raise SpotfitError("model: its tokens see those after them, so it is not causal.\nName a decoder.")

    def compare(self, route: Route) -> str | None:
        layers: set[Layer] = set()
        beside, beside_other = (
            self.decoder.logits([row, self.second], route, layers)[len(row) :][: len(self.second)]
            for row in (self.first, self.other)
        )
        if not beside.isfinite().all():
            return "its logits would be NaN or infinite"
        if not _are_alike(beside, beside_other, self.exact):
            return "its samples would see each other"
        if not _are_alike(beside, self.plain, self.rough):
            return "its logits would change"
        if route.packs and not self._keeps_windows(layers):
            return "its attention would lose its window"
        return None

    def compare_kernel(self, route: Route) -> str | None:
        """Tries the kernel alone, as each kind of layer calls it in training. The model's own pass has no gradients."""
        layers: set[Layer] = set()
        try:
            self.decoder.train().logits([self.second], route._replace(kernel=LOOP), layers)  # shows their dropout
        finally:
            self.decoder.eval()
        differences = (difference_from_loop(route.kernel, each, self.decoder.device) for each in layers)
        return next(filter(None, differences), None)

    def _keeps_windows(self, layers: set[Layer]) -> bool:
        """Whether packing keeps every attention window. A few tokens cannot show one that only a mask applies."""
        windows = [name for name in _WINDOWS if 0 < (getattr(self.config, name, None) or 0) < self.max_length]
        return not windows or (windows == ["sliding_window"] and any(each.scoring.window for each in layers))


def _are_alike(logits: torch.Tensor, wanted: torch.Tensor, tolerance: float) -> bool:
    spread = (wanted - wanted.mean(-1, keepdim=True)).norm()
    return logits.shape == wanted.shape and bool((logits - wanted).norm() <= tolerance * spread)
