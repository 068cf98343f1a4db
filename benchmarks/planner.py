"""The planner's errors: against published figures, and against the peak that the trainer's own tensors reach.

python -m benchmarks.planner. On a CPU it counts the bytes of every live tensor; on a GPU it asks the allocator.
"""

import json
import tempfile
import weakref
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks.by_hand import made_up_batch, stepper_by_hand
from spotfit.gpus import find_gpus
from spotfit.planning.cards import CARDS
from spotfit.planning.memory import total_bytes
from spotfit.planning.speed import Layout, step_seconds
from spotfit.planning.workloads import recipe_workload
from spotfit.recipe import load_recipe
from spotfit.specs.causal_lm import LOGITS_AT_ONCE, DecoderShape, usual_decoder
from spotfit.specs.cost_model import Setup
from spotfit.specs.task_spec import spec_of
from train.engine.stepper import Signals
from train.libraries import forbid_hub_kernels

# llm-foundry's table: parameters, length, GPU, checkpointing, tokens a second on each of 8 GPUs.
FITTED_SPEEDS = (
    (125e6, 2048, "A100-80", False, 141_737),
    (1.32e9, 2048, "A100-80", False, 20_513),
    (6.66e9, 2048, "A100-80", False, 4_641),
    (6.67e9, 4096, "A100-80", True, 3_684),
    (6.66e9, 2048, "A100", True, 3_679),
    (6.66e9, 2048, "H100", False, 10_643),
    (12.9e9, 4096, "H100", True, 4_717),
)
OTHER_SPEEDS = (
    (2.65e9, 512, "H100", False, 27_965),
    (760e6, 2048, "H100", False, 63_147),
    (1.38e9, 32768, "H100", False, 12_025),
    (30e9, 2048, "H100", True, 2_002),
    (2.67e9, 8192, "A100-80", False, 7_695),
    (12.85e9, 2048, "A100-80", False, 2_262),
    (6.92e9, 65536, "A100-80", True, 1_013),
    (30e9, 2048, "A100-80", True, 916),
)
_LLAMA_3B = DecoderShape(3.21e9, 28, 3072, 8192, 394e6, key_width=1024, vocabulary=128_256)
_LLAMA_1B = DecoderShape(1.24e9, 16, 2048, 8192, 263e6, key_width=512, vocabulary=128_256)
_LLAMA_7B = DecoderShape(6.74e9, 32, 4096, 11008, 262e6, key_width=4096, vocabulary=32_000)
_TORCHTUNE = Setup(precision="pure-bf16", length=4096, micro_batch=2)
_LITGPT = Setup(method="lora", rank=32, length=512)
PEAKS = (
    ("torchtune, 3B in full", _LLAMA_3B, _TORCHTUNE, 60.0 * 2**30),
    ("and compiled", _LLAMA_3B, replace(_TORCHTUNE, compiled=True), 42.9 * 2**30),
    ("and checkpointing", _LLAMA_3B, replace(_TORCHTUNE, compiled=True, checkpointing=True), 24.9 * 2**30),
    ("litgpt, 1B LoRA", _LLAMA_1B, _LITGPT, 4.49e9),
    ("litgpt, 7B LoRA", _LLAMA_7B, replace(_LITGPT, micro_batch=2), 19.77e9),
)


