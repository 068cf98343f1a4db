"""The gradients of a step, on a replica or on a part of a sharded model, and the scale that keeps fp16's in range."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import torch

from train.engine.model_shards import own_part, part_number
from train.engine.ranks import Ranks
from train.engine.task import Loss

FIRST_SCALE = 65536.0
STEPS_TO_GROW = 2000


class Gradients(ABC):
    """Runs the backward passes, during which the processes average their gradients.

    A parameter that no loss reaches gets zeros, on any number of processes alike.
    """

    def __init__(self, parameters: list[torch.nn.Parameter], ranks: Ranks) -> None:
        self.parameters, self.ranks = parameters, ranks

    @abstractmethod
    def passes(self, micro_batches: int) -> int:
        """How often this process must pass through the model, so that no other waits for it in vain."""

    @abstractmethod
    def clear(self) -> None: ...

    @abstractmethod
    def backward(self, losses: Iterator[Loss], factor: float, is_last: bool) -> Loss:
        """Takes the next loss, and adds its gradients times `factor`."""

    @abstractmethod
    def norm(self) -> float: ...

    def multiply(self, factor: float) -> None:
        if factor != 1:
            torch._foreach_mul_(self.own_parts(), factor)

    def own_parts(self) -> list[torch.Tensor]:
        for parameter in self.parameters:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
        return [own_part(parameter.grad) for parameter in self.parameters]


class _NextLoss(torch.nn.Module):
    """A task's whole way to a micro-batch's loss, as the one forward call that DDP needs to see."""

    def __init__(self, parameters: list[torch.nn.Parameter]) -> None:
        super().__init__()
        self.trained = torch.nn.ParameterList(parameters)

    def forward(self, losses: Iterator[Loss]) -> Loss:
        return next(losses)


class ReplicaGradients(Gradients):
    """The gradients of a whole replica. DDP exchanges them while the step's last backward pass runs."""

    def __init__(self, parameters: list[torch.nn.Parameter], ranks: Ranks) -> None:
        super().__init__(parameters, ranks)
        self.clear()  # DDP moves gradients that exist into its buckets; later ones would take their memory twice
        self.next_loss = ranks.accelerator.prepare(_NextLoss(parameters)) if ranks.count > 1 else next

    def passes(self, micro_batches: int) -> int:
        return max(1, micro_batches)

    def clear(self) -> None:
        torch._foreach_zero_(self.own_parts())

    def backward(self, losses: Iterator[Loss], factor: float, is_last: bool) -> Loss:
        with nullcontext() if is_last else self.ranks.accelerator.no_sync(self.next_loss):
            loss = self.next_loss(losses)
            self.ranks.accelerator.backward(loss.total * factor)
        return loss

    def norm(self) -> float:
        return _norm(self.own_parts())


class ShardGradients(Gradients):
    """The gradients of one part of a model. `fully_shard` exchanges them in every backward pass."""

    def passes(self, micro_batches: int) -> int:
        return int(self.ranks.most(micro_batches))

    def clear(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def backward(self, losses: Iterator[Loss], factor: float, is_last: bool) -> Loss:
        loss = next(losses)
        self.ranks.accelerator.backward(loss.total * factor)
        return loss

    def norm(self) -> float:
        replicas = self.ranks.count // part_number(self.parameters[0])[1]
        return math.sqrt(self.ranks.total([_norm(self.own_parts()) ** 2])[0] / replicas)


def _norm(tensors: list[torch.Tensor]) -> float:
    return torch.linalg.vector_norm(torch.stack(torch._foreach_norm(tensors))).item()


class LossScale:
    """The factor that lifts fp16's gradients out of underflow. It has the rule and the state of torch's GradScaler.

    That one drops a batch that overflows, and a sharded process would decide from its own part alone.
    """

    def __init__(self, is_needed: bool) -> None:
        self.is_needed, self.good_steps = is_needed, 0
        self.value = FIRST_SCALE if is_needed else 1.0

    def halve(self) -> None:
        self.value, self.good_steps = self.value / 2, 0

    def count_good_step(self) -> None:
        if self.is_needed:
            self.good_steps += 1
        if self.good_steps == STEPS_TO_GROW:
            self.value, self.good_steps = self.value * 2, 0

    def state(self) -> dict[str, Any]:
        return {"scale": self.value, "_growth_tracker": self.good_steps} if self.is_needed else {}

    def load_state(self, state: dict[str, Any]) -> None:
        if state and self.is_needed:
            self.value, self.good_steps = state["scale"], state["_growth_tracker"]
