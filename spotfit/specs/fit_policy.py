"""The one order in which a run gives up speed to save memory. The planner and the trainer both follow it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from spotfit.errors import SpotfitError
from spotfit.recipe.schema import Recipe, Sharding, Train
from spotfit.specs.model_sources import ModelSource
from spotfit.specs.task_spec import spec_of

OPTIMIZER_BYTES = {"adamw": 8, "adamw8bit": 2, "adafactor": 0, "prodigy": 16}  # for each trained parameter
AVERAGE_BYTES = 4  # for each, with `train.ema`
STATE_SHARE = 0.75  # of a GPU's memory; activations need the rest


class Fit(NamedTuple):
    """How one process passes its share of a batch through the model."""

    micro_batch: int
    checkpointing: float = 0
    """The share of the blocks whose activations are recomputed in the backward pass."""
    parks_frozen: bool = False
    """The VAE and the encoders' cached outputs stay off the device during the backward pass."""
    tokens: int | None = None
    """For text: the most tokens in a micro-batch. A longer sample goes by itself."""

    def __str__(self) -> str:
        parts = [f"micro-batches of {self.tokens:,} tokens" if self.tokens else f"micro-batch {self.micro_batch}"]
        if self.checkpointing:
            where = f" in {self.checkpointing:.0%} of the blocks" if self.checkpointing < 1 else ""
            parts.append(f"activation checkpointing{where}")
        if self.parks_frozen:
            parts.append("encoders parked between uses")
        return ", ".join(parts)


class Load(NamedTuple):
    """The largest micro-batch of a step."""

    samples: int
    tokens: int | None = None
    """None unless the task's micro-batches are a budget of tokens."""


def recomputed_blocks(share: float, blocks: float) -> int:
    return math.ceil(share * blocks)


class MemoryPlan(NamedTuple):
    """A fit, and how the model is split over the GPUs."""

    fit: Fit
    sharding: Sharding


def optimizer_bytes(optimizer: str, has_ema: bool, weight_bytes: int = 4) -> float:
    """For each trained parameter: the optimizer's state, and the average that is counted and saved with it."""
    return (OPTIMIZER_BYTES[optimizer] + (AVERAGE_BYTES if has_ema else 0)) * weight_bytes / 4


def state_bytes(
    trained_parameters: float, frozen_bytes: float, optimizer: str, weight_bytes: int = 4, has_ema: bool = False
) -> float:
    """The size of what sharding splits: the weights, the gradients and the optimizer's state."""
    for_each = 2 * weight_bytes + optimizer_bytes(optimizer, has_ema, weight_bytes)
    return frozen_bytes + trained_parameters * for_each


