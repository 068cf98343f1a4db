"""All that Spotfit must know of a family of diffusion models before torch is loaded."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePath
from typing import Any, NamedTuple

from spotfit.errors import SpotfitError
from spotfit.inputs.pipeline_files import CONFIG
from spotfit.inputs.weight_files import count_parameters
from spotfit.recipe.schema import Recipe
from spotfit.specs.families.lora_names import LoraNames
from spotfit.specs.families.pipeline_shape import TINY_ENCODERS, Encoders, PipelineShape
from spotfit.specs.model_lookup import folder_of, read_config
from spotfit.specs.model_sources import ModelSource

Config = Mapping[str, Any]
Shapes = Mapping[str, list[int]]
"""A single file's tensors by name, without the `model.diffusion_model.` that some files put before the denoiser's."""


class Official(NamedTuple):
    """A model on the Hub whose sizes are known without the network or a login."""

    config: Config
    """What `sized` reads of its denoiser's config."""
    stored_bytes: int = 2
    """The size of a weight in its files."""
    distilled_from: str | None = None
    """For one that draws in a few steps: the Hub id to train in its place."""


class FamilySpec(ABC):
    """A family's parts and sizes, and how its models are recognised. `family_registry.py` lists each one."""

    title: str
    """Its name, for users."""
    lora_names: LoraNames
    trainer: str
    """Its `Family` class in the trainer, as `module:class`."""
    pipeline: str
    """diffusers' class for the pipeline that is trained and exported."""
    denoiser: str = "transformer"
    """The part that is trained."""
    parts: tuple[str, ...] = ("transformer", "vae", "scheduler", "text_encoder", "tokenizer")
    """Every folder of its pipeline."""
    optional_parts: tuple[str, ...] = ()
    """Parts that a pipeline has all of, or does without."""
    tiny_name: str
    """The value of `model` that means its small pipeline."""
    tiny_builder: str
    """A function that returns that pipeline's folder. With `tokenizers_only`, it builds no weights."""
    tiny_config: Config
    """What `sized` reads of that pipeline's denoiser."""
    single_file_parts: Mapping[str, str] = {}
    """For each part but the denoiser, the start of its weights' names in a single file."""
    single_file_converter: str
    """A function of a single file, a part, its config and a destination, which writes the part for diffusers."""
    official_models: Mapping[str, Official]
    """By Hub id. The first is the example in messages."""
    distilled_names: str | None = None
    """A pattern for the names of its few-step models, whose weights do not show what they are."""
    own_keys: tuple[str, ...] = ()
    """The recipe keys that no other family reads."""
    stored_buffers: tuple[str, ...] = ()
    """The endings of the names of the tensors in its denoiser's files that are no weights."""
    needs_bf16 = False
    """Whether it learns nothing in fp16."""

    def claims_pipeline(self, class_name: str) -> bool:
        """Pipelines that start from a picture have the same parts."""
        return re.sub("(Img2Img|Inpaint)(?=Pipeline$)", "", class_name) == self.pipeline

    def relative_in_pipeline(self, model: ModelSource) -> str | None:
        """What a model is that has one of this family's pipelines and cannot be trained. None for most."""
        return None

    @abstractmethod
    def base_of_single_file(self, tensors: Shapes) -> str | None:
        """The Hub model that a single file with these tensors comes from. None if it is of another family."""

    def relative_in_single_file(self, name: str, tensors: Shapes) -> str | None:
        """What a file seems to be that has this family's tensors, and would be trained wrongly as one of it."""
        return None

    def scheduler_of_single_file(self, header: Config) -> Config:
        """The settings of its base's scheduler that a file with this safetensors header overrides."""
        return {}

    def is_distilled(self, model: ModelSource) -> bool:
        """Whether a whole model or a single file is one that draws in a few steps."""
        return model.kind != "run" and self.has_distilled_name(model.location)  # a run is named after its subject

    def has_distilled_name(self, location: str) -> bool:
        return bool(self.distilled_names and re.search(self.distilled_names, PurePath(location).name.lower()))

    def distilled_twin(self, base: str) -> str:
        """The base for a single file that has `base`'s tensors and a distilled model's name."""
        return next((name for name, each in self.official_models.items() if each.distilled_from == base), base)

    def parts_used(self, recipe: Recipe) -> list[str]:
        return list(self.parts)

    @abstractmethod
    def caption_limits(self, recipe: Recipe) -> dict[str, tuple[str, int]]:
        """For each text encoder, by its usual name: its tokenizer's folder, and the tokens that it reads."""

    @abstractmethod
    def sized(self, config: Config, recipe: Recipe) -> PipelineShape:
        """The sizes of a denoiser with that config, and of the official encoders that go with it."""

    def longest_side(self, config: Config) -> int | None:
        """The most pixels along a side that a denoiser with that config takes. None if it sets no limit."""
        return None

    def denoiser_config(self, model: ModelSource) -> Config:
        """Of a whole model."""
        if model.kind == "tiny":
            return self.tiny_config
        if official := self.official_models.get(model.location):
            return official.config
        return read_config(model, f"{self.denoiser}/{CONFIG}")

    def shape(self, recipe: Recipe, model: ModelSource) -> PipelineShape:
        """The sizes of a whole model, as this recipe uses it."""
        try:
            shape = self.sized(self.denoiser_config(model), recipe)
        except KeyError as missing:
            where = f"{model.location} has no {missing.args[0]} in {self.denoiser}/{CONFIG}"
            raise SpotfitError(f"model: {where}.\nDownload the model again.") from None
        shape = replace(shape, resolution=recipe.data.resolution, needs_bf16=self.needs_bf16)
        if model.kind == "tiny":
            return replace(shape, encoders=TINY_ENCODERS)
        if official := self.official_models.get(model.location):
            return replace(shape, stored_bytes=official.stored_bytes)
        parameters = count_parameters(folder_of(model) / self.denoiser, self.stored_buffers) or shape.parameters
        return replace(shape, parameters=parameters, encoders=self._encoders_in_files(recipe, model, shape.encoders))

    def _encoders_in_files(self, recipe: Recipe, model: ModelSource, official: Encoders) -> Encoders:
        folder = folder_of(model)
        if not (vae := count_parameters(folder / "vae")):
            return official  # the weights are elsewhere
        text = sum(count_parameters(folder / part) for part in self.parts_used(recipe) if "encoder" in part)
        config = read_config(model, f"vae/{CONFIG}")
        return official._replace(
            text_parameters=text,
            largest_layer=min(official.largest_layer, text),
            vae_parameters=vae,
            vae_width=config.get("base_dim") or config["block_out_channels"][0],
        )

    def memory_savings(self, recipe: Recipe) -> list[str]:
        """This family's own settings that would take less memory, as a user would write them."""
        return []

    def sample_settings(self, recipe: Recipe) -> tuple[object, ...]:
        """This family's own settings that decide how long one sample takes."""
        return ()


def width_of(config: Config) -> int:
    """The width of one of diffusers' transformers."""
    return config["num_attention_heads"] * config["attention_head_dim"]
