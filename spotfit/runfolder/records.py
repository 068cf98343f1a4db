"""What a run folder stores beside its logs. docs/run-folder.md describes the format."""

import json
from pathlib import Path, PurePosixPath
from typing import Any, Literal, Self

import xxhash
from pydantic import BaseModel, field_validator, model_validator

FORMAT = 1
MANIFEST = "manifest.json"
METRICS = "metrics.jsonl"
SAMPLES_SEEN = "samples-seen.jsonl"
SKIPPED = "skipped.jsonl"
QUOTE = "quote.json"
TUNING = "tuning.json"
COMPILED = "compiled"
FIRST_CLAIM = "attempts/000001"  # its random id tells one run from another
LOGS = (METRICS, SAMPLES_SEEN, SKIPPED)
State = Literal["running", "interrupted", "finished", "failed"]


class FrozenFile(BaseModel):
    """A shard or a table as the first start found it, so that a later start can tell if it has changed."""

    name: str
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
    repeats: float = 1.0
    """How often an epoch holds a sample, on average."""
    preview_prompts: list[str] = []
    preview_rows: list[dict[str, Any]] = []
    labels: list[str] = []
    is_multi_label: bool = False
    dataset_revisions: dict[str, str] = {}
    metadata: FrozenFile | None = None
    shards: list[FrozenFile]


class Status(BaseModel):
    """`status.json`: how far the run is, and how its last start ended."""

    state: State
    step: int = 0
    resumed_from: int | None = None
    processes: int | None = None
    reason: str | None = None
    attempt: int = 0
    heartbeat: str | None = None
    spend: float = 0.0
    skipped: dict[str, int] = {}
    cut: int = 0
    bytes_read: list[int] = []
    """The bytes of data that each node of several read in the last start."""
    verdict: str | None = None
    """A sentence on what limits the run's speed."""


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


class Entry(BaseModel):
    """One file in a manifest: its size and its XXH3-128 checksum."""

    size: int
    xxh3: str

    @classmethod
    def of(cls, path: Path) -> Self:
        digest = xxhash.xxh3_128()
        with path.open("rb") as file:
            while chunk := file.read(8 << 20):
                digest.update(chunk)
        return cls(size=path.stat().st_size, xxh3=digest.hexdigest())

    def describes(self, path: Path) -> bool:
        """Whether the path holds exactly this file."""
        return path.is_file() and path.stat().st_size == self.size and self.of(path) == self


class Manifest(BaseModel):
    """The list of the files of a checkpoint, a snapshot or the model. It is written last, and commits them."""

    format: int = FORMAT
    step: int
    files: dict[str, Entry]
    details: dict[str, Any] = {}
    digest: str = ""

    @field_validator("files")
    @classmethod
    def _stay_inside(cls, files: dict[str, Entry]) -> dict[str, Entry]:
        if any(name.startswith("/") or ".." in PurePosixPath(name).parts for name in files):
            raise ValueError("a file lies outside its folder")
        return files

    @model_validator(mode="after")
    def _seal(self) -> Self:
        """Gives a new manifest its own checksum, and checks that of one that was read."""
        digest = xxhash.xxh3_128_hexdigest(json.dumps(self.model_dump(exclude={"digest"}), sort_keys=True).encode())
        if self.digest not in ("", digest):
            raise ValueError("it does not match its own checksum")
        self.digest = digest
        return self
