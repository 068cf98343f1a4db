"""One optimizer step over a global batch.

Processes talk only after each has its gradients. One that runs out of memory can therefore start its share again
while the others wait, which DDP's hooks, firing during the backward pass, would turn into a hang.
"""

import gc
import math
from dataclasses import dataclass
from typing import Any

import torch

from spotfit.console import log
from spotfit.errors import SpotfitError
from spotfit.recipe.schema import Recipe
from train.data.loader import Batch
from train.data.plan import mixed
from train.gpu.device import Device, is_out_of_memory
from train.gpu.fitting import Fit, describe, first_fit, nothing_fits, smaller_fit
from train.optimizers import STATE_BYTES, learning_rate, make_optimizer
from train.ranks import ELEMENTS_AT_ONCE, Ranks
from train.tasks.task import Task

MAX_NON_FINITE_STEPS = 5
ALIGNMENT = 64  # fused kernels are fastest on aligned tensors


@dataclass
class StepResult:
    loss: float | None
    """None if the weights were left alone: no sample could be decoded, or the loss was not finite."""
    lr: float
    grad_norm: float | None
    trained: list[bool]
    """For each slot of the global batch, whether its sample could be loaded."""
    signals: list[float]
    """The sums of what each process sent along."""


class Stepper:
    def __init__(self, task: Task, recipe: Recipe, device: Device, ranks: Ranks, schedule_steps: int) -> None:
        self.task, self.recipe, self.device, self.ranks = task, recipe, device, ranks
        self.schedule_steps = schedule_steps
        self.parameters = {name: each for name, each in task.model.named_parameters() if each.requires_grad}
        self.size = sum(each.numel() for each in self.parameters.values())
        self.gradients = self._flat_gradients()
        self.optimizer = make_optimizer(recipe.train, list(self.parameters.values()))
        self.scaler = torch.amp.GradScaler(device.place.type, enabled=device.dtype == torch.float16)
        self.fits = [first_fit(recipe, ranks.count)] * ranks.count
        self.non_finite_steps = 0

    def _flat_gradients(self) -> torch.Tensor:
        """One buffer: a parameter that the loss does not reach gets zeros, on any number of processes alike."""
        lengths = [-(-each.numel() // ALIGNMENT) * ALIGNMENT for each in self.parameters.values()]
        flat = torch.zeros(sum(lengths), device=self.device.place)
        for parameter, part in zip(self.parameters.values(), flat.split(lengths), strict=True):
            parameter.grad = part[: parameter.numel()].view_as(parameter)
        return flat

    def step(self, batch: Batch, step: int, signals: list[float]) -> StepResult:
        train = self.recipe.train
        lr = learning_rate(train, step, self.schedule_steps)
        while True:
            loss, count, trained, totals = self._exchange(*self._fitted_gradients(batch, step), batch, signals)
            if not count:
                return StepResult(None, lr, None, trained, totals)
            norm = self._averaged_gradients(count) if math.isfinite(loss) else math.nan
            if math.isfinite(norm):
                break
            if math.isfinite(loss) and self.scaler.get_scale() > 1:
                self.scaler.update()  # fp16 overflowed: the same batch again, at half the scale
                continue
            self._count_non_finite(step, batch, has_unscaled=math.isfinite(loss))
            return StepResult(None, lr, None, trained, totals)

        if 0 < train.max_grad_norm < norm:
            self.gradients.mul_(train.max_grad_norm / norm)
        for group in self.optimizer.param_groups:
            group["lr"] = lr
        self.optimizer.step()
        self.scaler.update()
        self.non_finite_steps = 0
        return StepResult(loss / count, lr, norm, trained, totals)

    def _fitted_gradients(self, batch: Batch, step: int) -> tuple[float, float]:
        while True:
            fit = self.fits[self.ranks.rank]
            try:
                return self._own_gradients(batch, step, fit)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            gc.collect()  # outside the handler, whose traceback holds the activations
            self.device.release_memory()
            if not (smaller := smaller_fit(fit, self.recipe, self.ranks.count)):
                raise nothing_fits(self.recipe, f"even with {describe(fit)}", self.size)
            log.warning("Out of memory at step %d. Trying %s; the global batch stays.", step, describe(smaller))
            self.fits[self.ranks.rank] = smaller

    def _own_gradients(self, batch: Batch, step: int, fit: Fit) -> tuple[float, float]:
        self.gradients.zero_()
        # Layer dropout is the only user of the global generator. Seeded by step, it has no state to carry.
        torch.manual_seed(int(mixed(self.recipe.train.seed, step, self.ranks.rank)[0]))
        # The optimizer allocates its state in its first step, where running out could not be undone.
        state_bytes = 0 if self.optimizer.state else self.size * STATE_BYTES[self.recipe.train.optimizer]
        room = torch.empty(state_bytes * self.device.is_gpu, dtype=torch.uint8, device=self.device.place)
        total, count = torch.zeros((), dtype=torch.float64, device=self.device.place), 0.0
        for loss, weight in self.task.losses(batch.samples, fit):
            self.scaler.scale(loss / self.task.nominal_count).backward()
            total += loss.detach()
            count += weight
        del room
        return total.item(), count

    def _exchange(
        self, loss: float, count: float, batch: Batch, signals: list[float]
    ) -> tuple[float, float, list[bool], list[float]]:
        slots, fits, width = [0.0] * len(batch.ids), [0.0] * (3 * self.ranks.count), len(Fit._fields)
        for sample in batch.samples:
            slots[sample.slot] = 1
        fits[width * self.ranks.rank : width * (self.ranks.rank + 1)] = self.fits[self.ranks.rank]
        loss, count, *rest = self.ranks.total([loss, count, *slots, *fits, *signals])
        slots, fits, totals = (
            rest[: len(slots)],
            rest[len(slots) : -len(signals) or None],
            rest[len(slots) + len(fits) :],
        )
        self.fits = [Fit(int(fits[at]), bool(fits[at + 1]), bool(fits[at + 2])) for at in range(0, len(fits), width)]
        return loss, count, [bool(slot) for slot in slots], totals

    def _averaged_gradients(self, count: float) -> float:
        """Returns their norm."""
        self.ranks.add_up(self.gradients)
        if count != self.task.nominal_count:
            self.gradients.mul_(self.task.nominal_count / count)
        self.scaler.scale(self.gradients[:1])  # a process with no sample has not started its scaler yet
        self.scaler.unscale_(self.optimizer)
        norms = torch.stack([torch.linalg.vector_norm(part) for part in self.gradients.split(ELEMENTS_AT_ONCE)])
        return torch.linalg.vector_norm(norms).item()

    def _count_non_finite(self, step: int, batch: Batch, has_unscaled: bool) -> None:
        if has_unscaled:
            self.scaler.update(self.scaler.get_scale())
        self.non_finite_steps += 1
        if self.ranks.is_first:
            log.warning("Step %d has no finite loss, so its %d samples change nothing.", step, len(batch.ids))
        if self.non_finite_steps >= MAX_NON_FINITE_STEPS:
            raise SpotfitError(
                f"The loss has not been finite for {MAX_NON_FINITE_STEPS} steps, up to step {step}. "
                "No checkpoint holds them.\n"
                "Start a new run with a lower train.lr, or resume with train.precision set to bf16 or fp32."
            )

    def _fit_depends_on(self) -> list[Any]:
        train, place = self.recipe.train, self.device.place
        name = torch.cuda.get_device_name(place) if self.device.is_gpu else "cpu"
        return [name, self.ranks.count, str(self.device.dtype), train.micro_batch, train.activation_checkpointing]

    def state(self) -> tuple[dict[str, torch.Tensor], dict[str, torch.Tensor], dict[str, Any]]:
        """The weights, the optimizer's tensors, and the rest as JSON."""
        entries = {
            f"{name}/{key}": value
            for name, parameter in self.parameters.items()
            for key, value in self.optimizer.state.get(parameter, {}).items()
        }
        tensors = {key: value for key, value in entries.items() if isinstance(value, torch.Tensor)}
        rest = {
            "optimizer": {key: value for key, value in entries.items() if key not in tensors},
            "scaler": self.scaler.state_dict(),
            "fits": self.fits,
            "fits_found_for": self._fit_depends_on(),
        }
        return dict(self.parameters), tensors, rest

    @torch.no_grad()
    def load_state(
        self, weights: dict[str, torch.Tensor], tensors: dict[str, torch.Tensor], rest: dict[str, Any]
    ) -> None:
        for name, parameter in self.parameters.items():
            parameter.copy_(weights[name])
        for key, value in (rest["optimizer"] | tensors).items():
            name, _, field = key.rpartition("/")
            is_tensor = isinstance(value, torch.Tensor)
            self.optimizer.state[self.parameters[name]][field] = (
                value.to(self.device.place, copy=True) if is_tensor else value
            )
        if rest["scaler"] and self.scaler.is_enabled():
            self.scaler.load_state_dict(rest["scaler"])
        # The micro-batch decides the order of additions, so on the same hardware it must be the same again.
        if rest["fits_found_for"] == self._fit_depends_on():
            self.fits = [Fit(*fit) for fit in rest["fits"]]
