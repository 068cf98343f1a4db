"""What the tasks on text share: transformers' models, their sizes, and rows as data."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from spotfit.errors import SpotfitError
from spotfit.inputs.pipeline_files import CONFIG, text_model_files
from spotfit.recipe.schema import Recipe
from spotfit.specs.cost_model import Shape
from spotfit.specs.model_lookup import find_model, find_named, is_on_hub, original_of, read_config, unknown_offline
from spotfit.specs.model_sources import ModelFormat, ModelSource
from spotfit.specs.stored_weights import stored_weights
from spotfit.specs.task_spec import TaskSpec
from spotfit.specs.text_configs import gains_from_4_bits
from spotfit.specs.text_shape import TextShape
from spotfit.specs.text_sizing import sized_model

_SMOL_LM = TextShape(134_515_008, 30, 576, 1536, 28.3e6, key_width=192, vocabulary=49152)
# The shipped recipes' models, which can then be planned with no network.
KNOWN_SHAPES = {
    "Qwen/Qwen2.5-7B-Instruct": TextShape(7.62e9, 28, 3584, 18944, 1.09e9, key_width=512, vocabulary=152064),
    "HuggingFaceTB/SmolLM2-135M": _SMOL_LM,
    "HuggingFaceTB/SmolLM2-135M-Instruct": _SMOL_LM,
    "distilbert/distilbert-base-uncased": TextShape(
        67e6,
        6,
        768,
        3072,
        23.8e6,
        key_width=768,
        vocabulary=30522,
        inner_copies=2,
        is_gated=False,
        has_dropout=True,
        stored_dtype="float32",
    ),
}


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
    loader_work = "tokenising"

    def conflicts(self, recipe: Recipe) -> Iterator[str]:
        yield from super().conflicts(recipe)
        if self.can_quantize and recipe.train.lora.quantize == "fp8":
            yield "train.lora.quantize is fp8, which is for diffusion models. Set it to nf4."
        if recipe.data.metadata:
            yield "data.metadata is for pictures. Put the table in data.source."

    def shape(self, recipe: Recipe, offline: bool = False) -> Shape:
        return self.shape_class(**vars(self._layers(recipe, offline)))

    def _layers(self, recipe: Recipe, offline: bool) -> TextShape:
        if known := KNOWN_SHAPES.get(recipe.model.partition("@")[0]):
            return known
        if offline and is_on_hub(recipe.model, self.models):
            model = self._in_hub_cache(recipe.model)
        else:
            model = original_of(find_model(recipe))
        if model.kind == "tiny":
            return self.tiny_shape
        if known := KNOWN_SHAPES.get(model.location):
            return known
        return sized_model(recipe.model, read_config(model, CONFIG), stored_weights(model))

    def _in_hub_cache(self, model: str) -> ModelSource:
        """The folder with those of a Hub model's files that have been downloaded before."""
        from huggingface_hub import try_to_load_from_cache

        repository, _, revision = model.partition("@")
        if not isinstance(cached := try_to_load_from_cache(repository, CONFIG, revision=revision or None), str):
            raise unknown_offline(model)
        return find_named(str(Path(cached).parent.absolute()), self.models)

    def sample_settings(self, recipe: Recipe) -> tuple[object, ...]:
        return (recipe.data.max_length, recipe.data.source)

    def memory_savings(self, recipe: Recipe, model: ModelSource) -> list[str]:
        savings = []
        could_quantize = self.can_quantize and recipe.train.method == "lora" and not recipe.train.lora.quantize
        if could_quantize and _shrinks_in_4_bits(original_of(model)):
            savings.append("train.lora.quantize: nf4")
        if recipe.data.max_length > 128:
            savings.append(self.half_size(recipe.data.max_length // 2 * self.sequences_in_a_sample))
        return savings


def _shrinks_in_4_bits(model: ModelSource) -> bool:
    if model.kind != "tiny":
        with contextlib.suppress(SpotfitError):  # advice is no reason to fail
            return gains_from_4_bits(read_config(model, CONFIG))
    return True
