"""One optimizer step over a global batch.

Replicas talk only after each has its gradients. One that runs out of memory can therefore start its share again
while the others wait, which DDP's hooks, firing during the backward pass, would turn into a hang.
"""

import gc
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from spotfit.console import log
from spotfit.errors import SpotfitError
from spotfit.recipe.schema import Recipe
from train.data.loader import Batch
from train.data.plan import mixed
from train.data.skips import LOAD_FAULTS
from train.gpu.device import Device, is_out_of_memory
from train.gpu.fitting import (
    STATE_BYTES,
    Fit,
    NeedsRefit,
    Refit,
    describe,
    first_fit,
    nothing_fits,
    shardings,
    smaller_fit,
)
from train.gradients import LossScale, ReplicaGradients, ShardGradients
from train.optimizers import learning_rate, make_optimizer
from train.ranks import Ranks
from train.sharding import own_part, sharded_like
from train.tasks.task import Task

MAX_NON_FINITE_STEPS = 5


@dataclass
class StepResult:
    loss: float | None
    """None if the weights were left alone: no sample could be loaded, or the loss was not finite."""
    lr: float
    grad_norm: float | None
    faults: list[str | None]
    """For each slot of the global batch, why its sample could not be loaded."""
    signals: dict[str, float]
    """The sums of what each process sent along."""


