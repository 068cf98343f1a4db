"""One optimizer step over a global batch."""

import gc
import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from spotfit.console import log
from spotfit.errors import SpotfitError
from spotfit.specs.fit_policy import OPTIMIZER_BYTES, Fit, Load
from train.data.batch_loader import Batch
from train.data.batch_plan import mixed
from train.engine.fit_keeper import FitKeeper
from train.engine.gradients import LossScale, ReplicaGradients, ShardGradients
from train.engine.model_shards import own_part, sharded_like
from train.engine.optimizers import learning_rate, make_optimizer, rate_estimates, real_rate
from train.engine.ranks import Ranks
from train.engine.task import Loss, Task
from train.engine.weight_average import WeightAverage
from train.gpu.device import Device
from train.gpu.gpu_errors import first_line, is_out_of_memory, is_surely_out_of_memory
from train.session import Session

MAX_NON_FINITE_STEPS = 5
AVERAGE = "ema"  # a checkpoint holds a weight's average under this name, among its optimizer's tensors


class Signals(NamedTuple):
    """What each process sends along with its loss. All of them get the sums, and so decide alike."""

    stop: float = 0
    """Whether it has been asked to stop."""
    final: float = 0
    """Whether no later start is planned."""
    data_wait: float = 0
    storage_wait: float = 0
    cut: float = 0
    """Samples that were too long."""
    tokens_lost: float = 0


class _Sums(NamedTuple):
    """A step's figures, of one process or of all."""

    loss: float
    counted: float
    metrics: dict[str, float]


@dataclass
class StepResult:
    """What a step did, the same on every process."""

    loss: float | None
    """None if the weights were left alone: no sample could be loaded, or the loss was not finite."""
    lr: float
    grad_norm: float | None
    faults: dict[int, str]
    """Why a sample could not be loaded, by its slot in the global batch."""
    signals: Signals
    metrics: dict[str, float]
    fit_figures: dict[str, float]
    """What this process gave up to fit the step in memory."""


