"""The plan: all that `plan` has found. `plan --json` prints these fields, so each keeps its name and its place."""

from pydantic import BaseModel, ConfigDict

from spotfit.planning.measured import Measured


class _Record(BaseModel):
    """A part of the plan, which nothing changes once it is made."""

    model_config = ConfigDict(frozen=True)


class ReplicaSettings(_Record):
    """The settings for which the memory of one unsharded copy of the model is shown."""

    method: str
    optimizer: str
    precision: str
    micro_batch: int


class FitSettings(_Record):
    """What the trainer would give up to fit a machine."""

    micro_batch: int
    checkpointing: bool
    shards: int
    parks_encoders: bool = False
    checkpointed_share: float = 0
    """Of the model's blocks."""


class HostUse(_Record):
    """What a job needs of one machine's RAM, or of its scratch disk."""

    needed_gb: float
    usable_gb: float | None
    """What the machine has for it. None if that is unknown, and so not checked."""
    arithmetic: str


class MachineFit(_Record):
    """Whether the job fits the GPUs that were asked about, or else those of the best option."""

    gpu: str
    gpus: int
    fits: bool
    why_not: str | None
    settings: FitSettings | None = None
    ram: HostUse | None = None
    scratch: HostUse | None = None


class SpeedRange(_Record):
    """The worst case and the best."""

    low: float
    high: float


class RankedOption(_Record):
    """One machine in the ranking. Its hours and costs are None if the job does not fit."""

    cloud: str
    instance: str
    region: str
    spot: bool
    gpu: str
    gpus: int
    nodes: int
    price_per_hour: float
    """Of all its nodes together."""
    hours: float | None
    cost: float | None
    hours_range: list[float] | None
    cost_range: list[float] | None
    fits: bool
    why_not: str | None
    has_quota: bool | None
    """None if the cloud was not asked."""
    memory_gb: float
    settings: FitSettings
    speed_from: str
    price_source: str
    price_date: str
    ram: HostUse | None = None
    scratch: HostUse | None = None
    lacks: list[str] = []
    """What it has too little of: `gpu`, `ram` or `scratch`."""


class UnpricedMachine(_Record):
    """A machine of the kind that was asked for, which is not ranked because no price is at hand."""

    cloud: str
    instance: str
    gpu: str
    gpus: int
    fits: bool
    why_not: str | None


class MeasuredHours(Measured):
    """A measured speed, and the hours that this job would train at it."""

    hours: float


class Plan(_Record):
    """A job's size, its memory on one GPU, and the machines that could run it."""

    parameters: int
    trained_parameters: int
    settings: ReplicaSettings
    steps: int
    tokens: int
    memory_gb: dict[str, float]
    """One replica's weights, gradients, optimizer and activations, and their `total`."""
    arithmetic: dict[str, str]
    """How each of those parts was worked out."""
    alternatives_gb: dict[str, dict[str, float]]
    """The same parts, with one setting changed."""
    machine: MachineFit
    tokens_per_second_per_gpu: SpeedRange
    options: list[RankedOption]
    measured: list[MeasuredHours]
    notes: list[str]
    unpriced: list[UnpricedMachine] = []
