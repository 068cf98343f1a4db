"""Reads a text model's sizes out of its transformers config, and counts its parameters from them."""

from typing import Any, NamedTuple

from spotfit.specs.text_architectures import ARCHITECTURES, EXPERTS_OF_THEIR_OWN, MULTIMODAL, Architecture
from spotfit.specs.text_shape import TextShape

# The names that configs give to one size.
_WIDTH = ("hidden_size", "n_embd", "n_embed", "dim", "d_model")
_LAYERS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")
_HEADS = ("num_attention_heads", "n_head", "n_heads", "num_heads")
_INNER = ("intermediate_size", "n_inner", "hidden_dim", "ffn_dim", "ffn_hidden_size")
_EXPERTS = ("n_routed_experts", "num_local_experts", "num_experts", "moe_num_experts")
_EXPERTS_A_TOKEN = ("num_experts_per_tok", "num_experts_per_token", "moe_k", "moe_topk", "moe_top_k", "top_k_experts")
_SHARED_EXPERTS = ("n_shared_experts", "num_shared_experts", "moe_num_shared_experts")


class MissingSize(Exception):
    """A config lacks a size, or has something other than a positive number for it. The argument is the key."""


class _Linear(NamedTuple):
    inputs: float
    outputs: float


class TextConfig:
    """A transformers config, with its architecture's defaults. Biases and norms are too small to count."""

    def __init__(self, config: dict[str, Any]) -> None:
        self.model_type = str(config.get("model_type"))
        self.is_known = self.model_type in ARCHITECTURES
        # A model with several parts nests its language model's keys, and DBRX those of its feed-forward.
        keys = config | _section(config, "ffn_config") | _section(config, "text_config")
        self.architecture = ARCHITECTURES.get(self.model_type) or _likely_architecture(keys)
        self.keys = {**self.architecture.defaults, **keys}

    def size(self, *names: str, default: int | None = None) -> int:
        """The first of these keys that holds a positive number."""
        for name in names:
            if type(value := self.keys.get(name)) is int and value > 0:
                return value
        if default is None:
            raise MissingSize(names[0])
        return default

    @property
    def width(self) -> int:
        return self.size(*_WIDTH)

    @property
    def layers(self) -> int:
        return self.size(*_LAYERS)

    @property
    def experts(self) -> int:
        """The routed ones in a layer. A dense model has 1."""
        return self.size(*_EXPERTS, default=1)

    @property
    def experts_a_token(self) -> int:
        return min(self.experts, self.size(*_EXPERTS_A_TOKEN, default=1))

    @property
    def is_tied(self) -> bool:
        return bool(self.keys.get("tie_word_embeddings", self.architecture.is_tied))

    @property
    def stored_dtype(self) -> str:
        """A config that does not say is taken to be of bfloat16, as most are."""
        return str(self.keys.get("dtype") or self.keys.get("torch_dtype") or "bfloat16")

    def shape(self) -> TextShape:
        """The model as its config describes it. Only for a known architecture can its counts be trusted."""
        architecture, layers, sparse = self.architecture, self.layers, self._layers_with_experts()
        dense_inner = self._dense_inner() if sparse < layers else 0
        expert_inner = self._inner("moe_intermediate_size", *_INNER) if sparse else 0
        shared_inner = self._shared_inner(expert_inner)

        linears = [each for layer in range(layers) for each in self._attention(layer)]
        linears += (layers - sparse) * self._feed_forward(dense_inner) + sparse * self._feed_forward(shared_inner)
        experts = sparse * self.experts * _parameters(self._feed_forward(expert_inner))
        routers = sparse * self.experts * self.width
        embeddings = self._embedding_parameters()
        sparse_inner = self.experts_a_token * expert_inner + shared_inner
        query_width, key_width = self._query_and_key_widths()
        plain_copies = 5 if self.keys.get("activation_function") == "gelu_new" else 2
        return TextShape(
            parameters=embeddings + _parameters(linears) + experts + routers + self._vision_parameters(),
            layers=layers,
            width=self.width,
            inner=((layers - sparse) * dense_inner + sparse * sparse_inner) / layers,
            embedding_parameters=embeddings,
            key_width=key_width,
            query_width=query_width,
            vocabulary=self.size("vocab_size"),
            inner_copies=4 if architecture.is_gated else plain_copies,
            is_gated=architecture.is_gated,
            has_dropout=any(self.keys.get(name) for name in ("hidden_dropout_prob", "dropout", "resid_pdrop")),
            experts=self.experts,
            experts_a_token=self.experts_a_token,
            expert_parameters=experts,
            expert_sides=sparse * self.experts * self._expert_sides(expert_inner),
            has_plain_linears=architecture.has_plain_linears,
            adapted_sides=sum(each.inputs + each.outputs for each in linears),
        )

    def _expert_sides(self, inner: int) -> int:
        """Of one routed expert, whose gate is always fused with its first matrix."""
        if self.model_type.startswith(EXPERTS_OF_THEIR_OWN):
            return 0
        return 2 * self.width + (3 if self.architecture.is_gated else 2) * inner

    def _embedding_parameters(self) -> float:
        width = self.size("embedding_size", "word_embed_proj_dim", default=self.width)
        rows = self.size("vocab_size") * (1 if self.is_tied else 2)
        if self.architecture.learns_positions:
            rows += self.size("max_position_embeddings", "n_positions", default=0)
        # Gemma 3n and 4 also look up an input for each layer.
        in_a_layer = self.size("vocab_size_per_layer_input", default=0) * self.size(
            "hidden_size_per_layer_input", default=0
        )
        return rows * width + self.layers * in_a_layer

    def _vision_parameters(self) -> float:
        tower = TextConfig(_section(self.keys, "vision_config") if self.model_type in MULTIMODAL else {})
        layers, width = tower.size(*_LAYERS, "depth", default=0), tower.size(*_WIDTH, default=0)
        return layers * width * (4 * width + 2 * tower.size(*_INNER, default=4 * width))

    def _query_and_key_widths(self) -> tuple[int, int]:
        heads = self.size(*_HEADS, default=None if self.is_known else 1)
        if self.keys.get("kv_lora_rank"):  # latent attention unfolds its keys for every head
            width = heads * (self.size("qk_nope_head_dim") + self.size("qk_rope_head_dim"))
            return width, width
        key_heads = self.size("num_key_value_heads", default=heads)
        if self.keys.get("new_decoder_architecture"):  # the larger Falcons
            key_heads = self.size("num_kv_heads", default=heads)
        elif self.keys.get("multi_query"):
            key_heads = 1
        head_width = self.size("head_dim", default=self.width // heads)
        return heads * head_width, key_heads * head_width

    def _attention(self, layer: int) -> list[_Linear]:
        if self.is_known and self._is_recurrent(layer):
            return self._delta_net()
        if self.keys.get("kv_lora_rank"):
            return self._latent_attention()
        width, (queries, keys) = self.width, self._query_and_key_widths()
        outputs = [2 * queries if self.architecture.gates_attention else queries, keys, keys]
        if self.architecture.fuses_attention:
            outputs = [sum(outputs)]
        return [*(_Linear(width, each) for each in outputs), _Linear(queries, width)]

    def _is_recurrent(self, layer: int) -> bool:
        if kinds := self._list("layer_types"):
            return kinds[layer % len(kinds)] == "linear_attention"
        return (layer + 1) % self.size("full_attention_interval", default=1) != 0

    def _delta_net(self) -> list[_Linear]:
        """Qwen3-Next's stand-in for attention."""
        value_heads = self.size("linear_num_value_heads")
        keys = self.size("linear_num_key_heads") * self.size("linear_key_head_dim")
        values = value_heads * self.size("linear_value_head_dim")
        return [
            _Linear(self.width, 2 * (keys + values)),
            _Linear(self.width, 2 * value_heads),
            _Linear(values, self.width),
        ]

    def _latent_attention(self) -> list[_Linear]:
        """DeepSeek's attention, whose keys and values, and mostly queries too, pass through a narrow layer."""
        width, heads, rank = self.width, self.size(*_HEADS), self.size("kv_lora_rank")
        plain, rotary = self.size("qk_nope_head_dim"), self.size("qk_rope_head_dim")
        values = self.size("v_head_dim", default=width // heads)
        queries = [_Linear(width, heads * (plain + rotary))]
        if query_rank := self.size("q_lora_rank", default=0):
            queries = [_Linear(width, query_rank), _Linear(query_rank, heads * (plain + rotary))]
        keys = [_Linear(width, rank + rotary), _Linear(rank, heads * (plain + values))]
        return [*queries, *keys, _Linear(heads * values, width)]

    def _feed_forward(self, inner: int) -> list[_Linear]:
        if not inner:
            return []
        up, down = _Linear(self.width, inner), _Linear(inner, self.width)
        if not self.architecture.is_gated:
            return [up, down]
        return [_Linear(self.width, 2 * inner), down] if self.architecture.fuses_gate else [up, up, down]

    def _dense_inner(self) -> int:
        if "intermediate_size_mlp" in self.keys:  # Llama 4, whose intermediate_size is an expert's
            return self.size("intermediate_size_mlp")
        return self._inner(*_INNER)

    def _inner(self, *names: str) -> int:
        must_be_stated = self.is_known and self.architecture.is_gated  # the others' is four times their width
        return self.size(*names, default=None if must_be_stated else 4 * self.width)

    def _shared_inner(self, expert_inner: int) -> int:
        """The width of the experts that every token passes through. They are plain linear layers."""
        counted = self.size(*_SHARED_EXPERTS, default=0) * expert_inner
        return self.size("shared_expert_intermediate_size", "shared_intermediate_size", default=counted)

    def _layers_with_experts(self) -> int:
        if self.experts == 1:
            return 0
        if kinds := self._list("mlp_layer_types"):
            return kinds[: self.layers].count("sparse")
        if isinstance(self.keys.get("moe_layers"), list):
            return sum(layer in self.keys["moe_layers"] for layer in range(self.layers))
        first = self.size("first_k_dense_replace", "moe_layer_start_index", default=0)
        last = min(self.layers - 1, self.size("moe_layer_end_index", default=self.layers))
        step = self.size("decoder_sparse_step", "interleave_moe_layer_step", "moe_layer_interval", default=1)
        dense = self._list("mlp_only_layers")
        return sum((layer + 1) % step == 0 and layer not in dense for layer in range(first, last + 1))

    def _list(self, name: str) -> list[Any]:
        return value if isinstance(value := self.keys.get(name), list) else []


def gains_from_4_bits(config: dict[str, Any]) -> bool:
    """Whether loading the model in 4 bits would reach most of its weights."""
    read = TextConfig(config)
    return read.experts == 1 and read.architecture.has_plain_linears


def _section(config: dict[str, Any], name: str) -> dict[str, Any]:
    return section if isinstance(section := config.get(name), dict) else {}


def _likely_architecture(keys: dict[str, Any]) -> Architecture:
    """Llama's if the config has a sign of its layers, else BERT's. It only serves to guess the activations."""
    is_gated = "rms_norm_eps" in keys or keys.get("hidden_act") == "silu"
    return Architecture(is_gated=is_gated, is_tied=not is_gated)


def _parameters(linears: list[_Linear]) -> float:
    return sum(each.inputs * each.outputs for each in linears)
