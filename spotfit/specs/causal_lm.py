"""The task of training a language model to predict replies, or plain text."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from spotfit.errors import SpotfitError
from spotfit.recipe.schema import Recipe
from spotfit.specs.cost_model import Setup
from spotfit.specs.data_specs import TextFiles
from spotfit.specs.host_costs import DecoderHostCosts
from spotfit.specs.setting_scopes import Ignored, Scope
from spotfit.specs.text_shape import TextShape, usual_shape
from spotfit.specs.text_tasks import TextTask, TransformersModels

LOGITS_AT_ONCE = 1 << 27  # on a GPU


@dataclass(frozen=True)
class DecoderShape(TextShape):
    """A text model whose head gives logits over its vocabulary, a chunk at a time."""

    def loss_bytes(self, setup: Setup) -> float:
        tokens = setup.length * setup.micro_batch
        logits = min(tokens * self.vocabulary, LOGITS_AT_ONCE) * (8 + setup.value_bytes)
        # The last norm's input and output, the targets' states, and their gradient in chunks and joined.
        states = tokens * self.width * (setup.stream_bytes + 4 * setup.value_bytes)
        # The head's gradient: its sum so far, and a chunk's.
        for_each = setup.master_bytes + setup.stream_bytes if setup.method == "full" else 0
        return logits + states + for_each * self.vocabulary * self.width


def usual_decoder(parameters: float) -> DecoderShape:
    """A decoder of the usual proportions."""
    return DecoderShape(**vars(usual_shape(parameters)))


class Decoders(TransformersModels):
    """transformers' models that predict the next token."""

    advice = "`task: causal-lm` trains transformers' decoders, such as HuggingFaceTB/SmolLM2-135M-Instruct."

    def check_architecture(self, model: str, model_type: str, config: dict[str, Any]) -> None:
        if config.get("is_encoder_decoder") or "ForMaskedLM" in str(config.get("architectures")):
            raise SpotfitError(f"model: {model} ({model_type}) is no causal language model.\n{self.advice}")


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

    def ignored_keys(self, recipe: Recipe) -> Iterator[Ignored]:
        yield from super().ignored_keys(recipe)
        if recipe.data.prompt:
            yield Ignored(("data.text",), "data.prompt and data.completion name the columns")
        if recipe.preview.steps:
            yield Ignored(("preview.steps",), "preview.tokens decides the length of a language model's previews")
        if not recipe.preview.tokens:
            yield Ignored(("preview.prompts",), "preview.tokens is 0")
