"""The exponential moving average of the trained weights, for `train.ema`."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import torch

from train.engine.model_shards import own_part

WARM_UP = 9


def decay_at(update: int, most: float) -> float:
    """The decay of an update, counted from 1. It is that of diffusers' `EMAModel`.

    It rises slowly, so that the average of a short run is of its last steps, and not of the untrained weights.
    """
    return 0.0 if update == 1 else min(most, update / (update + WARM_UP))


class WeightAverage:
    """The average of this process's part of the trained weights. It lies beside them, on their device."""

    def __init__(self, parameters: dict[str, torch.nn.Parameter], decay: float) -> None:
        self.parameters, self.decay, self.updates = parameters, decay, 0
        self.tensors = {name: own_part(each).detach().clone() for name, each in parameters.items()}

    def _weights(self) -> list[torch.Tensor]:
        return [own_part(each).detach() for each in self.parameters.values()]

    def update(self) -> None:
        """Call it after each change of the weights."""
        self.updates += 1
        torch._foreach_lerp_(list(self.tensors.values()), self._weights(), 1 - decay_at(self.updates, self.decay))

    def in_the_model(self) -> AbstractContextManager[None]:
        """Has the model hold the average for a while, and then its own weights again."""
        return swapped_in(list(self.tensors.values()), list(self.parameters.values()))


@contextmanager
def swapped_in(others: Sequence[torch.Tensor], parameters: Sequence[torch.nn.Parameter]) -> Iterator[None]:
    """Has this process's part of the fp32 parameters hold other values for a while."""
    _swap(others, parameters)
    try:
        yield
    finally:
        _swap(others, parameters)


def _swap(others: Sequence[torch.Tensor], parameters: Sequence[torch.nn.Parameter]) -> None:
    # In place, since DDP, sharding and compiled code hold on to the weights' memory. By XOR, which is exact and
    # allocates nothing, so it also works right after the GPU has run out of memory.
    for values, parameter in zip(others, parameters, strict=True):
        one, other = own_part(parameter).detach().view(torch.int32), values.view(torch.int32)
        one ^= other
        other ^= one
        one ^= other
