"""What the tasks on text share: transformers' models, their sizes, and rows as data."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from spotfit.console import count_text
from spotfit.errors import SpotfitError
from spotfit.inputs.pipeline_files import CONFIG, text_model_files
from spotfit.recipe.schema import Lora, Recipe
from spotfit.runfolder.folder import RunFolder
from spotfit.specs.cost_model import Shape
from spotfit.specs.model_lookup import find_named, is_on_hub, original_of, read_config, unknown_offline
from spotfit.specs.model_sources import ModelFormat, ModelSource
from spotfit.specs.stored_weights import stored_weights
from spotfit.specs.task_spec import TaskSpec
from spotfit.specs.text_checks import check_targets, loads_as
from spotfit.specs.text_configs import gains_from_4_bits
from spotfit.specs.text_shape import TextShape
from spotfit.specs.text_sizing import sized_model
from spotfit.specs.text_targets import adapts_experts

_SMOL_LM = TextShape(134_515_008, 30, 576, 1536, 28.3e6, key_width=192, vocabulary=49152, model_type="llama")
# The shipped recipes' models, which can then be planned with no network.
KNOWN_SHAPES = {
    "Qwen/Qwen2.5-7B-Instruct": TextShape(
        7.62e9, 28, 3584, 18944, 1.09e9, key_width=512, vocabulary=152064, model_type="qwen2"
    ),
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
        model_type="distilbert",
    ),
}


class TransformersModels(ModelFormat):
    """transformers' folders."""

    index = CONFIG
    noun = "transformers model"
    weights = "*.safetensors"
    use: str
    """What the trainer loads them as: `decoder` or `classifier`."""
    tiny_type: str
    """The `model_type` of `model: tiny`."""

    def family_in(self, model: str, index: dict[str, Any]) -> str | None:
        self.check_architecture(model, str(index["model_type"]), index)
        return None

    def check_architecture(self, model: str, model_type: str, config: dict[str, Any]) -> None:
        """Refuses a model that the task cannot train."""
        return

    def check_first_start(self, recipe: Recipe, model: ModelSource) -> None:
        config = self.config_of(original_of(model))
        if refusal := self.why_not_loaded(recipe.model, config):
            raise SpotfitError(f"model: {refusal}\n{self.advice}")
        self.check_settings(recipe, config)
        if model.kind == "adapter" and (stored := RunFolder(model.location).read_recipe()):
            self.check_continued(recipe, stored[0])

    def config_of(self, model: ModelSource) -> dict[str, Any]:
        return {"model_type": self.tiny_type} if model.kind == "tiny" else read_config(model, CONFIG)

    def why_not_loaded(self, model: str, config: dict[str, Any]) -> str | None:
        if config.get("model_type") == "gemma3n":
            return f"{model} (gemma3n) cannot be loaded: its vision tower needs timm, which the trainer lacks."
        if loads_as(self.use, config):
            return None
        own_code = " It brings its own code, which is never run." if "auto_map" in config else ""
        return f"{model} ({config.get('model_type')}) cannot be loaded as a {self.use}.{own_code}"

    def check_settings(self, recipe: Recipe, config: dict[str, Any]) -> None:
        """Refuses the recipe's settings that do not suit a model with this config."""
        if recipe.train.method == "lora":
            check_targets(recipe.train.lora, config)

    def check_continued(self, recipe: Recipe, earlier: Recipe) -> None:
        """Refuses a recipe that would lose a part of the adapter that the `earlier` one trained."""
        if earlier.data.new_tokens:
            raise SpotfitError(
                f"model: {recipe.model} is a LoRA with new tokens, which its base model lacks.\n"
                "Set train.lora.merge on that run, and run its `train` again."
            )

    def files_used(self, recipe: Recipe, model: ModelSource, names: list[str]) -> list[str]:
        return text_model_files(names)


class TextTask(TaskSpec):
    """A task that trains a transformers model on rows of text."""

    models: TransformersModels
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
        shape = self._layers(recipe, offline)
        if shape.expert_sides and recipe.train.method == "lora":
            shape = _with_experts_as_adapted(shape, recipe.train.lora)
        return self.shape_class(**vars(shape))

    def _layers(self, recipe: Recipe, offline: bool) -> TextShape:
        if (name := recipe.model.partition("@")[0]) not in KNOWN_SHAPES:
            is_cached = offline and is_on_hub(recipe.model, self.models)
            model = (
                self._in_hub_cache(recipe.model) if is_cached else original_of(find_named(recipe.model, self.models))
            )
            name = model.location
        if name in KNOWN_SHAPES:
            self.models.check_settings(recipe, {"model_type": KNOWN_SHAPES[name].model_type})
            return KNOWN_SHAPES[name]
        self.models.check_settings(recipe, config := self.models.config_of(model))
        if model.kind == "tiny":
            return self.tiny_shape
        shape = sized_model(recipe.model, config, stored_weights(model))
        if refusal := self.models.why_not_loaded(recipe.model, config):  # its size may still be of interest
            return replace(shape, notes=(*shape.notes, f"`train` will refuse it: {refusal}"))
        return shape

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


def _with_experts_as_adapted(shape: TextShape, lora: Lora) -> TextShape:
    if not adapts_experts(lora):
        return replace(shape, expert_sides=0)
    note = (
        f"Each expert has a LoRA of its own, up to {count_text(lora.rank * shape.expert_sides)} parameters in all. "
        "A lower train.lora.rank, or only attention's layers in train.lora.targets, takes less memory."
    )
    return replace(shape, notes=(*shape.notes, note))


def _shrinks_in_4_bits(model: ModelSource) -> bool:
    if model.kind != "tiny":
        with contextlib.suppress(SpotfitError):  # advice is no reason to fail
            return gains_from_4_bits(read_config(model, CONFIG))
    return True
