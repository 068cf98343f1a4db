"""The settings with which a job fits a machine, found as the trainer finds them."""

from collections.abc import Iterator
from dataclasses import replace

from spotfit.planning.memory import Setup, total_bytes
from spotfit.planning.speed import Layout
from spotfit.planning.workloads import Workload


def needed_bytes(workload: Workload, setup: Setup) -> float:
    """For a micro-batch that holds the longest sample."""
    length = (workload.longest + (setup.micro_batch - 1) * setup.length) / setup.micro_batch
    return total_bytes(workload.shape, replace(setup, length=max(length, setup.length)))


def _attempts(workload: Workload, layout: Layout) -> Iterator[Setup]:
    setup = workload.setup
    can_shard = setup.task != "text-classification" and setup.optimizer == "adamw" and not setup.quantized
    parts = {"none": [1], "node": [layout.each_node], "full": [layout.gpus], "auto": [1, layout.each_node, layout.gpus]}
    largest = min(setup.micro_batch, -(-workload.batch_size // layout.gpus))
    sizes = [largest]
    while workload.chooses_micro_batch and sizes[-1] > 1:
        sizes.append((sizes[-1] + 1) // 2)
    checkpointing = setup.checkpointing or workload.chooses_checkpointing
    savings = [(setup.checkpointing, False), (checkpointing, False), (checkpointing, setup.task == "sd3")]
    for shards in dict.fromkeys(parts[workload.sharding] if can_shard else [1]):
        for checkpoints, parks in dict.fromkeys(savings):
            for size in sizes:
                yield replace(setup, shards=shards, checkpointing=checkpoints, parks_frozen=parks, micro_batch=size)


def fitted(workload: Workload, layout: Layout) -> tuple[Setup, bool]:
    """The first settings that fit, or else the smallest, and whether they fit."""
    for setup in _attempts(workload, layout):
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
    if setup.task == "causal-lm":
        changes["a LoRA in 4 bits"] = replace(workload, setup=replace(setup, method="lora", quantized=True))
    changes[f"data.max_length: {shorter.longest:.0f}" if setup.task != "sd3" else "half the pixels"] = shorter
    cures = [name for name, changed in changes.items() if fitted(changed, layout)[1]]
    more = (count for count in (2, 4, 8) if count > layout.gpus)
    enough = (f"{n} of these GPUs" for n in more if fitted(workload, layout._replace(each_node=n))[1])
    cures += [next(enough, "GPUs with more memory")]
    needs, has = needed_bytes(workload, smallest) / 1e9, layout.card.room / 1e9
    return f"It needs {needs:.0f} GB on each GPU, of {has:.0f}. Any of these would fit: {'; '.join(cures)}."
