"""The task of training a language model to predict replies, or plain text."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from spotfit.errors import SpotfitError, first_few
from spotfit.recipe.schema import Recipe
from spotfit.specs.cost_model import Setup, Shape
from spotfit.specs.data_specs import TextFiles
from spotfit.specs.host_costs import DecoderHostCosts
from spotfit.specs.model_lookup import original_of, read_config
from spotfit.specs.model_sources import ModelSource
from spotfit.specs.setting_scopes import Ignored, Scope
from spotfit.specs.text_configs import TextConfig
from spotfit.specs.text_shape import TextShape, usual_shape
from spotfit.specs.text_targets import named_targets
from spotfit.specs.text_tasks import TextTask, TransformersModels

LOGITS_AT_ONCE = 1 << 27  # on a GPU
CANNOT_GROW = (
    "data.new_tokens: this model's embeddings cannot grow: each layer has some, or they are longer than its head.\n"
    "Name tokens that its tokenizer has to spare, such as <unused0>."
)


@dataclass(frozen=True)
class DecoderShape(TextShape):
    """A text model whose head gives logits over its vocabulary, a chunk at a time."""

    new_tokens: int = 0
    trains_embeddings: bool = False
    """Whether a LoRA has a trained copy of the embeddings and the head beside it."""

    @property
    def changes_embeddings(self) -> bool:
        return self.trains_embeddings or self.new_tokens > 0

    def added_parameters(self, setup: Setup) -> float:
        if setup.method != "lora":
            return 0
        tables = 1 if self.embedding_parameters < 1.5 * self.vocabulary * self.width else 2
        rows = self.vocabulary if self.trains_embeddings else self.new_tokens
        return super().added_parameters(setup) + tables * rows * self.width

    def loss_bytes(self, setup: Setup) -> float:
        tokens = setup.length * setup.micro_batch
        logits = min(tokens * self.vocabulary, LOGITS_AT_ONCE) * (8 + setup.value_bytes)
        # The last norm's input and output, the targets' states, and their gradient in chunks and joined.
        states = tokens * self.width * (setup.stream_bytes + 4 * setup.value_bytes)
        # The head's gradient: its sum so far, and a chunk's.
        for_each = setup.master_bytes + setup.stream_bytes if setup.method == "full" else 0
        if setup.method == "lora" and self.trains_embeddings:  # a trained head's chunk comes in fp32
            for_each = 2 * setup.master_bytes
        return logits + states + for_each * self.vocabulary * self.width


def usual_decoder(parameters: float) -> DecoderShape:
    """A decoder of the usual proportions."""
    return DecoderShape(**vars(usual_shape(parameters)))


class Decoders(TransformersModels):
    """transformers' models that predict the next token."""

    advice = "`task: causal-lm` trains transformers' decoders, such as HuggingFaceTB/SmolLM2-135M-Instruct."
    use = "decoder"
    tiny_type = "llama"

    def check_architecture(self, model: str, model_type: str, config: dict[str, Any]) -> None:
        if config.get("is_encoder_decoder") or "ForMaskedLM" in str(config.get("architectures")):
            raise SpotfitError(f"model: {model} ({model_type}) is no causal language model.\n{self.advice}")

    def check_first_start(self, recipe: Recipe, model: ModelSource) -> None:
        super().check_first_start(recipe, model)
        if recipe.data.new_tokens:
            _check_room_for(recipe.data.new_tokens, base := original_of(model), self.config_of(base))

    def check_continued(self, recipe: Recipe, earlier: Recipe) -> None:
        tokens, rank = earlier.data.new_tokens, earlier.train.lora.rank
        if recipe.train.method == "lora" and recipe.train.lora.rank != rank:
            raise SpotfitError(
                f"train.lora.rank is {recipe.train.lora.rank}, but {recipe.model} is a LoRA of rank {rank}.\n"
                f"Set it to {rank}, or set train.method to full."
            )
        if recipe.data.new_tokens[: len(tokens)] != tokens:
            raise SpotfitError(
                f"data.new_tokens must begin with those that {recipe.model} added: {first_few(tokens)}.\n"
                "Copy them from that run's recipe.yaml."
            )
        if earlier.train.lora.embeddings and recipe.train.method == "lora" and not recipe.train.lora.embeddings:
            raise SpotfitError(
                f"train.lora.embeddings is false, but {recipe.model} trained them, and that would be lost.\n"
                "Set it to true."
            )


def _check_room_for(tokens: list[str], model: ModelSource, config: dict[str, Any]) -> None:
    if TextConfig(config).size("hidden_size_per_layer_input", default=0) or config["model_type"] == "mllama":
        stored = read_config(model, "tokenizer.json")
        known = {
            *stored.get("model", {}).get("vocab", ()),
            *(each["content"] for each in stored.get("added_tokens", ())),
        }
        if stored and not known.issuperset(tokens):
            raise SpotfitError(CANNOT_GROW)


class CausalLm(TextTask):
    """`task: causal-lm`."""

    data = TextFiles("train.data.texts.text_kinds:LanguageTexts")
    models = Decoders()
    trainer = "train.language.supervised:CausalTask"
    fetcher = "train.language.model_folder:fetch_decoder"
    tokenizer = "train.language.encoders:inspection_reply_encoder"
    splitter = "train.language.row_splitter:RowSplitter"
    scopes = (Scope.LOOP, Scope.TEXT, Scope.LANGUAGE_MODELS, Scope.SUPERVISED, Scope.PREVIEWS)
    can_shard = True
    can_quantize = True
    host_costs = DecoderHostCosts()
    shape_class = DecoderShape
    tiny_shape = TextShape(90_560, 2, 64, 128, 16_512, key_width=32, vocabulary=258)

    def conflicts(self, recipe: Recipe) -> Iterator[str]:
        yield from super().conflicts(recipe)
        lora, tokens = recipe.train.lora, recipe.data.new_tokens
        if "" in tokens:
            yield "data.new_tokens has an empty token. Remove it."
        if recipe.train.method == "lora" and (tokens or lora.embeddings) and "lm_head" in named_targets(lora):
            key = "train.lora.embeddings" if lora.embeddings else "data.new_tokens"
            yield f"train.lora.targets has lm_head, which {key} already trains. Remove it from the targets."

    def shape(self, recipe: Recipe, offline: bool = False) -> Shape:
        shape = super().shape(recipe, offline)
        assert isinstance(shape, DecoderShape)
        return replace(shape, new_tokens=len(recipe.data.new_tokens), trains_embeddings=recipe.train.lora.embeddings)

    def ignored_keys(self, recipe: Recipe) -> Iterator[Ignored]:
        yield from super().ignored_keys(recipe)
        if recipe.data.prompt:
            yield Ignored(("data.text",), "data.prompt and data.completion name the columns")
        if recipe.preview.steps:
            yield Ignored(("preview.steps",), "preview.tokens decides the length of a language model's previews")
        if not recipe.preview.tokens:
            yield Ignored(("preview.prompts",), "preview.tokens is 0")
