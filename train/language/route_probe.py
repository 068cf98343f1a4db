"""The short cuts through a causal model, and the trials that show which of them leave its results alone."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from spotfit.errors import SpotfitError
from train.gpu.device import Device
from train.language.attention_kernels import LOOP
from train.language.kernel_trials import difference_from_loop
from train.language.model_checks import TOLERANCES, check_finite
from train.language.packed_attention import Layer
from train.language.weights import blocks_of

_WINDOWS = ("sliding_window", "attention_chunk_size", "window_size")
_MAGNIFIED = 16  # so that the logits reach any cap. A power of two adds no rounding
# In fp16 the largest that does not overflow is used, so that a faint gradient is not rounded to zero.
_FP16_SCALES = (4096.0, 64.0, 1.0, 1 / 64)
# A fused scan may reach its zero by subtracting equal sums, which must not have a causal model refused.
_CANCELLED = 1e-4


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


class RouteProbe:
    """A few random tokens and the model's own logits for them. Each comparison says what speaks against a route.

    Logits alone cannot show what a token sees. Other shapes take other kernels, and experts' shapes follow the tokens,
    so in bf16 rounding moves them as much as a leak does. The gradient from a token that is not seen is exactly zero.
    """

    def __init__(
        self,
        net: Any,
        device: Device,
        logits: Callable[..., torch.Tensor],
        max_length: int,
        all_agree: Callable[[bool], bool],
    ) -> None:
        """Refuses a model that no route could train. `logits` is `Decoder.logits`."""
        self.net, self.device, self.logits, self.max_length = net, device, logits, max_length
        self.config, self.rough, self.all_agree = net.config.get_text_config(), TOLERANCES[device.dtype], all_agree
        self.first, self.second = np.split(np.random.default_rng(0).integers(2, self.config.vocab_size, 15), [9])
        self.plain = logits([self.second], Route())
        check_finite(self.plain, device)
        if not self._is_causal():
            raise SpotfitError("model: its tokens see those after them, so it is not causal.\nName a decoder.")

    def _is_causal(self) -> bool:
        try:
            return self._sees_only(slice(0, 3), [self.second], Route(), _CANCELLED)
        except NotImplementedError:  # with no gradient to go by, the logits have to do
            with_another_end = self.logits([np.append(self.second[:3], self.first[:3])], Route())
            return _are_alike(with_another_end[:3], self.plain[:3], self.rough)

    def compare_head(self, route: Route) -> str | None:
        """Both ways have the same shapes up to the head, so only its own rounding may tell them apart."""
        head, pairs = self.net.get_output_embeddings(), [(self.logits([self.second], route), self.plain)]
        with head.register_forward_pre_hook(lambda _, inputs: (inputs[0] * _MAGNIFIED, *inputs[1:])):
            pairs.append((self.logits([self.second], route), self.logits([self.second], Route())))
        return None if all(self._differ_by_rounding(*pair) for pair in pairs) else "its logits would change"

    def compare_pack(self, route: Route) -> str | None:
        rows = [self.first, self.second, self.first[:3]]
        if not self._sees_only(slice(len(self.first), len(self.first) + len(self.second)), rows, route):
            return "its samples would see each other"
        # Llama 4 scales attention by a token's place in the whole pack, but only from the 8192nd on.
        if getattr(self.config, "attn_temperature_tuning", False) or not self._restarts_positions(route):
            return "its samples' positions would change"
        return self.compare_logits(route)

    def compare_logits(self, route: Route) -> str | None:
        layers: set[Layer] = set()
        beside = self.logits([self.first, self.second], route, layers)[len(self.first) :]
        if not beside.isfinite().all():
            return "its logits would be NaN or infinite"
        if not _are_alike(beside, self.plain, self.rough):
            return "its logits would change"
        return None if self._keeps_windows(layers) else "its attention would lose its window"

    def compare_kernel(self, route: Route) -> str | None:
        """Tries the kernel alone, as each kind of layer calls it in training."""
        layers: set[Layer] = set()
        try:
            self.net.train()  # shows their dropout
            self.logits([self.second], route._replace(kernel=LOOP), layers)
        finally:
            self.net.eval()
        differences = (difference_from_loop(route.kernel, each, self.device) for each in layers)
        return next(filter(None, differences), None)

    def _restarts_positions(self, route: Route) -> bool:
        """Whether a sample enters the first block as it does alone. Positions may have been added to it by then."""
        entered: list[torch.Tensor] = []

        def record(_: Any, inputs: tuple[torch.Tensor, ...], named: dict[str, Any]) -> None:
            entered.append(inputs[0] if inputs else named["hidden_states"])

        with blocks_of(self.net)[0].register_forward_pre_hook(record, with_kwargs=True):
            self.logits([self.second], Route())
            calls = len(entered)  # some models pass through their blocks several times
            self.logits([self.first, self.second], route)
        alone, packed = entered[0], entered[calls]
        return self._differ_by_rounding(packed[tuple(slice(-size, None) for size in alone.shape)], alone)

    def _differ_by_rounding(self, own: torch.Tensor, wanted: torch.Tensor) -> bool:
        """By that of a few operations at the most, and not of a whole model."""
        own, wanted = (each.float().nan_to_num(0, 0, 0) for each in (own, wanted))  # magnified, fp16 may overflow
        tolerance = max(torch.finfo(self.device.dtype).eps, 1e-5)
        return own.shape == wanted.shape and bool((own - wanted).norm() <= tolerance * wanted.norm())

    def _keeps_windows(self, layers: set[Layer]) -> bool:
        """Whether packing keeps every attention window. A few tokens cannot show one that only a mask applies."""
        windows = [name for name in _WINDOWS if 0 < (getattr(self.config, name, None) or 0) < self.max_length]
        return not windows or (windows == ["sliding_window"] and any(each.scoring.window for each in layers))

    def _sees_only(self, tokens: slice, rows: list[np.ndarray], route: Route, allowed: float = 0) -> bool:
        """Whether those tokens' logits have a gradient from no other token, beyond that share of their own."""
        for scale in _FP16_SCALES if self.device.dtype == torch.float16 else (1.0,):
            sizes = self._gradient(tokens, rows, route, scale).abs().amax(1).float()
            own, others = sizes[tokens].max(), torch.cat([sizes[: tokens.start], sizes[tokens.stop :]]).max()
            if self.all_agree(bool(sizes.isfinite().all() & (own > 0))):  # a sharded model needs all for another try
                return bool(others <= allowed * own)
        raise NotImplementedError("its gradients are zero or not finite, so they do not show what each token sees")

    @torch.enable_grad()
    def _gradient(self, tokens: slice, rows: list[np.ndarray], route: Route, scale: float) -> torch.Tensor:
        """Of a random sum of those tokens' logits, with a line for each token's embedding. It may be frozen."""
        nudges: list[torch.Tensor] = []

        def nudged(_: Any, __: Any, embedded: torch.Tensor) -> torch.Tensor:
            nudges.append(torch.zeros_like(embedded, requires_grad=True))
            return embedded + nudges[-1]

        with self.net.get_input_embeddings().register_forward_hook(nudged):
            logits = self.logits(rows, route)[tokens]
        direction = torch.randn(logits.shape, generator=torch.Generator().manual_seed(0))
        (gradient,) = torch.autograd.grad(logits, nudges[0], self.device.send(direction * scale))
        self.net.zero_grad()  # a sharded model gives zeros to the weights that a pass did not reach
        return gradient.flatten(0, 1)


def _are_alike(logits: torch.Tensor, wanted: torch.Tensor, tolerance: float) -> bool:
    spread = (wanted - wanted.mean(-1, keepdim=True)).norm()
    return logits.shape == wanted.shape and bool((logits - wanted).norm() <= tolerance * spread)