@dataclass(frozen=True)
class FitPolicy:
    """What a run may give up on given machines: first micro-batch, then activations, encoders, and whole replicas."""

    batch_size: int
    micro_batch: int | Literal["auto"] = "auto"
    checkpointing: bool | Literal["auto"] = "auto"
    sharding: Sharding | Literal["auto"] = "auto"
    can_park: bool = False
    each_node: int = 1
    """Processes on each node."""
    nodes: int = 1

    @classmethod
    def of(cls, recipe: Recipe, each_node: int, nodes: int) -> Self:
        train = recipe.train
        return cls(
            batch_size=train.batch_size,
            micro_batch=train.micro_batch,
            checkpointing=train.activation_checkpointing,
            sharding="none" if recipe.why_not_sharded else train.sharding,
            can_park=spec_of(recipe).has_frozen_encoders,
            each_node=each_node,
            nodes=nodes,
        )

    def parts(self, sharding: Sharding) -> int:
        """How many parts that sharding splits the model into."""
        return {"none": 1, "node": self.each_node, "full": self.each_node * self.nodes}[sharding]

    def shardings(self) -> list[Sharding]:
        """Those that are allowed, from the fastest to the smallest."""
        if self.sharding != "auto":
            return [self.sharding if self.parts(self.sharding) > 1 else "none"]
        allowed: list[Sharding] = ["none"]
        if self.each_node > 1 and self.nodes > 1:
            allowed.append("node")
        if self.parts("full") > 1:
            allowed.append("full")
        return allowed

    def first_fit(self) -> Fit:
        share = -(-self.batch_size // (self.each_node * self.nodes))
        return Fit(
            share if self.micro_batch == "auto" else min(self.micro_batch, share), int(self.checkpointing is True)
        )

    def first(self, state: float, gpu_memory: float | None) -> MemoryPlan:
        """The plan to start with: the least sharding that leaves activations their share. A CPU has no limit."""
        allowed = self.shardings()
        for sharding in allowed:
            if not gpu_memory or state / self.parts(sharding) <= STATE_SHARE * gpu_memory:
                return MemoryPlan(self.first_fit(), sharding)
        return MemoryPlan(self.first_fit(), allowed[-1])

    @property
    def checkpointing_step(self) -> float:
        """Several processes restart for each step, so they take fewer."""
        return 1 / 8 if self.parts("full") == 1 else 1 / 4

    def after(self, plan: MemoryPlan, load: Load) -> MemoryPlan | None:
        """The plan to try when `plan` has run out of memory on that load. None if nothing is left to give up."""
        fit, sharding = plan
        if self.micro_batch == "auto" and load.tokens:
            if load.samples > 1:  # a power of two, so that the budget does not depend on the batch that has failed
                return MemoryPlan(fit._replace(tokens=1 << ((load.tokens - 1).bit_length() - 1)), sharding)
            fit = fit._replace(tokens=load.tokens)  # the rest makes room for this one sample, and so for no more
        elif self.micro_batch == "auto" and fit.micro_batch > 1:
            smaller_sizes = (size for size in halves(self.first_fit().micro_batch) if size < load.samples)
            return MemoryPlan(fit._replace(micro_batch=next(smaller_sizes, 1)), sharding)
        if self.checkpointing == "auto" and fit.checkpointing < 1:
            return MemoryPlan(fit._replace(checkpointing=min(1, fit.checkpointing + self.checkpointing_step)), sharding)
        if self.can_park and not fit.parks_frozen:
            return MemoryPlan(fit._replace(parks_frozen=True), sharding)
        smaller = [each for each in self.shardings() if self.parts(each) > self.parts(sharding)]
        return MemoryPlan(self.first_fit(), smaller[0]) if smaller else None

    def before(self, fit: Fit, longest: int) -> Fit | None:
        """The fit to try when memory has returned. None if nothing was given up. `longest` is a sample's tokens."""
        first = self.first_fit()
        if fit.parks_frozen:
            return fit._replace(parks_frozen=False)
        if fit.checkpointing > first.checkpointing:
            return fit._replace(checkpointing=max(0, fit.checkpointing - self.checkpointing_step))
        if fit.tokens:
            doubled = 1 << fit.tokens.bit_length()
            return fit._replace(tokens=doubled if doubled < first.micro_batch * longest else None)
        larger = [size for size in halves(first.micro_batch) if size > fit.micro_batch]
        return fit._replace(micro_batch=larger[-1]) if larger else None

    def plans(self, state: float, gpu_memory: float | None, load_of: Callable[[Fit], Load]) -> Iterator[MemoryPlan]:
        """Every plan, in the order in which a run that keeps running out of memory tries them."""
        plan: MemoryPlan | None = self.first(state, gpu_memory)
        while plan:
            yield plan
            plan = self.after(plan, load_of(plan.fit))


def halves(size: int) -> Iterator[int]:
    """The size, its half, and so on down to 1."""
    yield size
    while size > 1:
        size = (size + 1) // 2
        yield size


def _smaller_states(train: Train) -> Iterator[tuple[str, int]]:
    """The settings that keep less for each trained parameter, with the bytes that they save."""
    if train.ema:
        yield "train.ema: false", AVERAGE_BYTES
    for optimizer, size in OPTIMIZER_BYTES.items():
        if size < OPTIMIZER_BYTES[train.optimizer]:
            yield f"train.optimizer: {optimizer}", OPTIMIZER_BYTES[train.optimizer] - size


def nothing_fits(recipe: Recipe, model: ModelSource, what: str, trained_parameters: int | None = None) -> SpotfitError:
    """The error for a run with nothing left to give up. It lists the settings that would take less memory."""
    train, savings = recipe.train, []
    if train.micro_batch not in ("auto", 1):
        savings.append("train.micro_batch: auto")
    if train.activation_checkpointing is False:
        savings.append("train.activation_checkpointing: auto")
    if train.precision == "fp32":
        savings.append("train.precision: auto")
    if train.method == "full":
        for setting, for_each in _smaller_states(train):
            saved = (trained_parameters or 0) * for_each
            savings.append(setting + (f" (saves {saved / 1e9:.1f} GB)" if saved else ""))
    if train.method == "full" and "lora" in spec_of(recipe).methods:
        savings.append("train.method: lora")
    if train.sharding != "full" and not recipe.why_not_sharded:
        savings.append("train.sharding: auto, on several GPUs")
    savings += [*spec_of(recipe).memory_savings(recipe, model), "a GPU with more memory"]
    return SpotfitError("\n  ".join([f"Out of memory {what}. These would need less:", *savings]))
