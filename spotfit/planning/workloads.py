"""A job as the planner sees it: a model, how it is trained, and how much there is to train on."""

import re
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

from spotfit.errors import SpotfitError, did_you_mean
from spotfit.recipe.schema import Recipe, Sharding
from spotfit.runfolder.findings import Findings
from spotfit.specs.causal_lm import CausalLm, usual_decoder
from spotfit.specs.cost_model import PlannedPrecision, Setup, Shape
from spotfit.specs.data_specs import USUAL_ROW_BYTES
from spotfit.specs.fit_policy import OPTIMIZER_BYTES
from spotfit.specs.task_spec import TaskSpec, spec_of

# Where the data cannot tell.
USUAL_SAMPLES, USUAL_TOKENS, BYTES_A_TOKEN = 10_000, 1e8, 4
STEP_TOKENS = 1 << 19


@dataclass
class Workload:
    """A model, how it is trained, and for how long."""

    spec: TaskSpec
    shape: Shape
    setup: Setup
    """With the mean length, and the largest micro-batch that is allowed."""
    batch_size: int
    steps: float
    longest: float
    chooses_micro_batch: bool = True
    chooses_checkpointing: bool = True
    sharding: Sharding | Literal["auto"] = "auto"
    data_bytes: float = 0
    notes: list[str] = field(default_factory=list)

    @property
    def samples(self) -> float:
        return self.steps * self.batch_size


def number_flag(flag: str, text: str, most: float = 1e16) -> float:
    """As in 7B, 125M, 2e9 or 1,000,000."""
    found = re.fullmatch(
        r"(\d+(?:\.\d*)?(?:e\+?\d{1,2})?)\s*([kmbgt]?)", re.sub(r"[_,](?=\d{3})", "", text.strip().lower())
    )
    number = float(found[1]) * {"": 1, "k": 1e3, "m": 1e6, "b": 1e9, "g": 1e9, "t": 1e12}[found[2]] if found else 0
    if not 1 <= number <= most:
        raise SpotfitError(f"--{flag} is {text}.\nGive a number from 1 to {most:,.0f}, as in 2048, 125M or 7B.")
    return number


def _choice(flag: str, text: str, choices: tuple[str, ...]) -> Any:
    if text.lower() not in choices:
        raise SpotfitError(f"--{flag} is {text}.{did_you_mean(text, choices)}\nUse {', '.join(choices)}.")
    return text.lower()


def counted_workload(parameters: str) -> Workload:
    shape = usual_decoder(number_flag("params", parameters, 1e13))
    if shape.parameters < 1000:
        raise SpotfitError(f"--params is {parameters}.\nGive its unit too, as in {parameters}B.")
    batch_size = STEP_TOKENS // 2048
    notes = ["The model is taken to be a decoder of the usual proportions."]
    setup, steps = Setup(micro_batch=batch_size), USUAL_TOKENS / STEP_TOKENS
    return Workload(CausalLm(), shape, setup, batch_size, steps, longest=2048, notes=notes)


