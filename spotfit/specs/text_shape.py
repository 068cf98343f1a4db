"""The sizes of a text model, and what its layers cost."""

from dataclasses import dataclass

from spotfit.specs.cost_model import Setup, Shape


@dataclass(frozen=True)
class TextShape(Shape):
    """The layers of a text model, without the head that its task puts on them.

    With experts, `inner` is the width of all those that one token passes through, shared ones included.
    """

    key_width: float = 0
    """Of the keys, or the values, of all heads together."""
    query_width: float | None = None
    """Of the queries of all heads together. None if that is the model's width."""
    vocabulary: float = 0
    inner_copies: int = 4
    """How many tensors of the feed-forward's width a layer keeps for the backward pass."""
    is_gated: bool = True
    """Whether it has Llama's layers, with RMSNorm and three matrices in the feed-forward, and not BERT's."""
    has_dropout: bool = False
    experts: int = 1
    experts_a_token: int = 1
    expert_parameters: float = 0
    """Of the routed experts. transformers fuses a layer's into one tensor, which 4 bits do not reach."""
    expert_sides: float = 0
    """The inputs and outputs of the routed experts' matrices that a LoRA adapts."""
    has_plain_linears: bool = True
    """False if its linear layers are of a class of its own, which 4-bit loading passes over."""
    stored_dtype: str = "bfloat16"
    """The type of the numbers in its weight files."""
    model_type: str | None = None
    """As in its config, for a model that is planned without one."""
    adapted_sides: float | None = None
    """The inputs and outputs of the linear layers that a LoRA adapts. None if they are those of a usual dense model."""
    notes: tuple[str, ...] = ()
    """Where these sizes come from, and what had to be assumed, for the user."""

    @property
    def changes_embeddings(self) -> bool:
        """Whether merging a LoRA writes to the embeddings."""
        return False

    def added_parameters(self, setup: Setup) -> float:
        if setup.method != "lora":
            return 0
        feed_forward = (3 if self.is_gated else 2) * (self.width + self.inner)
        usual_sides = self.layers * (6 * self.width + 2 * self.key_width + feed_forward)
        return setup.rank * ((self.adapted_sides or usual_sides) + self.expert_sides)

    def active_parameters(self) -> float:
        return self.parameters - self.expert_parameters * (1 - self.experts_a_token / self.experts)

    def unquantized_parameters(self) -> float:
        if not self.has_plain_linears:
            return self.parameters
        return min(self.parameters, self.embedding_parameters + self.expert_parameters)

    def kept_by_a_layer(self, setup: Setup) -> float:
        value, stream, width = setup.value_bytes, setup.stream_bytes, self.width
        inner = self.inner_copies * self.inner
        if self.experts > 1:  # each chosen expert gets a copy of the token, and gives an output of its own
            inner += 2 * self.experts_a_token * width
        if self.is_gated:  # each of the two norms' input and output; queries, keys, values and their result
            queries = self.query_width or width
            attention = 2 * queries + 2 * (self.key_width if setup.has_flash else queries)
            return 2 * width * (stream + value) + value * (attention + inner)
        casts = 2 if stream > value else 0  # LayerNorm's fp32 output is cast for each attention projection
        dropout_masks = value if self.has_dropout else 0
        return width * (2 * stream + dropout_masks) + value * ((6 + casts) * width + inner)


def usual_shape(parameters: float) -> TextShape:
    """A model of the usual proportions. The rule is fitted to GPT-style models of 125M to 70B."""
    width = 768 * (parameters / 125e6) ** 0.4
    embeddings = min(50_000 * width, parameters / 2)
    layers = max(1.0, (parameters - embeddings) / (12 * width**2))
    return TextShape(parameters, layers, width, 3.1 * width, embeddings, key_width=width / 3, vocabulary=128_000)
