"""Why a job does not fit a machine, and what would make it."""

from dataclasses import replace

from spotfit.planning.fit_estimate import fitted, needed_bytes
from spotfit.planning.speed import Layout
from spotfit.planning.workloads import Workload
from spotfit.specs.cost_model import Setup

_UNQUANTIZED = "train.lora.quantize: null, so that the model can be sharded"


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
    if setup.quantized:
        changes[_UNQUANTIZED] = _unquantized(workload)
    changes[workload.spec.half_size(shorter.longest)] = shorter
    cures = [name for name, changed in changes.items() if fitted(changed, layout)[1]]
    cures.append(_gpus_that_fit(workload, layout))
    needs, has = needed_bytes(workload, smallest) / 1e9, layout.card.room / 1e9
    return f"It needs {needs:.0f} GB on each GPU, of {has:.0f}. Any of these would fit: {'; '.join(cures)}."


def _gpus_that_fit(workload: Workload, layout: Layout) -> str:
    for count in (2, 4, 8):
        more = layout._replace(each_node=count)
        if count > layout.gpus and fitted(workload, more)[1]:
            return f"{count} of these GPUs"
        if count > layout.gpus and workload.setup.quantized and fitted(_unquantized(workload), more)[1]:
            return f"{count} of these GPUs with {_UNQUANTIZED}"
    return "GPUs with more memory"


def _unquantized(workload: Workload) -> Workload:
    return replace(workload, setup=replace(workload.setup, quantized=False))