def with_flags(workload: Workload, flags: dict[str, Any], is_counted: bool) -> Workload:
    """`flags` are those of `plan`, as typed."""
    setup, changes = workload.setup, dict[str, Any]()
    if flags["method"]:
        method = _choice("method", flags["method"], ("full", "lora", "qlora", "head"))
        setup = replace(setup, method=method.removeprefix("q"), quantized=method == "qlora")
    if flags["optimizer"]:
        setup = replace(setup, optimizer=_choice("optimizer", flags["optimizer"], tuple(OPTIMIZER_BYTES)))
    if flags["precision"]:
        setup = replace(setup, precision=_choice("precision", flags["precision"], get_args(PlannedPrecision)))
    if flags["seq_len"]:
        setup = replace(setup, length=(length := number_flag("seq-len", flags["seq_len"], 1e7)))
        changes |= {"longest": length} | ({"batch_size": max(8, int(STEP_TOKENS // length))} if is_counted else {})
    if flags["micro_batch"]:
        setup = replace(setup, micro_batch=int(number_flag("micro-batch", flags["micro_batch"], 1e6)))
        changes["chooses_micro_batch"] = False
    if flags["checkpointing"]:
        setup, changes["chooses_checkpointing"] = replace(setup, checkpointing=True), False
    workload = replace(workload, setup=setup, **changes)
    if is_counted:  # large enough for a micro-batch on every GPU
        gpus = int(number_flag("gpus", flags["gpus"] or "8", 1e5))
        workload.batch_size = max(workload.batch_size, gpus * (setup.micro_batch if flags["micro_batch"] else 1))
    if flags["tokens"] or is_counted:
        tokens = number_flag("tokens", flags["tokens"]) if flags["tokens"] else USUAL_TOKENS
        workload.steps = tokens / setup.length / workload.batch_size
        workload.notes += [] if flags["tokens"] else ["--tokens is not given, so the job is taken to be 100M."]
    return workload


def recipe_workload(recipe: Recipe, shape: Shape, found: Findings | None = None, offline: bool = False) -> Workload:
    """`found` is what `inspect` saw of text."""
    train, data, notes = recipe.train, recipe.data, []
    try:
        samples, length, size = _survey(recipe, offline)
    except SpotfitError as error:
        samples, length, size = USUAL_SAMPLES, USUAL_ROW_BYTES / BYTES_A_TOKEN, 0
        assumed = "" if train.steps else f" It is taken to hold {USUAL_SAMPLES:,} samples."
        notes.append(f"The data was not read: {str(error).splitlines()[0]}{assumed}")
    longest = length = min(length, data.max_length)
    if fixed_length := shape.fixed_length():
        longest = length = fixed_length
    elif found and found.text and found.usable:
        repeats = max(source.repeats for source in data.source)
        samples, length = (found.usable - found.text.held_out) * repeats, found.text.tokens / found.usable
        longest = min(found.text.lengths["longest"], found.text.max_length)
    elif size:
        notes.append(f"Rows and tokens are estimated from the files' sizes, at {BYTES_A_TOKEN} bytes a token.")
    setup = Setup(
        method=train.method,
        optimizer=train.optimizer,
        precision="bf16" if train.precision == "auto" else train.precision,
        quantized=bool(train.lora.quantize),
        rank=train.lora.rank,
        length=max(1, length),
        micro_batch=train.batch_size if train.micro_batch == "auto" else min(train.micro_batch, train.batch_size),
        checkpointing=train.activation_checkpointing is True,
        compiled=train.compile,
    )
    return Workload(
        spec_of(recipe),
        shape,
        setup,
        train.batch_size,
        steps=train.steps or train.epochs * max(1, -(-samples // train.batch_size)),
        longest=max(1, longest),
        chooses_micro_batch=train.micro_batch == "auto",
        chooses_checkpointing=train.activation_checkpointing == "auto",
        sharding=train.sharding,
        data_bytes=size,
        notes=notes,
    )


def _survey(recipe: Recipe, offline: bool) -> tuple[float, float, float]:
    """Samples in an epoch, tokens in a row, and bytes, from the start of one file of each source."""
    if offline and any("://" in each.path and not each.path.startswith("demo://") for each in recipe.data.source):
        raise SpotfitError("it is remote, and this is offline.")
    data = spec_of(recipe).data
    shards = data.shards(recipe.data.source)
    samples = rows = size = text_bytes = 0.0
    for number, source in enumerate(recipe.data.source):
        own = [shard for shard in shards if shard.source == number]
        size += (own_size := sum(shard.file.size for shard in own))
        if own[0].pictures:
            samples += source.repeats * sum(picture.repeats for shard in own for picture in shard.pictures)
            continue
        each, expansion = data.sample_size(own[0])
        samples, rows = samples + source.repeats * own_size / each, rows + own_size / each
        text_bytes += own_size * expansion
    return samples * (1 - recipe.data.holdout), text_bytes / max(1, rows) / BYTES_A_TOKEN, size
