"""Why a job does not fit a machine, and what would make it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

from spotfit.planning.fit_estimate import fitted, lacks_bf16, needed_bytes
from spotfit.planning.host_needs import UNKNOWN_HOST, WINDOWS_BYTES, Host, HostNeeds, host_needs
from spotfit.planning.speed import Layout
from spotfit.planning.workloads import Workload
from spotfit.specs.cost_model import Setup

Resource = Literal["gpu", "ram", "scratch"]
_NAMES = {"ram": "RAM", "scratch": "scratch disk"}
_UNQUANTIZED = "train.lora.quantize: null, so that the model can be sharded"


class Shortage(NamedTuple):
    """Something of which a machine has too little."""

    resource: Resource
    needed: float
    room: float
    arithmetic: str = ""

    def __str__(self) -> str:
        what = "on each GPU" if self.resource == "gpu" else f"of {_NAMES[self.resource]}"
        digits = 1 if self.needed - self.room < 1e9 else 0  # so that the two figures never read the same
        parts = f": {self.arithmetic}" if self.arithmetic else ""
        return f"It needs {self.needed / 1e9:.{digits}f} GB {what}, of {self.room / 1e9:.{digits}f}{parts}."


def gpu_shortages(workload: Workload, layout: Layout, setup: Setup) -> list[Shortage]:
    needed = needed_bytes(workload, setup)
    return [Shortage("gpu", needed, layout.card.room)] if needed > layout.card.room else []


def host_shortages(needs: HostNeeds, host: Host) -> list[Shortage]:
    ram, scratch = needs
    found = []
    if host.ram_room and ram.size > host.ram_room:
        found.append(Shortage("ram", ram.size, host.ram_room, ram.arithmetic))
    if host.scratch_room and scratch.size > host.scratch_room:
        found.append(Shortage("scratch", scratch.size, host.scratch_room, scratch.arithmetic))
    return found


def misfit(workload: Workload, layout: Layout, smallest: Setup) -> str:
    """Why it does not fit these GPUs, in a machine of which nothing else is known."""
    if lacks_bf16(workload, layout):
        if workload.shape.needs_bf16:
            return "It has no bf16, and this model is reported to learn nothing in fp16. Choose a newer GPU."
        return "It has no bf16. Set train.precision to auto, or choose a newer GPU."
    return explained(gpu_shortages(workload, layout, smallest), workload, layout, UNKNOWN_HOST)


def explained(shortages: list[Shortage], workload: Workload, layout: Layout, host: Host) -> str:
    """What the machine lacks, and each single change that would make the job fit it."""
    cures = [name for name, changed in _changes(workload) if _fits(changed, layout, host)]
    if on_gpus := [each for each in shortages if each.resource == "gpu"]:
        shortages = on_gpus  # other GPUs come in another machine, so what else this one lacks is beside the point
        cures.append(_gpus_that_fit(workload, layout))
    else:
        cures.append(f"a machine with more {' and '.join(_NAMES[each.resource] for each in shortages)}")
    return f"{' '.join(map(str, shortages))} Any of these would fit: {'; '.join(cures)}."


def _fits(workload: Workload, layout: Layout, host: Host) -> bool:
    setup, fits = fitted(workload, layout)
    return fits and not host_shortages(host_needs(workload, setup, layout), host)


def _changes(workload: Workload) -> Iterator[tuple[str, Workload]]:
    """Each change that might help, as a user would make it, and the workload after it."""
    setup = workload.setup
    yield "train.micro_batch: auto", replace(workload, chooses_micro_batch=True)
    yield "train.activation_checkpointing: auto", replace(workload, chooses_checkpointing=True)
    yield "train.sharding: auto", replace(workload, sharding="auto")
    yield "train.ema: false", replace(workload, setup=replace(setup, has_ema=False))
    for optimizer in ("adamw", "adamw8bit", "adafactor"):
        yield f"train.optimizer: {optimizer}", replace(workload, setup=replace(setup, optimizer=optimizer))
    yield "train.method: lora", replace(workload, setup=replace(setup, method="lora"))
    if setup.quantized:
        yield _UNQUANTIZED, _unquantized(workload)
    lora = "train.lora.quantize" if setup.method == "lora" else "a LoRA with train.lora.quantize"
    if workload.spec.can_quantize_to_fp8:
        yield f"{lora}: fp8", replace(workload, setup=replace(setup, method="lora", quantized="fp8"))
    if workload.spec.can_quantize:
        yield f"{lora}: nf4 (4 bits)", replace(workload, setup=replace(setup, method="lora", quantized="nf4"))
    shorter = replace(workload, longest=workload.longest / 2, setup=replace(setup, length=setup.length / 2))
    yield workload.spec.half_size(shorter.longest), shorter
    if workload.merges_adapter:
        yield "train.lora.merge: false", replace(workload, merges_adapter=False)
    if workload.data_bytes:
        yield f"data.disk_gb: {WINDOWS_BYTES / 1e9:.0f}", replace(workload, data_disk_bytes=WINDOWS_BYTES)


def _gpus_that_fit(workload: Workload, layout: Layout) -> str:
    variants = {"": workload}
    if workload.setup.quantized:
        variants[f", with {_UNQUANTIZED}"] = _unquantized(workload)
    for more in (layout._replace(each_node=count) for count in (2, 4, 8) if count > layout.gpus):
        for change, variant in variants.items():
            setup, fits = fitted(variant, more)
            if fits:  # each GPU's process takes RAM of its own, so a machine with that many may still lack it
                ram = math.ceil(host_needs(variant, setup, more).ram.size / 1e9)
                return f"{more.each_node} of these GPUs and {ram} GB of RAM{change}"
    return "GPUs with more memory"


def _unquantized(workload: Workload) -> Workload:
    return replace(workload, setup=replace(workload.setup, quantized=None))
