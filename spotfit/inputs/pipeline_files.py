"""Which files of a diffusers pipeline or a transformers model a run uses."""

import re
from collections.abc import Collection

INDEX = "model_index.json"
CONFIG = "config.json"
PROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json")
PROCESSOR_TEMPLATE = "chat_template.json"  # where older models with a vision tower keep their chat template
DENOISER_PREFIX = "model.diffusion_model."  # before the names of its weights, in some single files
ADAPTER_FILE = "pytorch_lora_weights.safetensors"
COMFYUI_ENDING = "-comfyui.safetensors"
VARIANT = re.compile(r"\.(fp16|bf16)(?=[.-])")
_SMALL_FILES = (".json", ".txt", ".model", ".jinja")
_SAFETENSORS = re.compile(r"model(-\d+-of-\d+)?\.safetensors(\.index\.json)?")
_PICKLES = re.compile(r"pytorch_model(-\d+-of-\d+)?\.bin(\.index\.json)?")


def chosen_files(names: list[str], parts: Collection[str], without_weights: Collection[str] = ()) -> list[str]:
    """The files that these parts of a diffusers pipeline need: their configs, and one copy of their weights."""
    chosen = [INDEX] if INDEX in names else []
    for part in parts:
        inside = [name for name in names if name.rpartition("/")[0] == part]
        chosen += [name for name in inside if name.endswith(_SMALL_FILES) and ".index." not in name]
        if part not in without_weights:
            chosen += _one_copy([name for name in inside if ".safetensors" in name])  # never a pickle
    return chosen


def _one_copy(weights: list[str]) -> list[str]:
    """Of the copies that a repository holds, the one with no variant in its name, else fp16, else bf16."""
    plain = [name for name in weights if not VARIANT.search(name)]
    return plain or [name for name in weights if ".fp16" in name] or [name for name in weights if ".bf16" in name]


def text_model_files(names: list[str], with_weights: bool = True) -> list[str]:
    """The files that a transformers model needs: its config, its tokenizer, and one copy of its weights.

    `.bin` weights serve only where there are no others. torch reads them without running their code.
    """
    top = [name for name in names if "/" not in name and name != "manifest.json"]
    small = (*_SMALL_FILES, ".tiktoken")
    chosen = [name for name in top if name.endswith(small) and ".index." not in name]
    if with_weights:
        chosen += list(filter(_SAFETENSORS.fullmatch, top)) or list(filter(_PICKLES.fullmatch, top))
    return chosen