def planned_speed(parameters: float, length: int, gpu: str, checkpointing: bool) -> float:
    setup = Setup(length=length, micro_batch=max(1, 16384 // length), checkpointing=checkpointing, shards=8)
    fastest, _ = step_seconds(usual_decoder(parameters), setup, Layout(CARDS[gpu], 8), 8 * setup.micro_batch)
    return setup.micro_batch * length / fastest


class LiveBytes(TorchDispatchMode):
    def __init__(self, held: list[torch.Tensor]) -> None:
        super().__init__()
        self.sizes: dict[int, int] = {}
        self.now = self.peak = 0
        for tensor in held:
            self._add(tensor)

    def _add(self, tensor: torch.Tensor) -> None:
        storage = tensor.untyped_storage()
        if (key := storage.data_ptr()) not in self.sizes:
            self.sizes[key] = storage.nbytes()
            self.now += storage.nbytes()
            self.peak = max(self.peak, self.now)
            weakref.finalize(storage, self._remove, key)

    def _remove(self, key: int) -> None:
        self.now -= self.sizes.pop(key, 0)

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for output in tree_leaves(outputs := operation(*args, **kwargs or {})):
            if isinstance(output, torch.Tensor):
                self._add(output)
        return outputs


class Case(NamedTuple):
    task: str
    width: int
    layers: int
    length: int
    """Tokens, or a picture's side."""
    batch: int
    settings: tuple[str, ...]


_LORA, _FULL, _AGAIN = "train.method=lora", "train.method=full", "train.activation_checkpointing=true"
CASES = (
    Case("causal-lm", 128, 4, 256, 4, (_FULL,)),
    Case("causal-lm", 128, 4, 128, 2, (_FULL, "train.precision=bf16")),
    Case("causal-lm", 256, 6, 512, 2, (_LORA,)),
    Case("causal-lm", 512, 8, 512, 2, (_FULL, _AGAIN)),
    Case("causal-lm", 768, 12, 512, 1, (_LORA,)),
    Case("text-classification", 128, 4, 128, 8, (_FULL,)),
    Case("text-classification", 128, 4, 64, 4, (_LORA, "train.precision=bf16")),
    Case("text-classification", 384, 6, 256, 4, (_LORA,)),
    Case("text-classification", 768, 6, 128, 8, (_FULL,)),
    Case("text-classification", 768, 6, 128, 8, ("train.method=head",)),
    Case("sd3", 128, 6, 128, 4, (_FULL,)),
    Case("sd3", 128, 6, 64, 2, (_FULL, "train.precision=bf16")),
    Case("sd3", 384, 8, 256, 2, (_LORA,)),
    Case("sd3", 512, 8, 256, 2, (_FULL, _AGAIN)),
)


def _build(case: Case, folder: Path) -> None:
    from transformers import AutoModelForCausalLM, BertConfig, BertModel, LlamaConfig

    from train.diffusion.families.sd3.tiny_sd3 import build_pipeline
    from train.language.tiny_text import byte_tokenizer

    heads = case.width // 64
    if case.task == "sd3":
        sizes = {"attention_head_dim": 64, "num_attention_heads": heads, "caption_projection_dim": case.width}
        build_pipeline(0, num_layers=case.layers, **sizes).save_pretrained(folder)
        return
    shape = {"hidden_size": case.width, "num_hidden_layers": case.layers, "num_attention_heads": heads}
    shape["vocab_size"] = 16 * case.width
    if case.task == "causal-lm":
        config = LlamaConfig(**shape, intermediate_size=3 * case.width, num_key_value_heads=heads // 2)
        model = AutoModelForCausalLM.from_config(config)
    else:  # with attention dropout, a CPU keeps every score, which no GPU kernel does
        model = BertModel(BertConfig(**shape, intermediate_size=4 * case.width, attention_probs_dropout_prob=0))
    model.save_pretrained(folder)
    byte_tokenizer(case.task == "causal-lm").save_pretrained(folder)


def planned_and_measured(case: Case, folder: Path) -> tuple[float, float]:
    from train.language import logits

    logits.LOGITS_AT_ONCE = dict.fromkeys(logits.LOGITS_AT_ONCE, LOGITS_AT_ONCE)  # the planner is for GPUs
    _build(case, folder / "model")
    train = {"batch_size": case.batch, "micro_batch": case.batch, "precision": "fp32"}
    data = {"source": "none", "resolution": case.length, "max_length": case.length, "cache": "none"}
    (folder / "r.yaml").write_text(json.dumps({"task": case.task, "model": "./model", "data": data, "train": train}))
    recipe = load_recipe(folder / "r.yaml", [*case.settings, "sd3.t5_length=77"])
    stepper, batch = stepper_by_hand(recipe, find_gpus()[:1], folder), made_up_batch(recipe)
    task, device = stepper.task, stepper.device
    modules = [task.model, *([task.vae.model] if hasattr(task, "vae") else [])]
    held = [
        *(each for module in modules for each in module.parameters()),
        *(p.grad for p in stepper.parameters.values()),
    ]
    if device.is_gpu:
        torch.cuda.reset_peak_memory_stats()
    with LiveBytes(held) as live:
        for step in (1, 2):
            stepper.step(batch, step, Signals())
    setup = recipe_workload(recipe, shape := spec_of(recipe).shape(recipe)).setup
    setup = setup if case.task == "sd3" else replace(setup, length=case.length)
    return total_bytes(shape, setup), torch.cuda.max_memory_allocated() if device.is_gpu else live.peak


def main() -> None:
    forbid_hub_kernels()
    print("| Parameters | Length | GPU | Published tokens/s | Error |\n|---|---|---|---|---|")
    for parameters, length, gpu, checkpointing, published in FITTED_SPEEDS + OTHER_SPEEDS:
        error = planned_speed(parameters, length, gpu, checkpointing) / published - 1
        print(f"| {parameters / 1e9:.3g}B | {length} | {gpu} | {published:,} | {error:+.0%} |")
    print("\n| Source | Published GB | Error |\n|---|---|---|")
    for name, shape, setup, peak in PEAKS:
        print(f"| {name} | {peak / 1e9:.1f} | {total_bytes(shape, setup) / peak - 1:+.0%} |")
    print("\n| Task | Width × layers | Batch | Settings | Measured MB | Error |\n|---|---|---|---|---|---|")
    for case in CASES:
        with tempfile.TemporaryDirectory() as folder:
            planned, measured = planned_and_measured(case, Path(folder))
        settings = ", ".join(each.removeprefix("train.") for each in case.settings)
        sizes = f"{case.width} × {case.layers} | {case.batch} × {case.length}"
        print(
            f"| {case.task} | {sizes} | {settings} | {measured / 1e6:,.0f} | {planned / measured - 1:+.0%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
