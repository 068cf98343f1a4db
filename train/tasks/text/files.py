"""Whatever `model` names, as a folder that transformers loads. It needs no torch, unless the tiny model is built."""

from pathlib import Path

from spotfit.inputs.models import ModelSource
from spotfit.inputs.pipeline_files import CONFIG, text_model_files
from train.tasks.files import hub_files, run_output


def model_folder(source: ModelSource, task: str, scratch: Path, with_weights: bool = True) -> Path:
    if source.kind == "hub":
        files = hub_files(source, CONFIG, lambda names: text_model_files(names, with_weights), with_weights)
        return files[CONFIG].parent
    if source.kind == "adapter":
        assert source.base
        return model_folder(source.base, task, scratch, with_weights)
    if source.kind == "tiny":
        from train.tasks.text.tiny import tiny_model

        return tiny_model(task)
    return run_output(source, scratch) if source.kind == "run" else Path(source.location)
