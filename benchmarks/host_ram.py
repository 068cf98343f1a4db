"""The RAM that loading, exporting and merging a language model take, beside the planner's figures.

python -m benchmarks.host_ram. It needs Linux, and reads each step's private pages in a process of its own.
"""

import ctypes
import gc
import json
import multiprocessing
import re
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from spotfit.recipe.schema import Lora
from spotfit.specs.cost_model import Setup
from spotfit.specs.host_costs import DecoderHostCosts
from spotfit.specs.stored_weights import StoredWeights
from spotfit.specs.text_sizing import sized_model
from train.language.text_adapter import Adapter, StoredAdapter
from train.language.weights import load_model, save_model
from train.libraries import forbid_hub_kernels, quieten

SIZES = {"hidden_size": 1024, "num_hidden_layers": 12, "num_attention_heads": 8, "num_key_value_heads": 2}
MODELS = {
    "qwen2": {"intermediate_size": 4096},
    "qwen3_moe": {"num_experts": 16, "moe_intermediate_size": 256, "num_experts_per_tok": 2},
}
_M_MMAP_THRESHOLD = -3  # of glibc's mallopt


def _private_bytes() -> int:
    return 1024 * int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _peak_of(action: Callable[[], Any]) -> int:
    """The most that the process's private memory grows by."""
    seen = [_private_bytes()]

    def watch() -> None:
        while True:
            seen.append(_private_bytes())
            time.sleep(0.002)

    threading.Thread(target=watch, daemon=True).start()
    action()
    return max(seen) - seen[0]


def _build(folder: Path, model_type: str) -> None:
    config = AutoConfig.for_model(model_type, vocab_size=16_000, **SIZES, **MODELS[model_type])
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder)
    (folder / "adapter").mkdir()
    Adapter(model, Lora()).save(dict(model.named_parameters()), folder / "adapter")


def _warm_up(folder: Path) -> None:
    """A first load imports 90 MB of code, which is no part of the model."""
    load_model(AutoModelForCausalLM, folder, "auto")
    gc.collect()


def _load(folder: Path, dtype: torch.dtype) -> int:
    _warm_up(folder)
    return _peak_of(lambda: load_model(AutoModelForCausalLM, folder, dtype))


def _export(folder: Path) -> int:
    model = load_model(AutoModelForCausalLM, folder, torch.float32)
    weights = {name: each.data for name, each in model.named_parameters()}
    return _peak_of(lambda: save_model(model, weights, torch.bfloat16, folder / "exported"))


def _merge(folder: Path) -> int:
    def merge() -> None:
        base = load_model(AutoModelForCausalLM, folder, "auto")
        StoredAdapter(base, folder / "adapter").merge()
        base.save_pretrained(folder / "merged")

    _warm_up(folder)
    return _peak_of(merge)


def _set_up() -> None:
    forbid_hub_kernels()
    quieten()
    # Freed tensors go back to the system at once, as a real model's do, which are all large.
    ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 1 << 16)


def _apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with multiprocessing.get_context("fork").Pool(1, _set_up) as pool:
        return pool.apply(function, arguments)


def planned_and_measured(model_type: str, folder: Path) -> Iterator[tuple[str, float, float]]:
    """Each step, with its planned and its measured bytes for a parameter."""
    _apart(_build, folder, model_type)
    shape = sized_model(model_type, json.loads((folder / "config.json").read_text()), StoredWeights())
    costs, lora, in_fp16 = DecoderHostCosts(), Setup(method="lora"), Setup(method="lora", precision="fp16")
    steps = {
        "Loading as stored": (costs.loaded(shape, lora), _apart(_load, folder, torch.bfloat16)),
        "Loading in fp16": (costs.loaded(shape, in_fp16), _apart(_load, folder, torch.float16)),
        "An export": (costs.export_copies(shape, Setup()), _apart(_export, folder)),
        "A merge": (costs.merging(shape, lora), _apart(_merge, folder)),
    }
    for step, (planned, measured) in steps.items():
        yield step, planned / shape.parameters, measured / shape.parameters


def main() -> None:
    print("| Model | Step | Planned bytes a parameter | Measured |\n|---|---|---|---|")
    for model_type in MODELS:
        with tempfile.TemporaryDirectory() as folder:
            for step, planned, measured in planned_and_measured(model_type, Path(folder)):
                print(f"| {model_type} | {step} | {planned:.2f} | {measured:.2f} |", flush=True)


if __name__ == "__main__":
    main()
