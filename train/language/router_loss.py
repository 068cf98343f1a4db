"""The loss that spreads an expert model's tokens evenly over its experts.

transformers takes it over whatever shares a batch. Here each sample has its own, so that packing, micro-batches and the
number of processes do not change it.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import torch

ROUTER_LOSS = "router_loss"  # in metrics.jsonl
LARGEST_USUAL_WEIGHT = 0.1  # most families have 0.001 to 0.02


class RouterLoss(NamedTuple):
    """A model's own formula for that loss, and its weight in the total."""

    formula: Callable[..., torch.Tensor]
    experts_a_token: int
    weight: float
    is_in_logged_loss: bool
    """As in transformers, only if the config asks for it. The logged loss otherwise compares with `eval_loss`."""

    @classmethod
    def of(cls, net: Any) -> Self | None:
        """None if transformers has no such loss for this family."""
        config = net.config.get_text_config()
        formula = getattr(sys.modules[type(net).__module__], "load_balancing_loss_func", None)
        settings = vars(config) | vars(net)  # where the family's own pass reads them
        chosen = settings.get("num_experts_per_tok")
        weight = settings.get("router_aux_loss_coef", settings.get("aux_loss_coef"))
        is_logged = bool(settings.get("output_router_logits"))
        return cls(formula, chosen, weight, is_logged) if formula and chosen and weight is not None else None

    def of_samples(self, layers: Sequence[torch.Tensor], lengths: Sequence[int], lines: Sequence[int]) -> torch.Tensor:
        """One for each sample, from each router's logits. A sample has `lines` of them, of which `lengths` count."""
        # The formula treats all layers' tokens alike. Given them as one layer, it launches few kernels.
        logits = torch.stack(list(layers), 1)
        samples = [each[:length].flatten(0, 1) for each, length in zip(logits.split(lines), lengths, strict=True)]
        return torch.stack([self.formula((each.float(),), logits.shape[-1], self.experts_a_token) for each in samples])
