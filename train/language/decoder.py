"""A causal model's loss, by the fastest route that gives this model's own logits."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import torch

from train.engine.task import Loss
from train.gpu.device import Device
from train.language.attention_kernels import Spans
from train.language.kernel_trials import kernels_of
from train.language.logits import chunked_log_chances, chunked_loss, head_of, log_chances, summed_loss
from train.language.micro_batches import padded
from train.language.model_checks import objection_of
from train.language.packed_attention import PACKED, Layer, Pack, attention_by
from train.language.route_probe import Route, RouteProbe
from train.language.router_loss import LARGEST_USUAL_WEIGHT, ROUTER_LOSS, RouterLoss
from train.language.shared_starts import SharedStarts
from train.language.weights import without_head

Score = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


class Decoder(torch.nn.Module):
    """A causal model with its loss and its generation.

    All use of `net` passes through `forward`, where a sharded model gathers its embeddings and head.
    """

    def __init__(self, net: Any, device: Device) -> None:
        super().__init__()
        self.net, self.device, self.route = net, device, Route()
        self.config, self.own_attention = net.config, net.config._attn_implementation
        self.router: RouterLoss | None = None
        self.router_losses: torch.Tensor | None = None
        """One for each row of the latest training pass, until `with_router_loss` takes them."""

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
        """For each row, the logarithm of the chance of all the tokens that `targets` marks.

        The rows come in pairs, whose shared start is computed once if the model can be packed.
        """

        def summed(states: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
            if self.route.chunks_logits:
                each = chunked_log_chances(self.net, states, wanted)
            else:
                each = log_chances(states.float(), wanted)
            return torch.stack([row.sum() for row in each.split([int(marks.sum()) for marks in targets])])

        return self._at_targets(rows, targets, summed, are_pairs=True)

    def with_router_loss(self, loss: Loss, shares: Sequence[float]) -> Loss:
        """Adds the router's loss of the latest pass, if it has one. `shares` are its rows' parts of `loss.count`."""
        of_rows, self.router_losses = self.router_losses, None
        if self.router is None or of_rows is None:
            return loss
        total = (of_rows * self.device.send(torch.tensor(shares, dtype=torch.float32))).sum()
        added = total if self.router.is_in_logged_loss else total - total.detach()  # the same gradient
        return Loss(loss.total + self.router.weight * added, loss.count, {**loss.metrics, ROUTER_LOSS: total.detach()})

    def _at_targets(
        self, rows: Sequence[np.ndarray], targets: Sequence[np.ndarray], score: Score, are_pairs: bool = False
    ) -> torch.Tensor:
        """One pass through the model. `score` gets the lines that predict the marked tokens, and those tokens."""
        places = [np.flatnonzero(marks) for marks in targets]
        # The tokens from the last target on predict nothing, but they count in the router's loss.
        inputs = [row if self.router else row[: at[-1]] for row, at in zip(rows, places, strict=True)]
        lengths = [len(row) for row in inputs]
        lines = lengths if self.route.packs else [max(lengths)] * len(inputs)
        starts = np.cumsum([0, *lines])
        picked = self._joined([start + at - 1 for start, at in zip(starts, places, strict=False)])
        wanted = self._joined([row[at] for row, at in zip(rows, places, strict=True)])
        router = self.router if self.training else None
        shared = SharedStarts.of(inputs, self.device.place) if are_pairs and self.route.packs else None

        def compute() -> tuple[torch.Tensor, torch.Tensor | None]:
            output = self._output(inputs, self.route, with_routers=router is not None, shared=shared)
            of_rows = None
            if router:
                layers = [each[shared.whole] if shared else each for each in output.router_logits]
                of_rows = router.of_samples(layers, lengths, lines)
            return score(_states(output, self.route)[shared.whole[picked] if shared else picked], wanted), of_rows

        result, self.router_losses = self(compute)
        return result

    def _output(
        self,
        rows: Sequence[np.ndarray],
        route: Route,
        layers: set[Layer] | None = None,
        with_routers: bool = False,
        shared: SharedStarts | None = None,
    ) -> Any:
        inputs: dict[str, Any]
        if route.packs:
            ids, positions = self._joined(rows), self._joined([np.arange(len(row)) for row in rows])
            if shared:
                ids, positions = ids[shared.computed], positions[shared.computed]
            pack = Pack(Spans.of([len(row) for row in rows], self.device.place), route.kernel, layers, shared)
            inputs = {"input_ids": ids[None], "position_ids": positions[None], "pack": pack}
        else:
            inputs = {"input_ids": padded(rows, 0, self.device.place)}  # no mask: no token sees the padding after it
        if with_routers:
            inputs["output_router_logits"] = True
        return (without_head(self.net) if route.chunks_logits else self.net)(**inputs, use_cache=False)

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
        probe, warnings = RouteProbe(self.net, self.device, self.logits, max_length, all_agree), []

        def passes(trial: Callable[[], str | None], otherwise: str) -> bool:
            objection = objection_of(trial, self.device)
            if all_agree(objection is None):
                return True
            warnings.append(f"{otherwise}: {(objection or 'its trial failed in another process').rstrip('.')}.")
            return False

        route = Route(chunks_logits=True)
        if not passes(partial(probe.compare_head, route), "This model computes logits for every token, in more memory"):
            route = Route()
        packed = route._replace(packs=True)
        if passes(partial(probe.compare_pack, packed), "This model cannot be packed, so it trains more slowly"):
            route, self.config._attn_implementation = packed, PACKED
            for kernel in kernels_of(self.device):
                faster = packed._replace(kernel=kernel)
                otherwise = f"{kernel.capitalize()} attention cannot take a pack in one call, so a slower way is used"
                trials = (partial(probe.compare_kernel, faster), partial(probe.compare_logits, faster))
                if all(passes(trial, otherwise) for trial in trials):
                    route = faster
                    break
        self.route = route
        self.train()
        return warnings

    @torch.no_grad()
    def find_router(self, weight: float | Literal["auto"]) -> list[str]:
        """Turns on the router's loss, as `train.router_loss` asks. Warns if that cannot be done."""
        router, row = RouterLoss.of(self.net), np.arange(2, 6)
        if router and weight != "auto":
            router = router._replace(weight=weight)

        def trial() -> str | None:
            headless = self.route._replace(chunks_logits=True)  # the head's own sum fails where there is no router
            routers = self._tried(headless, lambda: self._output([row], headless, with_routers=True).router_logits)
            if router and routers:  # a family of experts may have dense members
                router.of_samples(routers, [len(row)], [len(row)])
                self.router = router
            return None

        self.eval()
        objection = objection_of(trial, self.device) if router and router.weight else None
        self.train()
        if objection:
            return [f"This model trains without its router's loss, which cannot be computed: {objection.rstrip('.')}."]
        if not self.router and weight not in ("auto", 0):
            return ["train.router_loss has no effect, as transformers has no loss for a router in this model."]
        if self.router and weight == "auto" and self.router.weight > LARGEST_USUAL_WEIGHT:
            return [
                f"The model's config weights its router's loss by {self.router.weight:g}, so much that it may drown "
                "out your data. To choose the weight, set train.router_loss to a number, such as 0.001."
            ]
        return []

    def logits(self, rows: Sequence[np.ndarray], route: Route, layers: set[Layer] | None = None) -> torch.Tensor:
        """A line for each token, by that route. `layers` collects what a pack meets."""

        def compute() -> torch.Tensor:
            states = _states(self._output(rows, route, layers), route)
            logits = head_of(self.net)(states) if route.chunks_logits else states
            return logits.to(torch.float32, copy=True)  # a sharded model must not return a view

        return self._tried(route, compute)

    def _tried(self, route: Route, action: Callable[[], Any]) -> Any:
        """The result of a pass by that route, which may fail."""

        def caught() -> Any:
            # A fault is returned, not raised: it must not leave a sharded model half-way through a pass.
            try:
                return action()
            except Exception as error:
                return error

        with attention_by(self.config, PACKED if route.packs else self.own_attention):
            if isinstance(result := self(caught), Exception):
                raise result
        return result


def _states(output: Any, route: Route) -> torch.Tensor:
    """A line for each token, padding included: its last hidden state if logits are chunked, else its logits."""
    return (output.last_hidden_state if route.chunks_logits else output.logits).flatten(0, 1)
