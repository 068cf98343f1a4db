"""The settings with which a job would fit a machine: the trainer's own fit policy, followed on paper."""

import math
from dataclasses import replace
from functools import partial

from spotfit.planning.memory import frozen_weights, total_bytes, trained_parameters
from spotfit.planning.speed import Layout
from spotfit.planning.workloads import Workload
from spotfit.specs.cost_model import Setup
from spotfit.specs.fit_policy import Fit, FitPolicy, Load, state_bytes


def needed_bytes(workload: Workload, setup: Setup) -> float:
    """The memory that one GPU needs for a micro-batch that holds the longest sample."""
    length = (workload.longest + (setup.micro_batch - 1) * setup.length) / setup.micro_batch
    return total_bytes(workload.shape, replace(setup, length=max(length, setup.length)))


def lacks_bf16(workload: Workload, layout: Layout) -> bool:
    return workload.needs_bf16 and workload.setup.precision == "bf16" and layout.card.capability < 8


def fit_policy(workload: Workload, layout: Layout) -> FitPolicy:
    """The policy that the trainer would follow on these GPUs, with the what-ifs that no recipe can state."""
    setup, spec = workload.setup, workload.spec
    is_free = workload.chooses_checkpointing and not setup.checkpointing
    return FitPolicy(
        batch_size=workload.batch_size,
        micro_batch="auto" if workload.chooses_micro_batch else setup.micro_batch,
        checkpointing="auto" if is_free else bool(setup.checkpointing),
        sharding="none" if spec.why_not_sharded(setup.optimizer, bool(setup.quantized)) else workload.sharding,
        can_park=spec.has_frozen_encoders,
        each_node=layout.each_node,
        nodes=layout.nodes,
    )


def _load(workload: Workload, fit: Fit) -> Load:
    """The largest micro-batch that a run would meet: the longest sample, and as many usual ones as the fit allows."""
    if workload.shape.fixed_length():
        return Load(fit.micro_batch)
    usual, longest = workload.setup.length, max(workload.longest, workload.setup.length)
    others = fit.micro_batch - 1
    if fit.tokens:
        others = min(others, max(0, int((fit.tokens - longest) / usual)))
    return Load(1 + others, math.ceil(longest + others * usual))


def fitted(workload: Workload, layout: Layout) -> tuple[Setup, bool]:
    """The first settings that fit, or else the smallest, and whether they fit."""
    shape, setup, policy = workload.shape, workload.setup, fit_policy(workload, layout)
    frozen = sum(count * each for count, each in frozen_weights(shape, setup))
    state = state_bytes(trained_parameters(shape, setup), frozen, setup.optimizer, setup.master_bytes, setup.has_ema)
    for fit, sharding in policy.plans(state, layout.card.memory_gib * 2**30, partial(_load, workload)):
        setup = replace(
            setup,
            micro_batch=_load(workload, fit).samples,
            checkpointing=fit.checkpointing,
            parks_frozen=fit.parks_frozen,
            shards=policy.parts(sharding),
            has_flash=layout.card.capability >= 8,
        )
        if needed_bytes(workload, setup) <= layout.card.room:
            return setup, not lacks_bf16(workload, layout)
    return setup, False
