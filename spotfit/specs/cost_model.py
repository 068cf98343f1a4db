"""The terms in which a task tells the planner what its model costs in memory and arithmetic."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

PlannedPrecision = Literal["bf16", "fp16", "fp32", "fp8", "pure-bf16"]


@dataclass(frozen=True)
class Setup:
    """The settings that decide what a step costs on one GPU."""

    method: str = "full"
    optimizer: str = "adamw"
    has_ema: bool = False
    reference_share: float = 0
    """The share of the samples that a reference scores too. With any, the trained weights' start is kept."""
    precision: PlannedPrecision = "bf16"
    """`fp8` and `pure-bf16` are what-ifs, which the trainer does not offer."""
    quantized: Literal["fp8", "nf4", "fp4"] | None = None
    rank: int = 16
    length: float = 2048
    """Tokens in a sample."""
    micro_batch: int = 1
    checkpointing: float = 0
    """The share of the layers that are recomputed."""
    compiled: bool = False
    shards: int = 1
    parks_frozen: bool = False
    has_flash: bool = True
    """Whether the GPU has flash attention. The older kernel needs keys and values repeated for each head."""

    @property
    def value_bytes(self) -> int:
        """The size of a number that the model computes with."""
        return 4 if self.precision == "fp32" else 2

    @property
    def master_bytes(self) -> int:
        """The size of a trained weight, as the optimizer keeps it."""
        return 2 if self.precision == "pure-bf16" else 4

    @property
    def stream_bytes(self) -> int:
        """The size of a number in the residual stream, which takes the type of the weights that are added to it."""
        is_whole_replica = self.method == "full" and self.shards == 1
        return self.master_bytes if is_whole_replica else self.value_bytes


class Part(NamedTuple):
    """A number of bytes, and how it was worked out."""

    size: float
    arithmetic: str


class Layers(NamedTuple):
    """Layers of one kind that follow each other, and the bytes that each keeps of a token for the backward pass."""

    number: float
    kept: float
    kept_if_recomputed: float


@dataclass(frozen=True)
class Shape(ABC):
    """The few sizes of a stack of transformer layers that decide its memory and speed."""

    parameters: float
    layers: float
    width: float
    inner: float
    """The feed-forward's width."""
    embedding_parameters: float = 0
    needs_bf16: bool = field(default=False, kw_only=True)
    """Whether the model learns nothing in fp16."""

    @abstractmethod
    def added_parameters(self, setup: Setup) -> float:
        """The parameters that are trained when the model itself is frozen: an adapter's, or a head's."""

    @abstractmethod
    def active_parameters(self) -> float:
        """The parameters that one token is multiplied by."""

    @abstractmethod
    def kept_by_a_layer(self, setup: Setup) -> float:
        """The bytes that one layer keeps of each token for the backward pass."""

    def attention_width(self) -> float:
        """The numbers that are compared for each pair of a sample's tokens, in all the layers."""
        return self.layers * self.width

    def unquantized_parameters(self) -> float:
        """The parameters that stay in 16 bits when the model is quantized."""
        return self.embedding_parameters

    def four_bit_bytes(self) -> float:
        """What a weight in 4 bits takes, with the scales of its blocks."""
        return 0.52

    def kinds_of_layer(self, setup: Setup) -> list[Layers]:
        """In the order of a pass. A recomputed layer keeps only its input."""
        return [Layers(self.layers, self.kept_by_a_layer(setup), self.width * setup.stream_bytes)]

    def buffer_bytes(self, setup: Setup) -> float:
        """The model's large tensors that are no weights. Each GPU holds them whole."""
        return 0

    def loss_bytes(self, setup: Setup) -> float:
        """The memory that computing a micro-batch's loss takes."""
        return 0

    def fixed_length(self) -> float | None:
        """The tokens in every sample. None if the data decides."""
        return None

    # The rest is for models whose samples first pass through frozen encoders.

    def encoder_parameters(self) -> float:
        return 0

    def encoder_bytes(self, setup: Setup) -> float:
        """The weights of the encoders that stay on the GPU, unless they are parked."""
        return 0

    def encoder_activations(self, setup: Setup) -> Part:
        """The memory that encoding takes at the least."""
        return Part(0, "")

    def encoder_operations(self) -> float:
        """The fp32 operations that encoding one sample takes."""
        return 0
