"""How fast a step goes, from its arithmetic and from what the GPUs must send each other."""

import math
from typing import NamedTuple

from spotfit.planning.cards import Card
from spotfit.planning.memory import trained_parameters
from spotfit.specs.cost_model import Setup, Shape

# Fitted to llm-foundry's published table. Wide layers get nearer to a GPU's peak, as do GPUs with fast memory.
HALF_SPEED_WIDTH = 400
SLOWNESS = (0.95, 0.0037)  # peak over reached: a constant, and a part for each operation per byte of bandwidth
CHECKPOINTING = 1.15  # times as slow
FP8 = 1.3  # times as fast
# Assumptions.
PLAIN_KERNELS = 0.5  # the range's low end, against tuned kernels
WITHOUT_FLASH = 0.85  # times as fast
QUANTIZED = 1.3  # times as slow
FP32 = 0.4  # times as fast
SECONDS_TO_LAUNCH_A_LAYER = 0.0008
PCIE_GBPS, ETHERNET_GBPS, RDMA_GBPS = 8, 10, 150
NVLINK_REACHED = 0.75


class Layout(NamedTuple):
    """The GPUs of a job, and the links between them."""

    card: Card
    each_node: int = 1
    """GPUs on each node."""
    nodes: int = 1
    has_nvlink: bool = True
    has_rdma: bool = False

    @property
    def gpus(self) -> int:
        return self.each_node * self.nodes

    def gbps(self, across_nodes: bool) -> float:
        """The gigabytes a second of the slowest link that an exchange crosses."""
        inside = self.card.nvlink_gbps * NVLINK_REACHED if self.has_nvlink and self.card.nvlink_gbps else PCIE_GBPS
        if not across_nodes:
            return inside
        return min(inside, RDMA_GBPS if self.has_rdma else ETHERNET_GBPS)


def model_operations_a_token(shape: Shape, setup: Setup) -> float:
    """The trained model's floating-point operations for each token, forward and backward, with none recomputed."""
    passes = {"full": 3, "lora": 2, "head": 1}[setup.method]
    attention = 4 * shape.attention_width() * setup.length * (1 if setup.method == "head" else 3)
    reference = 2 * shape.active_parameters() + 4 * shape.attention_width() * setup.length
    return 2 * passes * shape.active_parameters() + attention + setup.reference_share * reference


def operations_a_token(shape: Shape, setup: Setup) -> float:
    """The floating-point operations that training takes for each token, those of the frozen encoders included."""
    return model_operations_a_token(shape, setup) + shape.encoder_operations() / setup.length / FP32


def _operations_a_second(shape: Shape, setup: Setup, card: Card) -> float:
    """What one GPU reaches on this model with tuned kernels."""
    ceiling = 1 / (SLOWNESS[0] + SLOWNESS[1] * card.tflops * 1000 / card.memory_gbps)
    factors = (
        (WITHOUT_FLASH, card.capability < 8),
        (FP8, setup.precision == "fp8" and card.capability >= 8.9),
        (FP32, setup.precision == "fp32"),
        (1 / (1 + (CHECKPOINTING - 1) * setup.checkpointing), True),
        (1 / QUANTIZED, bool(setup.quantized)),
    )
    for factor, applies in factors:
        if applies:
            ceiling *= factor
    return card.tflops * 1e12 * ceiling * shape.width / (shape.width + HALF_SPEED_WIDTH)


def step_seconds(shape: Shape, setup: Setup, layout: Layout, batch_size: int) -> tuple[float, float]:
    """The time of one optimizer step, at best and at worst."""
    share = math.ceil(batch_size / layout.gpus)
    passes, trained = math.ceil(share / setup.micro_batch), trained_parameters(shape, setup)
    computing = (
        share * setup.length * operations_a_token(shape, setup) / _operations_a_second(shape, setup, layout.card)
    )
    computing = max(computing, passes * shape.layers * SECONDS_TO_LAUNCH_A_LAYER)
    gathered = passes * (2 * setup.value_bytes * shape.parameters + 4 * trained) * (1 - 1 / setup.shards)
    gathering = gathered / layout.gbps(across_nodes=setup.shards > layout.each_node) / 1e9
    replicas = layout.gpus // setup.shards
    summed = 2 * 4 * trained * (1 - 1 / replicas) * (passes if setup.shards > 1 else 1)
    summing = summed / layout.gbps(across_nodes=layout.nodes > 1) / 1e9
    # At best, gathering overlaps the arithmetic. Replicas add up their gradients after it.
    return max(computing, gathering) + summing, computing / PLAIN_KERNELS + gathering + summing
