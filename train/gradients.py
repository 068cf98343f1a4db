"""The gradients of a step, on a replica or on a part of a sharded model, and the scale that keeps fp16's in range."""

import math
from typing import Any

import torch

from train.ranks import ELEMENTS_AT_ONCE, Ranks
from train.sharding import own_part, part_number

ALIGNMENT = 64  # fused kernels are fastest on aligned tensors
STEPS_TO_GROW = 2000


class ReplicaGradients:
    """One buffer: a parameter that the loss does not reach gets zeros, on any number of processes alike."""

    def __init__(self, parameters: list[torch.nn.Parameter], ranks: Ranks) -> None:
        lengths = [-(-each.numel() // ALIGNMENT) * ALIGNMENT for each in parameters]
        self.flat, self.ranks = torch.zeros(sum(lengths), device=ranks.device), ranks
        for parameter, part in zip(parameters, self.flat.split(lengths), strict=True):
            parameter.grad = part[: parameter.numel()].view_as(parameter)

    def clear(self) -> None:
        self.flat.zero_()

    def add_up(self, factor: float) -> float:
        """Sums them over the processes, multiplies them, and returns their norm."""
        self.ranks.add_up(self.flat)
        self.multiply(factor)
        norms = torch.stack([torch.linalg.vector_norm(part) for part in self.flat.split(ELEMENTS_AT_ONCE)])
        return torch.linalg.vector_norm(norms).item()

    def multiply(self, factor: float) -> None:
        if factor != 1:
            self.flat.mul_(factor)


class ShardGradients:
    """`fully_shard` has averaged them during the backward pass."""

    def __init__(self, parameters: list[torch.nn.Parameter], ranks: Ranks) -> None:
        self.parameters, self.ranks = parameters, ranks
        self.replicas = ranks.count // part_number(parameters[0])[1]

    def clear(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def add_up(self, factor: float) -> float:
        for parameter in self.parameters:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
        self.multiply(factor * self.ranks.count)
        own = torch.nn.utils.get_total_norm(self._parts()).item()
        return math.sqrt(self.ranks.total([own * own])[0] / self.replicas)

    def multiply(self, factor: float) -> None:
        torch._foreach_mul_(self._parts(), factor)

    def _parts(self) -> list[torch.Tensor]:
        return [own_part(parameter.grad) for parameter in self.parameters]


class LossScale:
    """GradScaler's rule and state. It would check each process's part alone, where all must decide alike."""

    def __init__(self, is_needed: bool) -> None:
        self.is_needed, self.value, self.good_steps = is_needed, 65536.0 if is_needed else 1.0, 0

    def halve(self) -> None:
        self.value, self.good_steps = self.value / 2, 0

    def count_good_step(self) -> None:
        self.good_steps += self.is_needed
        if self.good_steps == STEPS_TO_GROW:
            self.value, self.good_steps = self.value * 2, 0

    def state(self) -> dict[str, Any]:
        return {"scale": self.value, "_growth_tracker": self.good_steps} if self.is_needed else {}

    def load_state(self, state: dict[str, Any]) -> None:
        if state and self.is_needed:
            self.value, self.good_steps = state["scale"], state["_growth_tracker"]
