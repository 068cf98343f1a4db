"""What the training loop costs over a bare forward pass, backward pass and step on ready tensors.

python -m benchmarks.overhead. The two take turns in one process, an epoch each, on the same model and optimizer.
"""

import argparse
import contextlib
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import torch

from benchmarks.diffusion import BATCH, add_options, own_recipe
from spotfit.recipe.schema import Recipe
from spotfit.runfolder.job import Job
from train.data.batch_loader import Batch
from train.diffusion.families.sd3.tiny_sd3 import build_pipeline
from train.engine.loop import Trainer
from train.engine.worker import work
from train.launch.preparation import Preparation
from train.launch.run_state import RunState
from train.libraries import forbid_hub_kernels

WIDER = {"num_layers": 4, "attention_head_dim": 64, "num_attention_heads": 6, "caption_projection_dim": 384}


def bare_seconds(task: Any, optimizer: torch.optim.Optimizer, steps: int) -> float:
    side, place = task.recipe.data.resolution // task.vae.factor, task.device.place
    latents, target = torch.randn(2, BATCH, task.vae.channels, side, side, device=place)
    times = 1000 * torch.rand(BATCH, device=place)
    sequence, pooled = task.text.conditioning([task.fixed_prompts[""]] * BATCH)
    started = time.perf_counter()
    for _ in range(steps):
        with task.device.autocast():
            velocity = task.model(latents, sequence, pooled, times, return_dict=False)[0]
        (loss := torch.nn.functional.mse_loss(velocity.float(), target)).backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
    loss.item()  # waits for a GPU
    return time.perf_counter() - started


def measure(options: argparse.Namespace) -> str:
    turns: list[tuple[float, float]] = []

    class TakingTurns(Trainer):
        resumed = 0.0

        def _record(self, batch: Batch, *others: Any) -> None:
            super()._record(batch, *others)
            if batch.after.epoch > batch.epoch:
                looped, steps = time.perf_counter() - self.resumed, self.progress.steps_per_epoch or 0
                bare = bare_seconds(self.stepper.task, self.stepper.optimizer, steps)
                if batch.epoch:  # the first one also encodes, which the bare step never does
                    turns.append((looped / steps, bare / steps))
                self.resumed = time.perf_counter()

    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as cleanup:
        recipe = own_recipe(Path(folder), options) | {"compute": {"scratch": folder, "processes": 1}}
        recipe["train"]["epochs"] = options.epochs
        job = Job(recipe=Recipe.model_validate(recipe))
        session = Preparation(job, RunState(job.recipe, cleanup), cleanup).session()
        with patch("train.engine.worker.Trainer", TakingTurns):
            if (outcome := work(session)).state != "finished":
                raise SystemExit(outcome.reason)
    looped, bare = (1000 * median(each) for each in zip(*turns, strict=True))
    extra = median(ours / theirs - 1 for ours, theirs in turns)
    return f"{looped:.0f} | {bare:.0f} | {extra:+.1%}"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=21)
    add_options(parser)
    parser.set_defaults(pictures=48)
    options = parser.parse_args(arguments)
    forbid_hub_kernels()
    print("| Transformer | A step in the loop, ms | Bare, ms | Overhead |\n|---|---|---|---|")
    print(f"| {options.model or 'tiny'} | {measure(options)} |")
    if not options.model:
        with tempfile.TemporaryDirectory() as options.model:
            (pipeline := build_pipeline(vae_steps=0, **WIDER)).save_pretrained(options.model)
            print(f"| {pipeline.transformer.num_parameters() / 1e6:.0f}M parameters | {measure(options)} |")


if __name__ == "__main__":
    main()