class Stepper:
    def __init__(
        self, task: Task, recipe: Recipe, device: Device, ranks: Ranks, schedule_steps: int, refit: Refit | None = None
    ) -> None:
        self.task, self.recipe, self.device, self.ranks = task, recipe, device, ranks
        self.schedule_steps, self.refit, self.is_sharded = schedule_steps, refit, task.sharding != "none"
        self.parameters = {name: each for name, each in task.model.named_parameters() if each.requires_grad}
        trained = list(self.parameters.values())
        self.size = sum(map(torch.numel, trained))
        self.gradients = (ShardGradients if self.is_sharded else ReplicaGradients)(trained, ranks)
        self.optimizer = make_optimizer(recipe.train, trained)
        self.scale = LossScale(is_needed=device.dtype == torch.float16)
        self.fits = [refit.fit if refit else first_fit(recipe, ranks.count)] * ranks.count
        self.non_finite_steps = 0

    def step(self, batch: Batch, step: int, signals: dict[str, float]) -> StepResult:
        train = self.recipe.train
        lr = learning_rate(train, step, self.schedule_steps)
        while True:
            totals, faults = self._exchange(signals | self._fitted_gradients(batch, step), batch)
            loss, count = totals.pop("loss"), totals["count"]
            if not count:
                return StepResult(None, lr, None, faults, totals)
            factor = self.task.nominal_count / count / self.scale.value
            norm = self.gradients.add_up(factor) if math.isfinite(loss) else math.nan
            if math.isfinite(norm):
                break
            if not (math.isfinite(loss) and self.scale.value > 1):
                self._count_non_finite(step, batch)
                return StepResult(None, lr, None, faults, totals)
            self.scale.halve()  # fp16 overflowed: the same batch again

        if 0 < train.max_grad_norm < norm:
            self.gradients.multiply(train.max_grad_norm / norm)
        for group in self.optimizer.param_groups:
            group["lr"] = lr
        self.optimizer.step()
        self.scale.count_good_step()
        self.non_finite_steps = 0
        return StepResult(loss / count, lr, norm, faults, totals)

    def losses(self, samples: Sequence[Any]) -> Iterator[tuple[torch.Tensor, float]]:
        """Sharded processes must all pass through the model equally often."""
        fit = self.fits[self.ranks.rank]
        own = len(self.task.micro_batches(samples, fit)) if self.is_sharded else 0
        idle = int(self.ranks.most(own)) - own if self.is_sharded else 0
        yield from self.task.losses(samples, fit)
        yield from ((self.task.idle_loss(), 0) for _ in range(idle))

    def _fitted_gradients(self, batch: Batch, step: int) -> dict[str, float]:
        while True:
            try:
                return self._own_gradients(batch, step)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            gc.collect()  # outside the handler, whose traceback holds the activations
            self.device.release_memory()
            self._back_off(step)

    def _back_off(self, step: int) -> None:
        recipe, count, fit = self.recipe, self.ranks.count, self.fits[self.ranks.rank]
        if smaller := smaller_fit(fit, recipe, count):
            if self.is_sharded:
                raise NeedsRefit(Refit(smaller, self.task.sharding))
            log.warning("Out of memory at step %d. Trying %s; the global batch stays.", step, describe(smaller))
            self.fits[self.ranks.rank] = smaller
            return
        allowed = shardings(recipe, count // recipe.compute.nodes, recipe.compute.nodes)
        for more in allowed[allowed.index(self.task.sharding) + 1 :]:
            raise NeedsRefit(Refit(first_fit(recipe, count), more))
        raise nothing_fits(recipe, f"even with {describe(fit)}", self.size)

    def _own_gradients(self, batch: Batch, step: int) -> dict[str, float]:
        self.gradients.clear()
        # Layer dropout is the only user of the global generator. Seeded by step, it has no state to carry.
        torch.manual_seed(int(mixed(self.recipe.train.seed, step, self.ranks.rank)[0]))
        # The optimizer allocates its state in its first step, where running out could not be undone.
        needs_room = self.device.is_gpu and not self.optimizer.state
        held = sum(own_part(each).numel() for each in self.parameters.values()) if needs_room else 0
        room = torch.empty(held * STATE_BYTES[self.recipe.train.optimizer], dtype=torch.uint8, device=self.device.place)
        total, count = torch.zeros((), dtype=torch.float64, device=self.device.place), 0.0
        for loss, weight in self.losses(batch.samples):
            (loss / self.task.nominal_count * self.scale.value).backward()
            total += loss.detach()
            count += weight
        del room
        return {"loss": total.item(), "count": count}

    def _exchange(self, figures: dict[str, float], batch: Batch) -> tuple[dict[str, float], list[str | None]]:
        slots, fits, width = [0.0] * len(batch.ids), [0.0] * (3 * self.ranks.count), len(Fit._fields)
        for slot, fault in batch.faults.items():
            slots[slot] = LOAD_FAULTS.index(fault) + 1
        fits[width * self.ranks.rank : width * (self.ranks.rank + 1)] = self.fits[self.ranks.rank]
        totals = self.ranks.total([*fits, *slots, *figures.values()])
        fits, slots, sums = totals[: len(fits)], totals[len(fits) : -len(figures)], totals[-len(figures) :]
        self.fits = [Fit(int(fits[at]), bool(fits[at + 1]), bool(fits[at + 2])) for at in range(0, len(fits), width)]
        return dict(zip(figures, sums, strict=True)), [LOAD_FAULTS[int(at) - 1] if at else None for at in slots]

    def _count_non_finite(self, step: int, batch: Batch) -> None:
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
        """This process's part of the weights and of the optimizer's tensors, and the rest as JSON."""
        entries = {
            f"{name}/{key}": value
            for name, parameter in self.parameters.items()
            for key, value in self.optimizer.state.get(parameter, {}).items()
        }
        tensors = {key: own_part(value) for key, value in entries.items() if isinstance(value, torch.Tensor)}
        rest = {
            "optimizer": {key: value for key, value in entries.items() if key not in tensors},
            "scaler": self.scale.state(),
            "fits": self.fits,
            "fits_found_for": self._fit_depends_on(),
        }
        return {name: own_part(each) for name, each in self.parameters.items()}, tensors, rest

    @torch.no_grad()
    def load_state(
        self, weights: dict[str, torch.Tensor], tensors: dict[str, torch.Tensor], rest: dict[str, Any]
    ) -> None:
        for name, parameter in self.parameters.items():
            own_part(parameter).copy_(weights[name])
        for key, value in (rest["optimizer"] | tensors).items():
            name, _, field = key.rpartition("/")
            if isinstance(value, torch.Tensor):
                value = sharded_like(self.parameters[name], value.to(self.device.place, copy=True))
            self.optimizer.state[self.parameters[name]][field] = value
        self.scale.load_state(rest["scaler"])
        # The micro-batch decides the order of additions, so on the same hardware it must be the same again.
        if rest["fits_found_for"] == self._fit_depends_on() and not (self.refit and self.is_sharded):
            self.fits = [Fit(*fit) for fit in rest["fits"]]
