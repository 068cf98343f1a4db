"""Whatever `model` names, as a folder that transformers loads. It needs no torch, unless the tiny model is built."""

from collections.abc import Callable
from pathlib import Path

from spotfit.inputs.pipeline_files import CONFIG, text_model_files
from spotfit.recipe.schema import Recipe
from spotfit.specs.model_sources import ModelSource
from spotfit.storage.raw_names import under_utf8_name
from train.language.tiny_text import tiny_classifier, tiny_decoder
from train.models.downloads import hub_files, run_output


def fetch_decoder(source: ModelSource, recipe: Recipe, scratch: Path, with_weights: bool = True) -> Path:
    return _model_folder(source, tiny_decoder, scratch, with_weights)


def fetch_classifier(source: ModelSource, recipe: Recipe, scratch: Path, with_weights: bool = True) -> Path:
    return _model_folder(source, tiny_classifier, scratch, with_weights)


def _model_folder(source: ModelSource, build_tiny: Callable[[], Path], scratch: Path, with_weights: bool) -> Path:
    if source.kind == "hub":
        files = hub_files(source, CONFIG, lambda names: text_model_files(names, with_weights), with_weights)
        return files[CONFIG].parent
    if source.kind == "adapter":
        assert source.base
        return _model_folder(source.base, build_tiny, scratch, with_weights)
    if source.kind == "tiny":
        return build_tiny()
    return run_output(source, scratch) if source.kind == "run" else under_utf8_name(Path(source.location), scratch)
