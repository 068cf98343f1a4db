"""A LoRA on SmolLM2-135M beside TRL's SFTTrainer, with the same data, batch, precision and adapter.

python -m benchmarks.language. It uses the GPU if there is one, and installs TRL into an environment of its own.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.debian import FORTUNES, fortunes
from benchmarks.processes import peak_bytes, python_with
from spotfit.gpus import find_gpus
from spotfit.recipe.schema import Train
from train.gpu.choices import choose

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BATCH, HELD_OUT, MOST_CHARACTERS = 8, 64, 800
_FAST = {"gradient_checkpointing": False}
TRL_SETTINGS: dict[str, dict[str, Any]] = {
    "TRL, defaults": {},
    "TRL, padding-free": _FAST | {"padding_free": True, "max_length": None},
    "TRL, grouped by length": _FAST | {"train_sampling_strategy": "group_by_length"},
}


class Result(NamedTuple):
    samples_per_second: float
    peak: int
    model: Path


def run_spotfit(folder: Path, shared: dict[str, Any], steps: int) -> Result:
    train = {"method": "lora", "warmup_steps": 0, "weight_decay": 0} | shared
    recipe = {"task": "causal-lm", "model": train.pop("model"), "data": {"source": "train.jsonl"}, "train": train}
    (folder / "own.yaml").write_text(json.dumps(recipe | {"preview": {"tokens": 0}}))
    peak = peak_bytes([sys.executable, "-m", "spotfit.cli", "train", "--recipe=own.yaml", "--on=native"], folder)
    lines = [json.loads(line) for line in (folder / "runs/own/metrics.jsonl").read_text().splitlines()]
    seconds = lines[-1]["time"] - lines[0]["time"]  # saves between the steps count too
    return Result(BATCH * (steps - 1) / seconds, peak, folder / "runs/own/model")


def run_trl(folder: Path, shared: dict[str, Any], own: dict[str, Any], steps: int) -> Result:
    name, script = tempfile.mkdtemp(dir=folder), Path(__file__).with_name("trl_side.py")
    peak = peak_bytes(
        [python_with("trl", ["trl==1.20.0"]), "-P", script, *map(json.dumps, (shared, own)), name], folder
    )
    return Result(BATCH * (steps - 1) / json.loads(Path(name, "seconds.json").read_text()), peak, Path(name, "model"))


def validation_loss(adapter: Path | None, rows: list[dict[str, str]]) -> float:
    """By stock transformers and peft, for every side alike."""
    import torch
    from peft import PeftModel
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer, model = (
        AutoTokenizer.from_pretrained(MODEL),
        AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32"),
    )
    model, total, count = PeftModel.from_pretrained(model, adapter) if adapter else model, 0.0, 0
    for row in rows:
        ids = torch.tensor([tokenizer.encode(row["prompt"] + row["completion"] + tokenizer.eos_token)])
        labels, start = ids.clone(), len(tokenizer.encode(row["prompt"]))
        labels[0, :start] = -100
        with torch.no_grad():
            total += model(ids, labels=labels).loss.item() * (ids.shape[1] - start)
        count += ids.shape[1] - start
    return total / count


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fortunes", type=Path, default=FORTUNES)
    parser.add_argument("--steps", type=int, default=16)
    options = parser.parse_args(arguments)
    rows = [
        {"prompt": f"A saying about {topic}:", "completion": f" {text}"}
        for text, topic in fortunes(options.fortunes)
        if len(text) <= MOST_CHARACTERS
    ]
    shared = {"model": MODEL, "batch_size": BATCH, "lr": 5e-4, "precision": choose(Train(), find_gpus()).precision}
    with tempfile.TemporaryDirectory() as temporary:
        folder, training = Path(temporary), rows[HELD_OUT:][: BATCH * options.steps]
        (folder / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in training))
        results = {"Spotfit": (own := run_spotfit(folder, shared, options.steps))}
        results |= {name: run_trl(folder, shared, each, options.steps) for name, each in TRL_SETTINGS.items()}
        print(f"Untrained, the validation loss is {validation_loss(None, rows[:HELD_OUT]):.4f}.\n")
        print("| | Samples/s | Spotfit's ratio | Peak MB | Validation loss |\n|---|---|---|---|---|")
        for name, (speed, peak, model) in results.items():
            loss = validation_loss(model, rows[:HELD_OUT])
            print(f"| {name} | {speed:.2f} | {own.samples_per_second / speed:.2f}× | {peak / 1e6:,.0f} | {loss:.4f} |")


if __name__ == "__main__":
    main()
