"""The one order in which a run gives up speed to save memory. The planner and the trainer both follow it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from spotfit.errors import SpotfitError
from spotfit.recipe.schema import Recipe, Sharding
from spotfit.specs.model_sources import ModelSource
from spotfit.specs.task_spec import spec_of

OPTIMIZER_BYTES = {"adamw": 8, "adamw8bit": 2, "adafactor": 0}  # for each trained parameter
STATE_SHARE = 0.75  # of a GPU's memory; activations need the rest


class Fit(NamedTuple):
    """How one process passes its share of a batch through the model."""

    micro_batch: int
    checkpointing: bool = False
    parks_frozen: bool = False
    """The frozen parts and their cached outputs stay off the device during the backward pass."""

    def __str__(self) -> str:
        parts = [f"micro-batch {self.micro_batch}"]
        if self.checkpointing:
            parts.append("activation checkpointing")
        if self.parks_frozen:
            parts.append("encoders parked between uses")
        return ", ".join(parts)


class MemoryPlan(NamedTuple):
    """A fit, and how the model is split over the GPUs."""

    fit: Fit
    sharding: Sharding


def state_bytes(trained_parameters: float, frozen_bytes: float, optimizer: str, weight_bytes: int = 4) -> float:
    """The size of what sharding splits: the weights, the gradients and the optimizer's state."""
    for_each = 2 * weight_bytes + OPTIMIZER_BYTES[optimizer] * weight_bytes / 4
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
        return Fit(share if self.micro_batch == "auto" else min(self.micro_batch, share), self.checkpointing is True)

    def first(self, state: float, gpu_memory: float | None) -> MemoryPlan:
        """The plan to start with: the least sharding that leaves activations their share. A CPU has no limit."""
        allowed = self.shardings()
        for sharding in allowed:
            if not gpu_memory or state / self.parts(sharding) <= STATE_SHARE * gpu_memory:
                return MemoryPlan(self.first_fit(), sharding)
        return MemoryPlan(self.first_fit(), allowed[-1])

    def after(self, plan: MemoryPlan) -> MemoryPlan | None:
        """The plan to try when `plan` has run out of memory. None if nothing is left to give up."""
        fit, sharding = plan
        if self.micro_batch == "auto" and fit.micro_batch > 1:
            return MemoryPlan(fit._replace(micro_batch=(fit.micro_batch + 1) // 2), sharding)
        # Each of the other savings frees room, so the micro-batch starts over.
        restarted = fit._replace(micro_batch=self.first_fit().micro_batch)
        if self.checkpointing == "auto" and not fit.checkpointing:
            return MemoryPlan(restarted._replace(checkpointing=True), sharding)
        if self.can_park and not fit.parks_frozen:
            return MemoryPlan(restarted._replace(parks_frozen=True), sharding)
        smaller = [each for each in self.shardings() if self.parts(each) > self.parts(sharding)]
        return MemoryPlan(self.first_fit(), smaller[0]) if smaller else None

    def plans(self, state: float, gpu_memory: float | None) -> Iterator[MemoryPlan]:
        """Every plan, in the order in which a run that keeps running out of memory tries them."""
        plan: MemoryPlan | None = self.first(state, gpu_memory)
        while plan:
            yield plan
            plan = self.after(plan)


def nothing_fits(recipe: Recipe, model: ModelSource, what: str, trained_parameters: int | None = None) -> SpotfitError:
    """The error for a run with nothing left to give up. It lists the settings that would take less memory."""
    train, savings = recipe.train, []
    if train.micro_batch not in ("auto", 1):
        savings.append("train.micro_batch: auto")
    if train.activation_checkpointing is False:
        savings.append("train.activation_checkpointing: auto")
    if train.precision == "fp32":
        savings.append("train.precision: auto")
    if train.method == "full" and train.optimizer == "adamw":
        for optimizer in ("adamw8bit", "adafactor"):
            saved = (trained_parameters or 0) * (OPTIMIZER_BYTES["adamw"] - OPTIMIZER_BYTES[optimizer])
            savings.append(f"train.optimizer: {optimizer}" + (f" (saves {saved / 1e9:.1f} GB)" if saved else ""))
    if train.method == "full":
        savings.append("train.method: lora")
    if train.sharding != "full" and not recipe.why_not_sharded:
        savings.append("train.sharding: auto, on several GPUs")
    savings += [*spec_of(recipe).memory_savings(recipe, model), "a GPU with more memory"]
    return SpotfitError("\n  ".join([f"Out of memory {what}. These would need less:", *savings]))
