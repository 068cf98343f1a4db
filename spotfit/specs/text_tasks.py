"""What the tasks on text share: transformers' models, their sizes, and rows as data."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spotfit.errors import SpotfitError
from spotfit.inputs.pipeline_files import CONFIG, text_model_files
from spotfit.inputs.weight_files import count_parameters
from spotfit.recipe.schema import Recipe
from spotfit.specs.cost_model import Setup, Shape
from spotfit.specs.model_lookup import find_model, folder_of, is_on_hub, original_of, read_config, unknown_offline
from spotfit.specs.model_sources import ModelFormat, ModelSource
from spotfit.specs.task_spec import TaskSpec


@dataclass(frozen=True)
class TextShape(Shape):
    """The layers of a text model, without the head that its task puts on them."""

    key_width: float = 0
    """Of the keys, or the values, of all heads together."""
    vocabulary: float = 0
    inner_copies: int = 4
    """How many tensors of the feed-forward's width a layer keeps for the backward pass."""
    is_gated: bool = True
    """Whether it has Llama's layers, with RMSNorm and three matrices in the feed-forward, and not BERT's."""
    has_dropout: bool = False
    experts: int = 1
    experts_a_token: int = 1

    @property
    def feed_forward_matrices(self) -> int:
        return 3 if self.is_gated else 2

    def added_parameters(self, setup: Setup) -> float:
        if setup.method != "lora":
            return 0
        sides = 6 * self.width + 2 * self.key_width + self.feed_forward_matrices * (self.width + self.inner)
        return self.layers * setup.rank * sides

    def active_parameters(self) -> float:
        expert = self.feed_forward_matrices * self.width * self.inner
        return self.parameters - self.layers * expert * (self.experts - self.experts_a_token)

    def kept_by_a_layer(self, setup: Setup) -> float:
        value, stream, casts, width = setup.value_bytes, setup.stream_bytes, setup.input_casts, self.width
        inner = self.inner_copies * self.inner * self.experts_a_token
        if self.is_gated:  # RMSNorm keeps its input in fp32, and its output if it is trained
            norms = 2 * width * (4 + (stream if setup.method == "full" else 0))
            return norms + value * ((5 + casts) * width + 2 * self.key_width + inner)
        dropout_masks = 2 * value if self.has_dropout else 0
        return width * (2 * stream + dropout_masks) + value * ((6 + casts) * width + inner)


# The shipped recipes' models, which can then be planned with no network.
KNOWN_SHAPES = {
    "Qwen/Qwen2.5-7B-Instruct": TextShape(7.62e9, 28, 3584, 18944, 1.09e9, key_width=512, vocabulary=152064),
    "HuggingFaceTB/SmolLM2-135M-Instruct": TextShape(
        134_515_008, 30, 576, 1536, 28.3e6, key_width=192, vocabulary=49152
    ),
    "distilbert/distilbert-base-uncased": TextShape(
        67e6, 6, 768, 3072, 23.8e6, key_width=768, vocabulary=30522, inner_copies=2, is_gated=False, has_dropout=True
    ),
}


def shape_in_config(config: dict[str, Any], parameters: float | None = None) -> TextShape:
    """The sizes in a transformers config. `parameters` is the true count, where the weights are at hand."""
    config = config | config.get("text_config", {})

    def size(*names: str, default: float | None = None) -> Any:
        if not (found := next((config[name] for name in names if isinstance(config.get(name), int)), default)):
            raise SpotfitError(f"model: its config has no {names[0]}, so it cannot be planned.\nUse `plan --params`.")
        return found

    width, layers = size("hidden_size", "n_embd", "dim", "d_model"), size("num_hidden_layers", "n_layer", "n_layers")
    heads = size("num_attention_heads", "n_head", "n_heads", default=1)
    inner = size("moe_intermediate_size", "intermediate_size", "n_inner", "hidden_dim", "ffn_dim", default=4 * width)
    key_width = size("num_key_value_heads", default=heads) * size("head_dim", default=width / heads)
    experts, vocabulary = size("num_local_experts", "num_experts", default=1), size("vocab_size")
    is_gated = "rms_norm_eps" in config
    embeddings = vocabulary * width * (1 if config.get("tie_word_embeddings", not is_gated) else 2)
    in_layer = 2 * width * (width + key_width) + (3 if is_gated else 2) * width * inner * experts
    plain_copies = 5 if config.get("activation_function") == "gelu_new" else 2
    return TextShape(
        parameters=parameters or embeddings + layers * in_layer,
        layers=layers,
        width=width,
        inner=inner,
        embedding_parameters=embeddings,
        key_width=key_width,
        vocabulary=vocabulary,
        inner_copies=4 if is_gated else plain_copies,
        is_gated=is_gated,
        has_dropout=any(config.get(name) for name in ("hidden_dropout_prob", "dropout", "resid_pdrop")),
        experts=experts,
        experts_a_token=size("num_experts_per_tok", default=1),
    )


class TransformersModels(ModelFormat):
    """transformers' folders."""

    index = CONFIG
    noun = "transformers model"
    weights = "*.safetensors"

    def family_in(self, model: str, index: dict[str, Any]) -> str | None:
        self.check_architecture(model, str(index["model_type"]), index)
        return None

    def check_architecture(self, model: str, model_type: str, config: dict[str, Any]) -> None:
        """Refuses a model that the task cannot train."""
        return

    def files_used(self, recipe: Recipe, model: ModelSource, names: list[str]) -> list[str]:
        return text_model_files(names)


class TextTask(TaskSpec):
    """A task that trains a transformers model on rows of text."""

    models: ModelFormat
    shape_class: type[TextShape]
    """Adds the costs of the task's head."""
    tiny_shape: TextShape

    def conflicts(self, recipe: Recipe) -> Iterator[str]:
        yield from super().conflicts(recipe)
        if recipe.data.metadata:
            yield "data.metadata is for pictures. Put the table in data.source."

    def shape(self, recipe: Recipe, offline: bool = False) -> Shape:
        return self.shape_class(**vars(self._layers(recipe, offline)))

    def _layers(self, recipe: Recipe, offline: bool) -> TextShape:
        repository = recipe.model.partition("@")[0]
        if known := KNOWN_SHAPES.get(repository):
            return known
        if offline and is_on_hub(recipe.model, self.models):
            from huggingface_hub import try_to_load_from_cache

            if not isinstance(cached := try_to_load_from_cache(repository, CONFIG), str):
                raise unknown_offline(recipe.model)
            return shape_in_config(json.loads(Path(cached).read_bytes()))
        model = original_of(find_model(recipe))
        if model.kind == "tiny":
            return self.tiny_shape
        if known := KNOWN_SHAPES.get(model.location):
            return known
        return shape_in_config(read_config(model, CONFIG), count_parameters(folder_of(model), buffers=(".attn.bias",)))

    def sample_settings(self, recipe: Recipe) -> tuple[object, ...]:
        return (recipe.data.max_length, recipe.data.source)

    def memory_savings(self, recipe: Recipe, model: ModelSource) -> list[str]:
        savings = []
        if self.can_quantize and recipe.train.method == "lora" and not recipe.train.lora.quantize:
            savings.append("train.lora.quantize: nf4")
        if recipe.data.max_length > 128:
            savings.append(self.half_size(recipe.data.max_length // 2))
        return savings
