"""A LoRA on SmolLM2-135M beside TRL's SFTTrainer or DPOTrainer, with the same data, batch, precision and adapter.

python -m benchmarks.language [--task preference]. It uses the GPU if there is one, and installs TRL into an environment
of its own. The sides take turns, and each figure is the median of its turns.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from benchmarks.debian import FORTUNES, fortunes
from benchmarks.language_rows import Row, completion_loss, completions, dpo_loss, pairs
from benchmarks.processes import peak_bytes, python_with
from spotfit.gpus import find_gpus
from spotfit.recipe.schema import Train
from train.gpu.choices import choose

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TRL = "trl==1.20.0"
BATCH = 8
_FAST = {"gradient_checkpointing": False}
_BY_LENGTH = {"train_sampling_strategy": "group_by_length"}


def _in_parts(size: int) -> dict[str, Any]:
    return {"per_device_train_batch_size": size, "gradient_accumulation_steps": BATCH // size}


class Comparison(NamedTuple):
    """One task's rows, and the settings of TRL's that Spotfit is measured against."""

    rows: Callable[[list[tuple[str, str]]], list[Row]]
    validation_loss: Callable[[str, Path | None, list[Row]], float]
    held_out: int
    steps: int
    lr: float
    peers: dict[str, dict[str, Any]]


COMPARISONS = {
    "causal-lm": Comparison(
        completions,
        completion_loss,
        held_out=64,
        steps=8,
        lr=5e-4,
        peers={
            "TRL, defaults": {},
            "TRL, padding-free": _FAST | {"padding_free": True, "max_length": None},
            "TRL, grouped by length": _FAST | _BY_LENGTH,
        },
    ),
    # DPOTrainer cannot go without padding. Small micro-batches have the least of it.
    "preference": Comparison(
        pairs,
        dpo_loss,
        held_out=16,
        steps=4,
        lr=1e-4,
        peers={
            "TRL, defaults": {},
            "TRL, grouped by length": _FAST | _BY_LENGTH | _in_parts(4) | {"remove_unused_columns": False},
            "TRL, a pair at a time": _FAST | _in_parts(1),
        },
    ),
}


class Result(NamedTuple):
    samples_per_second: float
    peak: int
    model: Path


def run_spotfit(folder: Path, task: str, shared: dict[str, Any]) -> Result:
    output = Path(tempfile.mkdtemp(dir=folder))
    train = {"method": "lora", "warmup_steps": 0, "weight_decay": 0} | shared
    recipe = {"task": task, "model": train.pop("model"), "data": {"source": "train.jsonl"}, "train": train}
    (folder / "own.yaml").write_text(json.dumps(recipe | {"output": str(output), "preview": {"tokens": 0}}))
    peak = peak_bytes([sys.executable, "-m", "spotfit.cli", "train", "--recipe=own.yaml", "--on=native"], folder)
    lines = [json.loads(line) for line in (output / "own/metrics.jsonl").read_text().splitlines()]
    seconds = lines[-1]["time"] - lines[0]["time"]  # saves between the steps count too
    speed = sum(line["samples"] for line in lines[1:]) / seconds
    return Result(speed, peak, output / "own/model")


def run_trl(folder: Path, task: str, shared: dict[str, Any], own: dict[str, Any]) -> Result:
    output, script = Path(tempfile.mkdtemp(dir=folder)), Path(__file__).with_name("trl_side.py")
    peak = peak_bytes([python_with("trl", [TRL]), "-P", script, task, *map(json.dumps, (shared, own)), output], folder)
    return Result(json.loads((output / "speed.json").read_text()), peak, output / "model")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", choices=COMPARISONS, default="causal-lm")
    parser.add_argument("--fortunes", type=Path, default=FORTUNES)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args(arguments)
    compared = COMPARISONS[options.task]
    rows = compared.rows(fortunes(options.fortunes))
    held_out, training = (
        rows[: compared.held_out],
        rows[compared.held_out :][: BATCH * (options.steps or compared.steps)],
    )
    precision = choose(Train(), find_gpus()).precision
    shared = {"model": MODEL, "batch_size": BATCH, "lr": compared.lr, "precision": precision}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in training))
        sides = {"Spotfit": partial(run_spotfit, folder, options.task, shared)}
        sides |= {name: partial(run_trl, folder, options.task, shared, own) for name, own in compared.peers.items()}
        turns = [{name: run() for name, run in sides.items()} for _ in range(options.turns)]
        print(f"Untrained, the validation loss is {compared.validation_loss(MODEL, None, held_out):.4f}.\n")
        print("| | Samples/s | Spotfit's ratio | In each turn | Peak MB | Validation loss |\n|---|---|---|---|---|---|")
        for name in sides:
            speed, peak = (
                median(getattr(turn[name], each) for turn in turns) for each in ("samples_per_second", "peak")
            )
            ratios = [turn["Spotfit"].samples_per_second / turn[name].samples_per_second for turn in turns]
            each_turn = ", ".join(f"{ratio:.2f}" for ratio in ratios)
            loss = compared.validation_loss(MODEL, turns[0][name].model, held_out)
            print(f"| {name} | {speed:.2f} | {median(ratios):.2f}× | {each_turn} | {peak / 1e6:,.0f} | {loss:.4f} |")


if __name__ == "__main__":
    main()
