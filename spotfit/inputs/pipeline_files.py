"""Which files of a diffusers pipeline or a transformers model a run uses."""

import re
from collections.abc import Collection

INDEX = "model_index.json"
CONFIG = "config.json"
ADAPTER_FILE = "pytorch_lora_weights.safetensors"
VARIANT = re.compile(r"\.(fp16|bf16)(?=[.-])")


def chosen_files(names: list[str], parts: Collection[str], without_weights: Collection[str] = ()) -> list[str]:
    """A repository holds several copies of its weights; this takes one, and never a pickle."""
    chosen = [INDEX] if INDEX in names else []
    for part in parts:
        inside = [name for name in names if name.rpartition("/")[0] == part]
        weights = [name for name in inside if ".safetensors" in name]
        variants = ([name for name in weights if f".{variant}" in name] for variant in ("fp16", "bf16"))
        one_copy = [name for name in weights if not VARIANT.search(name)] or next(filter(None, variants), [])
        chosen += [name for name in inside if name.endswith((".json", ".txt", ".model")) and ".index." not in name]
        chosen += [] if part in without_weights else one_copy
    return chosen


def text_model_files(names: list[str], with_weights: bool = True) -> list[str]:
    """`.bin` weights serve only where there are no others. torch reads them without running their code."""
    top = [name for name in names if "/" not in name and name != "manifest.json"]
    copies = (r"model(-\d+-of-\d+)?\.safetensors(\.index\.json)?", r"pytorch_model(-\d+-of-\d+)?\.bin(\.index\.json)?")
    weights = next(filter(None, ([name for name in top if re.fullmatch(copy, name)] for copy in copies)), [])
    small = (".json", ".txt", ".model", ".jinja", ".tiktoken")
    return [name for name in top if name.endswith(small) and ".index." not in name] + weights * with_weights
