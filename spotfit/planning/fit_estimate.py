"""The settings with which a job would fit a machine: the trainer's own fit policy, followed on paper."""

from dataclasses import replace

from spotfit.planning.memory import frozen_weights, total_bytes, trained_parameters
from spotfit.planning.speed import Layout
from spotfit.planning.workloads import Workload
from spotfit.specs.cost_model import Setup
from spotfit.specs.fit_policy import FitPolicy, state_bytes


def needed_bytes(workload: Workload, setup: Setup) -> float:
    """The memory that one GPU needs for a micro-batch that holds the longest sample."""
    length = (workload.longest + (setup.micro_batch - 1) * setup.length) / setup.micro_batch
    return total_bytes(workload.shape, replace(setup, length=max(length, setup.length)))


def fit_policy(workload: Workload, layout: Layout) -> FitPolicy:
    """The policy that the trainer would follow on these GPUs, with the what-ifs that no recipe can state."""
    setup, spec = workload.setup, workload.spec
    return FitPolicy(
        batch_size=workload.batch_size,
        micro_batch="auto" if workload.chooses_micro_batch else setup.micro_batch,
        checkpointing="auto" if workload.chooses_checkpointing and not setup.checkpointing else setup.checkpointing,
        sharding="none" if spec.why_not_sharded(setup.optimizer, setup.quantized) else workload.sharding,
        can_park=spec.has_frozen_encoders,
        each_node=layout.each_node,
        nodes=layout.nodes,
    )


def fitted(workload: Workload, layout: Layout) -> tuple[Setup, bool]:
    """The first settings that fit, or else the smallest, and whether they fit."""
    shape, setup, policy = workload.shape, workload.setup, fit_policy(workload, layout)
    frozen = sum(count * each for count, each in frozen_weights(shape, setup))
    state = state_bytes(trained_parameters(shape, setup), frozen, setup.optimizer, setup.master_bytes)
    for fit, sharding in policy.plans(state, layout.card.memory_gib * 2**30):
        setup = replace(setup, shards=policy.parts(sharding), **fit._asdict())
        if needed_bytes(workload, setup) <= layout.card.room:
            return setup, True
    return setup, False


def misfit(workload: Workload, layout: Layout, smallest: Setup) -> str:
    """Why it does not fit, and each single change that would make it."""
    setup = workload.setup
    shorter = replace(workload, longest=workload.longest / 2, setup=replace(setup, length=setup.length / 2))
    changes = {
        "train.micro_batch: auto": replace(workload, chooses_micro_batch=True),
        "train.activation_checkpointing: auto": replace(workload, chooses_checkpointing=True),
        "train.sharding: auto": replace(workload, sharding="auto"),
        "train.optimizer: adamw8bit": replace(workload, setup=replace(setup, optimizer="adamw8bit")),
        "train.optimizer: adafactor": replace(workload, setup=replace(setup, optimizer="adafactor")),
        "train.method: lora": replace(workload, setup=replace(setup, method="lora")),
    }
    if workload.spec.can_quantize:
        changes["a LoRA in 4 bits"] = replace(workload, setup=replace(setup, method="lora", quantized=True))
    changes[workload.spec.half_size(shorter.longest)] = shorter
    cures = [name for name, changed in changes.items() if fitted(changed, layout)[1]]
    cures.append(_gpus_that_fit(workload, layout))
    needs, has = needed_bytes(workload, smallest) / 1e9, layout.card.room / 1e9
    return f"It needs {needs:.0f} GB on each GPU, of {has:.0f}. Any of these would fit: {'; '.join(cures)}."


def _gpus_that_fit(workload: Workload, layout: Layout) -> str:
    for count in (2, 4, 8):
        if count > layout.gpus and fitted(workload, layout._replace(each_node=count))[1]:
            return f"{count} of these GPUs"
    return "GPUs with more memory"
