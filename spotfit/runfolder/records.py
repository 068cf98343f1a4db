"""What a run folder stores beside its logs. docs/run-folder.md describes the format."""

import json
from datetime import date
from typing import Annotated, Any, Literal

import xxhash
from pydantic import AfterValidator, BaseModel, PlainSerializer

from spotfit.masking import masked, without_secrets
from spotfit.storage.locations import scheme_of

FORMAT = 1
FIRST_READING, READING = 1, 3
READING_WITHOUT_REGULARISATION = 2
METRICS = "metrics.jsonl"
SAMPLES_SEEN = "samples-seen.jsonl"
SKIPPED = "skipped.jsonl"
QUOTE = "quote.json"
TUNING = "tuning.json"
COMPILED = "compiled"
INIT = "init"  # the run's copy of `train.lora.init`
FIRST_CLAIM = "attempts/000001"  # its random id tells one run from another
LOGS = (METRICS, SAMPLES_SEEN, SKIPPED)
State = Literal["running", "interrupted", "finished", "failed"]
Public = Annotated[str, PlainSerializer(masked)]  # a text that is stored without its secrets


def _without_signature(name: str) -> str:
    """The first release stored some addresses with theirs."""
    return without_secrets(name) if scheme_of(name) else name


class FrozenFile(BaseModel):
    """A shard or a table as the first start found it, so that a later start can tell if it has changed."""

    name: Annotated[str, AfterValidator(_without_signature)]
    part: int = 0
    size: int
    stamp: str
    digest: str | None = None
    """A hash of a local file's content, so that a copy with a new time of change is still the same data."""


class Frozen(BaseModel):
    """What the first start fixed, so that every later start continues the same run."""

    image: str | None = None
    model_revision: str | None = None
    gpu: str | None = None
    window: int
    """How many shards are shuffled together."""
    steps_per_epoch: int
    """Exact if the data fits one window; otherwise estimated from the first."""
    schedule_steps: int
    """The length of the learning rate's schedule."""
    warmup_steps: int | None = None
    """What a share in `train.warmup_steps` came to. A run that is lengthened keeps it, and so warms up only once."""
    repeats: float = 1.0
    """How often an epoch holds a sample, on average."""
    alternatives: float = 1.0
    """How many captions a picture has, on average."""
    sizes: float = 1.0
    """How many resolutions a picture is trained at, on average. `repeats` counts each."""
    preview_prompts: list[Public] = []
    preview_rows: list[dict[str, Any]] = []
    template_date: Annotated[date, PlainSerializer(str)] | None = None
    """The day of the first start. Some chat templates print the date, which must not change when a run resumes."""
    labels: list[str] = []
    is_multi_label: bool = False
    dataset_revisions: dict[str, str] = {}
    metadata: FrozenFile | None = None
    tables: list[FrozenFile] = []
    """Those that were found among the pictures, such as `metadata.jsonl`."""
    reading: int = FIRST_READING
    """The rules by which the sources were listed."""
    shards: list[FrozenFile]

    @property
    def as_first_read(self) -> bool:
        return self.reading == FIRST_READING

    @property
    def skips_regularisation(self) -> bool:
        """Whether the run began when a kohya project's `reg/` was left out."""
        return self.reading == READING_WITHOUT_REGULARISATION

    @property
    def free_keys(self) -> list[str]:
        """The keys that only this run may change. The first release guessed encodings that now have to be stated."""
        return ["data.encoding"] if self.as_first_read else []

    def checksum(self) -> str:
        """Of the values that steer a resume, and that nothing outside the run could show to be damaged."""
        values = [self.window, self.steps_per_epoch, self.repeats, self.labels, self.is_multi_label]
        if not self.as_first_read:
            values.append(self.reading)
        if self.warmup_steps:
            values.append(self.warmup_steps)
        return xxhash.xxh3_64_hexdigest(json.dumps(values).encode())


class Status(BaseModel):
    """`status.json`: how far the run is, and how its last start ended."""

    state: State
    step: int = 0
    resumed_from: int | None = None
    processes: int | None = None
    reason: Public | None = None
    attempt: int = 0
    heartbeat: str | None = None
    spend: float = 0.0
    skipped: dict[str, int] = {}
    cut: int = 0
    cut_share: float = 0.0
    """The share of the first epoch's tokens that cutting has lost."""
    bytes_read: list[int] = []
    """The bytes of data that each node of several read in the last start."""
    verdict: str | None = None
    """A sentence on what limits the run's speed."""


class Claim(BaseModel):
    """`attempts/N`: one start's claim on the run."""

    id: str
    started: str
    found: Status | None = None
    """The status that the start before left behind, which tells how that one ended. Earlier releases kept none."""


class Quote(BaseModel):
    """What a cloud launch was expected to cost."""

    machine: str
    price_per_hour: float
    on_demand: float | None = None
    """The same machine's hourly price on demand."""
    planned: tuple[float, float] | None = None
    """The planner's lowest and highest estimate for the whole job, in dollars."""


class Trial(BaseModel):
    """One timed try of some settings by `tune`: its speed, or why it failed."""

    settings: dict[str, Any]
    samples_per_second: float | None = None
    fault: str | None = None


class Tuning(BaseModel):
    """`tuning.json`: the trials of `tune` on one machine, and the fastest of them."""

    gpu: str | None
    processes: int
    trials: list[Trial] = []
    best: Trial | None = None
    untried: list[str] = []
    """The keys that the time did not reach."""
