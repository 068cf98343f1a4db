"""The flags of `plan`, and what they do to a workload."""

import re
from dataclasses import dataclass, replace
from typing import Any, get_args

from spotfit.errors import SpotfitError, did_you_mean
from spotfit.planning.workloads import Workload
from spotfit.specs.causal_lm import CausalLm, usual_decoder
from spotfit.specs.cost_model import PlannedPrecision, Setup
from spotfit.specs.fit_policy import OPTIMIZER_BYTES

# For a model that only --params describes.
USUAL_TOKENS = 1e8
USUAL_LENGTH = 2048
STEP_TOKENS = 1 << 19
USUAL_GPUS = 8
_UNITS = {"": 1, "k": 1e3, "m": 1e6, "b": 1e9, "g": 1e9, "t": 1e12}


@dataclass(frozen=True)
class PlanFlags:
    """The flags as they were typed. `tasks.py` says what each means."""

    params: str | None = None
    method: str | None = None
    optimizer: str | None = None
    precision: str | None = None
    seq_len: str | None = None
    micro_batch: str | None = None
    checkpointing: bool = False
    tokens: str | None = None
    gpu: str | None = None
    gpus: str | None = None
    machines: str | None = None
    offline: bool = False

    @property
    def gpu_count(self) -> int | None:
        return int(_number("gpus", self.gpus, 1e5)) if self.gpus else None

    @property
    def changes_the_work(self) -> bool:
        """Whether a speed that was measured with the recipe no longer holds."""
        return bool(self.method or self.precision or self.seq_len)


def counted_workload(parameters: str) -> Workload:
    """The workload of `--params`: a language model of which only the size is known."""
    shape = usual_decoder(_number("params", parameters, 1e13))
    if shape.parameters < 1000:
        raise SpotfitError(f"--params is {parameters}.\nGive its unit too, as in {parameters}B.")
    batch_size = STEP_TOKENS // USUAL_LENGTH
    return Workload(
        CausalLm(),
        shape,
        Setup(length=USUAL_LENGTH, micro_batch=batch_size),
        batch_size,
        steps=USUAL_TOKENS / STEP_TOKENS,
        longest=USUAL_LENGTH,
        notes=("The model is taken to be a decoder of the usual proportions.",),
    )


def with_flags(workload: Workload, flags: PlanFlags) -> Workload:
    """The workload, with each setting that a flag names replaced."""
    setup = _setup_with_flags(workload.setup, flags)
    batch_size = _counted_batch_size(setup, flags) if flags.params else workload.batch_size
    steps, notes = workload.steps, workload.notes
    if flags.tokens:
        steps = _number("tokens", flags.tokens) / setup.length / batch_size
    elif flags.params:
        steps = USUAL_TOKENS / setup.length / batch_size
        notes = (*notes, "--tokens is not given, so the job is taken to be 100M.")
    return replace(
        workload,
        setup=setup,
        batch_size=batch_size,
        steps=steps,
        longest=setup.length if flags.seq_len else workload.longest,
        chooses_micro_batch=workload.chooses_micro_batch and not flags.micro_batch,
        chooses_checkpointing=workload.chooses_checkpointing and not flags.checkpointing,
        notes=notes,
    )


def _setup_with_flags(setup: Setup, flags: PlanFlags) -> Setup:
    if flags.method:
        method = _choice("method", flags.method, ("full", "lora", "qlora", "head"))
        setup = replace(setup, method=method.removeprefix("q"), quantized="nf4" if method == "qlora" else None)
    if flags.optimizer:
        setup = replace(setup, optimizer=_choice("optimizer", flags.optimizer, tuple(OPTIMIZER_BYTES)))
    if flags.precision:
        setup = replace(setup, precision=_choice("precision", flags.precision, get_args(PlannedPrecision)))
    if flags.seq_len:
        setup = replace(setup, length=_number("seq-len", flags.seq_len, 1e7))
    if flags.micro_batch:
        setup = replace(setup, micro_batch=int(_number("micro-batch", flags.micro_batch, 1e6)))
    if flags.checkpointing:
        setup = replace(setup, checkpointing=True)
    return setup


def _counted_batch_size(setup: Setup, flags: PlanFlags) -> int:
    """A batch of about STEP_TOKENS, and large enough for a micro-batch on every GPU."""
    on_each_gpu = setup.micro_batch if flags.micro_batch else 1
    return max(8, int(STEP_TOKENS // setup.length), (flags.gpu_count or USUAL_GPUS) * on_each_gpu)


def _number(flag: str, text: str, most: float = 1e16) -> float:
    """A flag's number, written as in 7B, 125M, 2e9 or 1,000,000."""
    without_separators = re.sub(r"[_,](?=\d{3})", "", text.strip().lower())
    found = re.fullmatch(r"(\d+(?:\.\d*)?(?:e\+?\d{1,2})?)\s*([kmbgt]?)", without_separators)
    number = float(found[1]) * _UNITS[found[2]] if found else 0
    if not 1 <= number <= most:
        raise SpotfitError(f"--{flag} is {text}.\nGive a number from 1 to {most:,.0f}, as in 2048, 125M or 7B.")
    return number


def _choice(flag: str, text: str, choices: tuple[str, ...]) -> Any:
    if text.lower() not in choices:
        raise SpotfitError(f"--{flag} is {text}.{did_you_mean(text, choices)}\nUse {', '.join(choices)}.")
    return text.lower()
