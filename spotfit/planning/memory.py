"""The memory that training takes on one GPU, by part."""

from spotfit.console import count_text
from spotfit.specs.cost_model import Part, Setup, Shape
from spotfit.specs.fit_policy import optimizer_bytes, recomputed_blocks

FP8_BYTES = 1.002  # with each row's scale and bias
# Shares of a layer's activations.
KEPT_WHEN_COMPILED = 0.85
KEPT_WITHOUT_GRADIENTS = 0.6


def trained_parameters(shape: Shape, setup: Setup) -> float:
    return shape.parameters if setup.method == "full" else shape.added_parameters(setup)


def frozen_weights(shape: Shape, setup: Setup) -> list[tuple[float, float]]:
    """The model's weights that are not trained, as pairs of a count and the bytes that each takes."""
    reference: list[tuple[float, float]] = (
        [(trained_parameters(shape, setup), setup.master_bytes)] if setup.reference_share else []
    )
    if setup.method == "full":
        return reference
    unquantized = shape.unquantized_parameters() if setup.quantized else shape.parameters
    each = FP8_BYTES if setup.quantized == "fp8" else shape.four_bit_bytes()
    return [(unquantized, setup.value_bytes), (shape.parameters - unquantized, each), *reference]


def memory_parts(shape: Shape, setup: Setup) -> dict[str, Part]:
    """The weights, gradients, optimizer and activations on one GPU, each with its arithmetic."""
    trained, master = trained_parameters(shape, setup), setup.master_bytes

    def held(*terms: tuple[float, float]) -> Part:
        """One shard of these tensors, each given as a count and the bytes that one number takes."""
        size = sum(count * each for count, each in terms) / setup.shards
        shown = " + ".join(f"{count_text(count)} × {each:.3g} B" for count, each in terms if count)
        return Part(size, f"({shown}) / {setup.shards}" if setup.shards > 1 else shown)

    weights = held((trained, master + _working_copy_bytes(shape, setup)), *frozen_weights(shape, setup))
    encoders = 0 if setup.parks_frozen else shape.encoder_bytes(setup)
    if beside := encoders + shape.buffer_bytes(setup) + _gathered(shape, setup):
        what = "the VAE and buffers" if setup.shards == 1 else "what is not sharded"
        weights = Part(weights.size + beside, f"{weights.arithmetic} + {beside / 1e9:.1f} GB for {what}")
    return {
        "weights": weights,
        "gradients": held((trained, master)),
        "optimizer": held((trained, optimizer_bytes(setup.optimizer, setup.has_ema, master))),
        "activations": _activations(shape, setup),
    }


def total_bytes(shape: Shape, setup: Setup) -> float:
    return sum(part.size for part in memory_parts(shape, setup).values())


def _working_copy_bytes(shape: Shape, setup: Setup) -> float:
    """For each fp32 weight: the smaller copy that a replica computes with. A sharded model keeps none.

    Of the recomputed layers, only one has its copy at a time.
    """
    if setup.master_bytes == setup.value_bytes or setup.shards > 1:
        return 0
    recomputed = max(0, recomputed_blocks(setup.checkpointing, shape.layers) - 1) / shape.layers
    in_layers = 1 - shape.embedding_parameters / shape.parameters
    return (1 if setup.precision == "fp8" else setup.value_bytes) * (1 - recomputed * in_layers)


def _gathered(shape: Shape, setup: Setup) -> float:
    """What a sharded model holds whole: the embeddings and two blocks, and the gradients of a block and of the head."""
    if setup.shards == 1:
        return 0
    block = (shape.parameters - shape.embedding_parameters) / shape.layers
    weights = setup.value_bytes * (shape.embedding_parameters + 2 * block)
    gradients = 4 * block + setup.value_bytes * shape.embedding_parameters / 2 if setup.method == "full" else 0
    return weights + gradients


def _activations(shape: Shape, setup: Setup) -> Part:
    """The peak of one micro-batch, in the trained model or in the frozen VAE, whichever is higher."""
    tokens, layer = setup.length * setup.micro_batch, shape.kept_by_a_layer(setup)
    if setup.method == "head":
        layer *= KEPT_WITHOUT_GRADIENTS
        return Part(tokens * layer, f"{tokens:,.0f} tokens × {layer / 1e3:,.0f} kB, in one layer at a time")
    kept, last_layer = _kept_of_a_token(shape, setup)
    # The peak comes with the loss, or in the backward pass through the last layer, whichever takes more.
    last_layer += 2 * setup.value_bytes * shape.inner
    passing = max(tokens * last_layer, shape.loss_bytes(setup))
    shown = (
        f"{tokens:,.0f} tokens × {shape.layers:.0f} layers × {kept / 1e3:,.1f} kB + {passing / 1e9:.1f} GB in passing"
    )
    encoding = shape.encoder_activations(setup)
    if setup.parks_frozen and encoding.size:  # parked weights come back for it
        encoding = Part(encoding.size + shape.encoder_bytes(setup), f"{encoding.arithmetic}, with its weights")
    peaks = [Part(tokens * shape.layers * kept + passing, shown), encoding]
    if setup.shards > 1 and setup.method == "full":
        peaks.append(Part(4 * shape.embedding_parameters, "the embeddings' gradients, in fp32 for their exchange"))
    return max(peaks, key=lambda part: part.size)


def _kept_of_a_token(shape: Shape, setup: Setup) -> tuple[float, float]:
    """The bytes that the mean layer keeps, and what working the last one out again adds to them."""
    total, last_layer = 0.0, 0.0
    left = min(shape.layers, recomputed_blocks(setup.checkpointing, shape.layers))  # the first ones
    for layers in shape.kinds_of_layer(setup):
        whole, recomputed = layers.kept * (KEPT_WHEN_COMPILED if setup.compiled else 1), min(left, layers.number)
        total += recomputed * layers.kept_if_recomputed + (layers.number - recomputed) * whole
        last_layer = whole if recomputed == layers.number else 0
        left -= recomputed
    return total / shape.layers, last_layer
