"""The shipped recipes with models of their real size, whose weights are random or hollow, and data to match.

Nothing here needs the network.
"""

import json
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from benchmarks.made_up_weights import write_transformers
from benchmarks.real_pipelines import PIPELINES, SMALL_PIPELINES
from spotfit.recipe import Recipe, load_recipe
from spotfit.recipe.loader import SHIPPED
from train.language.tiny_text import byte_tokenizer

QWEN_7B = "Qwen/Qwen2.5-7B-Instruct"
SMOL_135M = "HuggingFaceTB/SmolLM2-135M-Instruct"
DISTILBERT = "distilbert/distilbert-base-uncased"
LONG_TAIL = " x" * 512  # more tokens than any family reads of a caption


def _write_text_model(architecture: str, dtype: torch.dtype, folder: Path, is_hollow: bool, **sizes: Any) -> None:
    kind = getattr(transformers, architecture)
    write_transformers(kind, kind.config_class(**sizes, bos_token_id=1, eos_token_id=0), dtype, folder, is_hollow)
    byte_tokenizer(is_causal=architecture.endswith("CausalLM")).save_pretrained(folder)


# By Hub id. The tokenizers are the tiny models': they make a token of each byte.
MODELS: dict[str, Callable[[Path, bool], None]] = {
    **PIPELINES,
    QWEN_7B: partial(
        _write_text_model,
        "Qwen2ForCausalLM",
        torch.bfloat16,
        vocab_size=152064,
        hidden_size=3584,
        intermediate_size=18944,
        num_hidden_layers=28,
        num_attention_heads=28,
        num_key_value_heads=4,
    ),
    SMOL_135M: partial(
        _write_text_model,
        "LlamaForCausalLM",
        torch.bfloat16,
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        max_position_embeddings=8192,
        tie_word_embeddings=True,
    ),
    DISTILBERT: partial(_write_text_model, "DistilBertModel", torch.float32),
}
# The same architectures, written by the same code, at a size that a CPU trains in seconds.
_SMALL_DECODER = {
    "vocab_size": 512,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
_SMALL_ENCODER = {"dim": 128, "hidden_dim": 256, "n_layers": 2, "n_heads": 4}
SMALL_MODELS: dict[str, Callable[[Path, bool], None]] = {
    **SMALL_PIPELINES,
    QWEN_7B: partial(MODELS[QWEN_7B], **_SMALL_DECODER),
    SMOL_135M: partial(MODELS[SMOL_135M], **_SMALL_DECODER),
    DISTILBERT: partial(MODELS[DISTILBERT], **_SMALL_ENCODER),
}


def model_folder(name: str, root: Path, is_hollow: bool, is_small: bool = False) -> Path:
    """A folder under `root` with a model of that Hub id's size. One that is there already is used again."""
    if is_small:
        root /= "small"
    folder = root / ("hollow" if is_hollow else "random") / name.rpartition("/")[2]
    if not folder.exists():
        (unfinished := folder.with_name(f"{folder.name}.{os.getpid()}")).mkdir(parents=True)
        (SMALL_MODELS if is_small else MODELS)[name](unfinished, is_hollow)
        unfinished.rename(folder)
    return folder


def write_data(recipe: Recipe, folder: Path, samples: int) -> Path:
    """Samples that take the most memory that the recipe allows: square pictures with long captions, or full rows."""
    folder.mkdir(parents=True, exist_ok=True)
    chance = np.random.default_rng(0)
    if not recipe.reads_text:
        for number in range(samples):
            colours = Image.fromarray(chance.integers(0, 256, (8, 8, 3), np.uint8))
            colours.resize((recipe.data.resolution,) * 2).save(folder / f"{number}.jpg")
            (folder / f"{number}.txt").write_text(f"a photo of {number}" + LONG_TAIL)
        return folder
    # The planner takes a token to be four bytes, so rows this long are `data.max_length` to it too.
    letters = chance.integers(ord("a"), ord("z") + 1, (samples, 4 * recipe.data.max_length), np.uint8)
    rows: list[dict[str, str]] = [{"text": row.tobytes().decode()} for row in letters]
    if recipe.task == "text-classification":
        rows = [row | {"label": f"class {number % 3}"} for number, row in enumerate(rows)]
    if recipe.task == "preference":  # with hardly any prompt for the two sides to share
        rows = [{"prompt": text[:3], "chosen": text, "rejected": text.upper()} for row in rows for text in row.values()]
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder / "rows.jsonl"


def real_size_recipe(
    name: str,
    models: Path,
    work: Path,
    is_hollow: bool,
    settings: Sequence[str] = (),
    batches: int = 2,
    is_small: bool = False,
) -> Recipe:
    """A shipped recipe with `settings`, on a model of its size in `models`. Its data and its run go into `work`."""
    shipped = load_recipe(SHIPPED / f"{name}.yaml", settings)
    samples = round(batches * shipped.train.batch_size / (1 - shipped.data.holdout))
    places = [f"data.source={write_data(shipped, work / 'data', samples)}", f"output={work / 'runs'}"]
    if shipped.model in MODELS:  # the demo's is built by the trainer
        places.append(f"model={model_folder(shipped.model, models, is_hollow, is_small)}")
    return load_recipe(SHIPPED / f"{name}.yaml", [*settings, *places, f"compute.scratch={work / 'scratch'}"])
