"""Which files of a diffusers pipeline a run uses."""

import re
from collections.abc import Collection

T5_PARTS = ("text_encoder_3", "tokenizer_3")
TOKENIZERS = ("tokenizer", "tokenizer_2", "tokenizer_3")
PARTS = ("transformer", "vae", "scheduler", "text_encoder", "text_encoder_2", "text_encoder_3", *TOKENIZERS)
INDEX = "model_index.json"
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


def wanted_parts(uses_t5: bool) -> list[str]:
    return [part for part in PARTS if uses_t5 or part not in T5_PARTS]
