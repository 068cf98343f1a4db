"""Brings any task's model to this machine."""

from pathlib import Path

from spotfit.inputs.models import ModelSource
from spotfit.inputs.pipeline_files import wanted_parts
from spotfit.recipe.schema import Recipe
from train.tasks.sd3.files import model_files
from train.tasks.text.files import model_folder


def fetch_model(model: ModelSource, recipe: Recipe, scratch: Path) -> None:
    if recipe.reads_text:
        model_folder(model, recipe.task, scratch)
    else:
        model_files(model, wanted_parts(recipe.sd3.t5), scratch)
