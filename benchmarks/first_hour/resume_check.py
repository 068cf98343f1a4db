"""The parts that stop a run, resume it by the real command, and compare it with an unbroken run."""

import json
import shutil
from pathlib import Path

from benchmarks.first_hour.bench import Bench
from benchmarks.steps.apart import Fault, run_apart
from spotfit.console import counted
from spotfit.runfolder.records import METRICS

# The data is two batches, so the stop falls inside an epoch whose encodings only the unbroken run has cached.
STOP_AT, STEPS = 3, 6
SETTINGS = (
    "train.deterministic=true",
    "train.micro_batch=auto",
    "train.activation_checkpointing=auto",
    "train.schedule=constant",  # the others depend on train.steps, by which the first start is stopped
    "train.warmup_steps=2",
    "data.holdout=0",
    "checkpoint.snapshot_every=0",
    "preview.steps=2",
    "preview.tokens=4",
)
COMPARED_METRICS = ("step", "loss", "grad_norm", "lr", "samples")


def check_resume(case: str, bench: Bench) -> bool:
    recipe = bench.recipe(case, *SETTINGS)
    (file := bench.folder / "recipe.yaml").write_text(recipe.model_dump_json(exclude_unset=True))
    logs = []
    for name, steps in (("resumed", STOP_AT), ("resumed", STEPS), ("unbroken", STEPS)):
        shutil.rmtree(str(recipe.compute.scratch), ignore_errors=True)  # as after an eviction
        flags = [f"--recipe={file}", "--on=native", f"--set=output={bench.folder / name}", f"--set=train.steps={steps}"]
        printed = run_apart(["-m", "spotfit.cli", "train", *flags], bench.seconds_left)
        if isinstance(printed, Fault):
            print(f"The {name} run, to step {steps}: {printed}")
            return False
        print(f"The {name} run reached step {steps}.")
        logs.append(printed)
    if f"from step {STOP_AT}." not in logs[1]:
        print(Fault(f"The second start did not resume from step {STOP_AT}.", logs[1]))
        return False
    return are_bit_equal(bench.folder / "resumed" / recipe.name, bench.folder / "unbroken" / recipe.name)


def are_bit_equal(resumed: Path, unbroken: Path) -> bool:
    """Compares two runs' steps and final weights, and prints how they differ."""
    steps, wanted_steps = _steps(resumed), _steps(unbroken)
    weights, wanted_weights = _weights(resumed), _weights(unbroken)
    faults = []
    if not wanted_weights or any(step["loss"] is None for step in wanted_steps):
        faults.append("The unbroken run has no weights, or a loss that is not finite.")
    if len(steps) != len(wanted_steps):
        faults.append(f"It has {counted(len(steps), 'step')}, and the unbroken run {len(wanted_steps)}.")
    for step, wanted in zip(steps, wanted_steps, strict=False):
        if step != wanted:
            faults.append(f"The resumed run has {step}, and the unbroken one {wanted}.")
    for name in sorted(weights.keys() | wanted_weights.keys()):
        if weights.get(name) != wanted_weights.get(name):
            faults.append(f"model/{name} differs.")
    print("\n".join(faults) or f"Bit-equal: the losses and gradient norms of {len(steps)} steps, and the weights.")
    return not faults


def _steps(run: Path) -> list[dict[str, object]]:
    lines = map(json.loads, (run / METRICS).read_text().splitlines())
    return [{name: line[name] for name in COMPARED_METRICS} for line in lines]


def _weights(run: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in (run / "model").glob("*.safetensors")}
