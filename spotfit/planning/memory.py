"""The memory that training takes on one GPU, by part."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from spotfit.planning.shapes import Shape

PlannedPrecision = Literal["bf16", "fp16", "fp32", "fp8", "pure-bf16"]
OPTIMIZER_BYTES = {"adamw": 8, "adamw8bit": 2, "adafactor": 0}
FOUR_BIT_BYTES = 0.52  # with the scales of its blocks
LOGITS_AT_ONCE = 1 << 27
KEPT_WHEN_COMPILED = 0.6
VAE_COPIES = 4


@dataclass(frozen=True)
class Setup:
    task: str = "causal-lm"
    method: str = "full"
    optimizer: str = "adamw"
    precision: PlannedPrecision = "bf16"
    """`fp8` and `pure-bf16` are what-ifs, which the trainer does not offer."""
    quantized: bool = False
    rank: int = 16
    length: float = 2048
    """Tokens in a sample."""
    micro_batch: int = 1
    checkpointing: bool = False
    compiled: bool = False
    shards: int = 1
    resolution: int = 0
    uses_t5: bool = True
    parks_frozen: bool = False

    @property
    def value_bytes(self) -> int:
        return 4 if self.precision == "fp32" else 2

    @property
    def master_bytes(self) -> int:
        return 2 if self.precision == "pure-bf16" else 4


class Part(NamedTuple):
    size: float
    arithmetic: str


def count_text(number: float) -> str:
    for unit, scale in (("T", 1e12), ("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if number >= scale:
            return f"{number / scale:.3g}{unit}"
    return f"{number:.3g}"


def trained_parameters(shape: Shape, setup: Setup) -> float:
    if setup.method == "full":
        return shape.parameters
    head = shape.width**2 * (setup.task == "text-classification")
    if setup.task == "sd3":
        return shape.layers * setup.rank * 16 * shape.width
    sides = 6 * shape.width + 2 * shape.key_width + (2 + shape.is_gated) * (shape.width + shape.inner)
    return head + shape.layers * setup.rank * sides * (setup.method == "lora")


def memory_parts(shape: Shape, setup: Setup) -> dict[str, Part]:
    trained, value, master = trained_parameters(shape, setup), setup.value_bytes, setup.master_bytes
    frozen = 0 if setup.method == "full" else shape.parameters
    plain = shape.embedding_parameters if setup.quantized else frozen
    # A replica computes with a 16-bit copy of its fp32 weights. A sharded model makes that a block at a time.
    copy = 0 if master == value or setup.shards > 1 else 1 if setup.precision == "fp8" else value
    share = f" / {setup.shards}" * (setup.shards > 1)

    def held(*terms: tuple[float, float]) -> Part:
        shown = " + ".join(f"{count_text(count)} × {each:g} B" for count, each in terms if count)
        return Part(sum(count * each for count, each in terms) / setup.shards, f"({shown}){share}" if share else shown)

    weights = held((trained, master + copy), (plain, value), (frozen - plain, FOUR_BIT_BYTES))
    beside = _encoders(shape, setup) + _gathered(shape, setup)
    if beside:
        what = "encoders" if setup.shards == 1 else "what is not sharded"
        weights = Part(weights.size + beside, f"{weights.arithmetic} + {beside / 1e9:.1f} GB for {what}")
    return {
        "weights": weights,
        "gradients": held((trained, master)),
        "optimizer": held((trained, OPTIMIZER_BYTES[setup.optimizer] * master / 4)),
        "activations": _activations(shape, setup),
    }


def total_bytes(shape: Shape, setup: Setup) -> float:
    return sum(part.size for part in memory_parts(shape, setup).values())


def _encoders(shape: Shape, setup: Setup) -> float:
    vae, clips, t5 = shape.encoders
    return 0 if setup.parks_frozen else 4 * vae + setup.value_bytes * (clips + t5 * setup.uses_t5)


def _gathered(shape: Shape, setup: Setup) -> float:
    """The embeddings and two blocks, whole, and the fp32 gradients of one of them."""
    block = (shape.parameters - shape.embedding_parameters) / shape.layers
    weights = setup.value_bytes * (shape.embedding_parameters + 2 * block)
    return (weights + 4 * max(block, shape.embedding_parameters) * (setup.method == "full")) * (setup.shards > 1)


def _kept_by_a_layer(shape: Shape, setup: Setup) -> float:
    """Bytes for each token."""
    value, is_full, width = setup.value_bytes, setup.method == "full", shape.width
    stream = setup.master_bytes if is_full and setup.shards == 1 else value
    casts = 3 * (stream > value)  # autocast gives each projection its own copy of its input
    inner = shape.inner_copies * shape.inner * shape.experts[0]
    if setup.task == "sd3":
        return width * (4 * stream + value * (16 + casts)) if is_full else width * value * 12
    if shape.is_gated:  # RMSNorm keeps its input in fp32, and its output if it is trained
        norms = 2 * width * (4 + stream * is_full)
        return norms + value * ((5 + casts) * width + 2 * shape.key_width + inner)
    return width * (2 * stream + 2 * shape.has_dropout * value) + value * ((6 + casts) * width + inner)


def _activations(shape: Shape, setup: Setup) -> Part:
    tokens, value, layer = setup.length * setup.micro_batch, setup.value_bytes, _kept_by_a_layer(shape, setup)
    if setup.method == "head":
        return Part(tokens * layer * 0.6, f"{tokens:,.0f} tokens × {layer * 0.6 / 1e3:,.0f} kB, in one layer at a time")
    layer *= KEPT_WHEN_COMPILED if setup.compiled else 1
    stream = setup.master_bytes if setup.method == "full" and setup.shards == 1 else value
    kept = shape.width * stream if setup.checkpointing else layer
    # The peak comes with the loss, or in the backward pass through one layer, whichever takes more.
    passing = tokens * (layer * setup.checkpointing + 2 * value * shape.inner)
    if setup.task == "causal-lm":
        logits = min(tokens * shape.vocabulary, LOGITS_AT_ONCE) * (8 + value)
        head = 2 * setup.master_bytes * shape.vocabulary * shape.width * (setup.method == "full")
        passing = max(passing, logits + head)
    size = tokens * shape.layers * kept + passing
    shown = (
        f"{tokens:,.0f} tokens × {shape.layers:.0f} layers × {kept / 1e3:,.1f} kB + {passing / 1e9:.1f} GB in passing"
    )
    if (vae := setup.micro_batch * setup.resolution**2 * shape.vae_width * 4 * VAE_COPIES) > size:
        return Part(vae, f"the VAE, on {setup.micro_batch} × {setup.resolution}² pixels")
    return Part(size, shown)
