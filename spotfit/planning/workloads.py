"""A job as the planner sees it: a model, how it is trained, and how much there is to train on."""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from spotfit.errors import SpotfitError
from spotfit.inputs.text_layouts import format_of, is_markdown
from spotfit.recipe.schema import Recipe, Sharding
from spotfit.runfolder.findings import Findings
from spotfit.specs.cost_model import Setup, Shape
from spotfit.specs.data_specs import BYTES_A_TOKEN, USUAL_ROW_BYTES
from spotfit.specs.families.initial_lora import initial_parameters
from spotfit.specs.task_spec import TaskSpec, spec_of
from spotfit.specs.text_shape import TextShape

# Assumed where the data cannot tell.
USUAL_SAMPLES = 10_000


@dataclass(frozen=True)
class Workload:
    """A model, how it is trained, and for how long."""

    spec: TaskSpec
    shape: Shape
    setup: Setup
    """With the mean length, and the largest micro-batch that is allowed."""
    batch_size: int
    steps: float
    longest: float
    """The tokens in the longest sample, which decides whether the job fits."""
    chooses_micro_batch: bool = True
    """Whether the trainer may lower the micro-batch to fit, as with `train.micro_batch: auto`."""
    chooses_checkpointing: bool = True
    sharding: Sharding | Literal["auto"] = "auto"
    data_bytes: float = 0
    data_disk_bytes: float | None = None
    """The most that the data may take of the scratch disk. None if the trainer decides."""
    merges_adapter: bool = False
    needs_bf16: bool = False
    """Whether a GPU that has no bf16 is of no use."""
    notes: tuple[str, ...] = ()
    """What had to be assumed, for the user."""

    @property
    def samples(self) -> float:
        return self.steps * self.batch_size


class _Survey(NamedTuple):
    """The size of a recipe's data."""

    samples: float
    """In an epoch."""
    row_tokens: float
    data_bytes: float


def recipe_workload(recipe: Recipe, shape: Shape, found: Findings | None = None, offline: bool = False) -> Workload:
    """The workload of a recipe. `found` is what `inspect` saw of its text, which is better than a guess from sizes."""
    train, data, spec = recipe.train, recipe.data, spec_of(recipe)
    notes = list(shape.notes) if isinstance(shape, TextShape) else []
    try:
        samples, length, size = _survey(recipe, offline)
    except SpotfitError as error:
        samples, length, size = USUAL_SAMPLES, USUAL_ROW_BYTES / BYTES_A_TOKEN, 0
        assumed = "" if train.steps else f" It is taken to hold {USUAL_SAMPLES:,} samples."
        notes.append(f"The data was not read: {str(error).splitlines()[0]}{assumed}")
    splits = spec.splits_rows(recipe)
    if splits and length > data.max_length:
        pieces = length / data.max_length + 0.5  # a row's last piece is half full
        samples, length = samples * pieces, length / pieces
    longest = length = min(length, data.max_length * spec.sequences_in_a_sample)
    if fixed_length := shape.fixed_length():
        longest = length = fixed_length
    elif found and found.text and found.usable:
        repeats = max(source.repeats for source in data.source)
        samples, length = (found.usable - found.text.held_out) * repeats, found.text.tokens / found.usable
        longest = min(found.text.lengths["longest"], found.text.max_length * spec.sequences_in_a_sample)
    elif size:
        notes.append(f"Rows and tokens are estimated from the files' sizes, at {BYTES_A_TOKEN} bytes a token.")
    if splits and (not found or found.estimated):  # any row that was not seen may fill a piece
        longest = found.text.max_length if found and found.text else data.max_length
    steps = train.steps or train.epochs * max(1, math.ceil(samples / train.batch_size))
    scored_share = 1 if data.cache == "none" else min(1, max(1, samples) / (steps * train.batch_size))
    setup = Setup(
        method=train.method,
        optimizer=train.optimizer,
        has_ema=bool(train.ema),
        reference_share=scored_share if spec.has_reference(recipe) else 0,
        precision="bf16" if train.precision == "auto" else train.precision,
        quantized=train.lora.quantize,
        rank=train.lora.rank,
        length=max(1, length),
        micro_batch=train.batch_size if train.micro_batch == "auto" else min(train.micro_batch, train.batch_size),
        checkpointing=train.activation_checkpointing is True,
        compiled=train.compile is True,  # `auto` may fall back, and must fit then too
    )
    if (initial := initial_parameters(train.lora.init)) > (planned := shape.added_parameters(setup)):
        setup = replace(setup, rank=math.ceil(setup.rank * initial / planned))
    return Workload(
        spec,
        shape,
        setup,
        train.batch_size,
        steps=steps,
        longest=max(1, longest),
        chooses_micro_batch=train.micro_batch == "auto",
        chooses_checkpointing=train.activation_checkpointing == "auto",
        sharding=train.sharding,
        data_bytes=size,
        data_disk_bytes=None if data.disk_gb == "auto" else data.disk_gb * 1e9,
        merges_adapter=train.lora.merge,
        needs_bf16=train.precision == "bf16" or shape.needs_bf16,
        notes=tuple(notes),
    )


def _survey(recipe: Recipe, offline: bool) -> _Survey:
    """Estimates the data from its files' sizes, and from the start of one file of each source."""
    if offline and any("://" in each.path and not each.path.startswith("demo://") for each in recipe.data.source):
        raise SpotfitError("it is remote, and this is offline.")
    data, splits = spec_of(recipe).data, spec_of(recipe).splits_rows(recipe)
    all_shards = data.shards(recipe.data.source, data=recipe.data if splits else None)
    samples = rows = data_bytes = text_bytes = 0.0
    for number, source in enumerate(recipe.data.source):
        shards = [shard for shard in all_shards if shard.source == number]
        source_bytes = sum(shard.file.size for shard in shards)
        data_bytes += source_bytes
        if shards[0].pictures:  # a plain folder, whose pictures are already listed
            samples += source.repeats * sum(picture.repeats for shard in shards for picture in shard.pictures)
            continue
        sample_bytes, expansion = data.sample_size(shards[0])
        if splits and (format_of(shards[0].name) == "txt" or is_markdown(shards[0].name)):  # each file is a row
            sample_bytes = max(1, source_bytes / len(shards))
        samples += source.repeats * source_bytes / sample_bytes
        rows += source_bytes / sample_bytes
        text_bytes += source_bytes * expansion
    sizes = 1 if recipe.reads_text else len(recipe.data.resolutions)
    return _Survey(samples * (1 - recipe.data.holdout) * sizes, text_bytes / max(1, rows) / BYTES_A_TOKEN, data_bytes)