class Stepper:
    """Owns the optimizer, the weights' average, and the fit with which this process's samples pass the model."""

    def __init__(self, task: Task, session: Session, device: Device, ranks: Ranks) -> None:
        self.task, self.session, self.recipe, self.device, self.ranks = task, session, session.recipe, device, ranks
        self.is_sharded = task.sharding != "none"
        self.parameters = {name: each for name, each in task.model.named_parameters() if each.requires_grad}
        trained = list(self.parameters.values())
        self.size = sum(map(torch.numel, trained))
        self.gradients = (ShardGradients if self.is_sharded else ReplicaGradients)(trained, ranks)
        self.optimizer = make_optimizer(self.recipe.train, trained)
        self.average = WeightAverage(self.parameters, self.recipe.train.ema) if self.recipe.train.ema else None
        self.scale = LossScale(is_needed=device.dtype == torch.float16)
        self.keeper = FitKeeper(session, device, ranks, task.sharding)
        self.load = Load(0)
        """The largest micro-batch of the latest step."""
        self.non_finite_steps = 0

    @property
    def fit(self) -> Fit:
        return self.keeper.fit

    def exported_weights(self) -> AbstractContextManager[None]:
        """Within it the model holds the weights that users get: with `train.ema`, the average."""
        return self.average.in_the_model() if self.average else nullcontext()

    def step(self, batch: Batch, step: int, own_signals: Signals) -> StepResult:
        """Trains on the batch. Every process must call it, each with its own share."""
        self.task.look_ahead(batch)
        self.keeper.begin_step(step)
        result = self._step(batch, step, own_signals)
        self.keeper.end_step(step, self.load)
        return result

    def _step(self, batch: Batch, step: int, own_signals: Signals) -> StepResult:
        frozen = self.session.frozen
        lr = learning_rate(self.recipe.train, step, frozen.schedule_steps, frozen.warmup_steps)
        while True:
            sums, signals, faults = self._exchange(self._fitted_gradients(batch, step), own_signals, batch)
            result = StepResult(
                None, real_rate(self.optimizer, lr), None, faults, signals, sums.metrics, self._fit_figures()
            )
            if not sums.counted:
                return result
            # The processes have averaged their gradients, each of which was scaled, and divided by the nominal count.
            factor = self.task.nominal_count / sums.counted / self.scale.value
            self.gradients.multiply(factor * self.ranks.count)
            norm = self.gradients.norm()
            if math.isfinite(sums.loss) and math.isfinite(norm):
                self._update_weights(lr, norm)
                result.loss, result.grad_norm = sums.loss / sums.counted, norm
                return result
            has_overflowed = math.isfinite(sums.loss) and self.scale.value > 1
            if not has_overflowed:
                self._count_non_finite(step, batch)
                return result
            self.scale.halve()  # and the same batch again

    def _fit_figures(self) -> dict[str, float]:
        fit = self.fit
        savings = {"micro_batch_tokens": fit.tokens, "checkpointing": fit.checkpointing}
        in_use = {name: value for name, value in savings.items() if value}
        return {"micro_batch": self.load.samples if fit.tokens else fit.micro_batch, **in_use}

    def _update_weights(self, lr: float, norm: float) -> None:
        if 0 < (most := self.recipe.train.max_grad_norm) < norm:
            self.gradients.multiply(most / norm)
        for group in self.optimizer.param_groups:
            group["lr"] = lr
        self.optimizer.step()
        if self.average:
            self.average.update()
        self.scale.count_good_step()
        self.non_finite_steps = 0

    def _padded_losses(self, samples: Sequence[Any]) -> tuple[Iterator[Loss], int]:
        """The samples' losses, then idle ones for as long as other processes need this one, and how many in all."""
        own = len(self.task.micro_batches(samples, self.fit))
        passes = self.gradients.passes(own)

        def losses() -> Iterator[Loss]:
            yield from self.task.losses(samples, self.fit)
            for _ in range(passes - own):
                yield Loss(self.task.idle_loss(), 0)

        return losses(), passes

    def losses(self, samples: Sequence[Any]) -> Iterator[Loss]:
        """The losses of samples that are only scored. Every process must ask."""
        return self._padded_losses(samples)[0]

    def _fitted_gradients(self, batch: Batch, step: int) -> _Sums:
        while True:
            self.load = self._largest_load(batch)
            try:
                return self._own_gradients(batch, step)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if not is_surely_out_of_memory(error):
                    log.warning("This is taken for a lack of memory: %s", first_line(error))
            gc.collect()  # outside the handler, whose traceback holds the activations
            self.device.release_memory()
            self.keeper.back_off(step, self.load, self.size)

    def _largest_load(self, batch: Batch) -> Load:
        loads = (
            Load(len(each), self.task.tokens_in(each)) for each in self.task.micro_batches(batch.samples, self.fit)
        )
        return max(loads, key=lambda load: load.tokens or load.samples, default=Load(0))

    def _own_gradients(self, batch: Batch, step: int) -> _Sums:
        self.gradients.clear()
        # Layer dropout is the only user of the global generator. Seeded by step, it has no state to carry.
        self.device.seed(int(mixed(self.recipe.train.seed, step, self.ranks.rank)[0]))
        total, count = torch.zeros((), dtype=torch.float64, device=self.device.place), 0.0
        metrics: dict[str, float | torch.Tensor] = dict.fromkeys(self.task.metric_names, 0.0)
        with self.room_for_optimizer():
            losses, passes = self._padded_losses(batch.samples)
            for number in range(1, passes + 1):
                loss = self.gradients.backward(losses, self.scale.value / self.task.nominal_count, number == passes)
                total += loss.total.detach()
                count += loss.count
                for name, value in loss.metrics.items():
                    metrics[name] += value
        return _Sums(total.item(), count, {name: float(value) for name, value in metrics.items()})

    @contextmanager
    def room_for_optimizer(self) -> Iterator[None]:
        """Holds as much memory as the optimizer's state, until it has one. Running out in its step cannot be undone."""
        if self.optimizer.state or not self.device.is_gpu:
            yield
            return
        held = sum(own_part(each).numel() for each in self.parameters.values())
        size = held * OPTIMIZER_BYTES[self.recipe.train.optimizer]
        room = torch.empty(size, dtype=torch.uint8, device=self.device.place)
        try:
            yield
        finally:
            del room

    def _exchange(self, own: _Sums, signals: Signals, batch: Batch) -> tuple[_Sums, Signals, dict[int, str]]:
        """Adds up all processes' figures in one message. Only a step with faulty samples takes a second."""
        loss, count, fault_count, *rest = self.ranks.total(
            [own.loss, own.counted, len(batch.faults), *signals, *own.metrics.values()]
        )
        metrics = dict(zip(own.metrics, rest[len(signals) :], strict=True))
        for name in self.task.mean_metrics:
            mean = metrics.pop(name) / count if count else math.nan
            if math.isfinite(mean):  # JSON has no NaN
                metrics[name] = mean
        faults = dict(self.ranks.joined(list(batch.faults.items()))) if fault_count else {}
        return _Sums(loss, count, metrics), Signals(*rest[: len(signals)]), faults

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
            "rate_estimates": rate_estimates(self.optimizer),
            "scaler": self.scale.state(),
            **self.keeper.state(),
        }
        if self.average:
            tensors |= {f"{name}/{AVERAGE}": each for name, each in self.average.tensors.items()}
            rest["ema_updates"] = self.average.updates
        return {name: own_part(each) for name, each in self.parameters.items()}, tensors, rest

    @torch.no_grad()
    def load_state(
        self, weights: dict[str, torch.Tensor], tensors: dict[str, torch.Tensor], rest: dict[str, Any]
    ) -> None:
        for name, parameter in self.parameters.items():
            own_part(parameter).copy_(weights[name])
        if self.average:
            self.average.updates = rest["ema_updates"]
            for name, average in self.average.tensors.items():
                average.copy_(tensors.pop(f"{name}/{AVERAGE}"))
        self.optimizer.param_groups[0].update(rest.get("rate_estimates", {}))
        for key, value in (rest["optimizer"] | tensors).items():
            name, _, field = key.rpartition("/")
            if isinstance(value, torch.Tensor):
                value = sharded_like(self.parameters[name], value.to(self.device.place, copy=True))
            self.optimizer.state[self.parameters[name]][field] = value
        self.scale.load_state(rest["scaler"])
        self.keeper.load_state(rest)
