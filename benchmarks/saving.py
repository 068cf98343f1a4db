"""How long a checkpoint holds training up, beside `accelerator.save_state` and a bare copy to host memory.

python -m benchmarks.saving. It uses the GPU if there is one.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from spotfit.recipe import load_recipe
from train.engine.checkpoint_writer import CheckpointWriter
from train.engine.ranks import Ranks, make_accelerator
from train.engine.stepper import Stepper
from train.gpu.device import Device
from train.libraries import forbid_hub_kernels
from train.session import Progress, Session


def transformer(layers: int) -> Any:
    """SD3-medium's blocks, of which it has 24."""
    from diffusers import SD3Transformer2DModel

    return SD3Transformer2DModel(num_layers=layers, num_attention_heads=24, caption_projection_dim=1536)


def seconds_of(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - started


def longest_pause_until(is_done: Callable[[], bool]) -> float:
    """A background thread that held the interpreter's lock would stop training just as a blocking save does."""
    longest = 0.0
    while not is_done():
        longest = max(longest, seconds_of(lambda: time.sleep(0.001)))
    return longest


def measure(folder: Path, layers: int, rounds: int) -> None:
    accelerator = make_accelerator("fp32", torch.cuda.is_available())
    ranks = Ranks(accelerator)
    recipe = load_recipe("demo", [f"output={folder}", "checkpoint.every_steps=1"])
    session = Session.model_construct(
        recipe=recipe, work=folder, scratch=folder, logs=folder, attempt=1, progress=Progress(), processes=1
    )
    task: Any = SimpleNamespace(model=transformer(layers).to(ranks.device), sharding="none")
    stepper = Stepper(task, session, Device(ranks.device, torch.float32, False), ranks)
    stepper.optimizer.step()  # on gradients of zero, to give it its state
    accelerator.prepare(task.model, stepper.optimizer)
    writer = CheckpointWriter(session, stepper)
    writer.try_out()
    tensors = [tensor.detach() for part in stepper.state()[:2] for tensor in part.values()]
    buffers = [*writer.weights.buffers.values(), *writer.optimizer.buffers.values()]

    def bare_copy() -> None:
        for buffer, tensor in zip(buffers, tensors, strict=True):
            buffer.copy_(tensor, non_blocking=True)

    def one_round(step: int) -> tuple[float, ...]:
        copy, stall = seconds_of(bare_copy), seconds_of(lambda: writer.checkpoint(Progress(step=step)))
        pause = longest_pause_until(writer.pending[-1].done)
        writer.finish()
        return copy, stall, pause, seconds_of(lambda: accelerator.save_state(str(folder / "accelerate")))

    copy, stall, pause, plain = map(statistics.median, zip(*map(one_round, range(1, rounds + 1)), strict=True))
    print(
        f"{stepper.size / 1e6:.0f}M parameters, {sum(each.nbytes for each in tensors) / 1e9:.1f} GB, on {ranks.device}"
    )
    print(f"Bare copy to host memory: {copy:.3f} s")
    print(f"Spotfit: {stall:.3f} s, {stall / copy:.2f}× the copy; then no pause longer than {pause:.3f} s")
    print(f"accelerator.save_state: {plain:.3f} s, {plain / stall:.1f}× Spotfit's")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    forbid_hub_kernels()
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder), options.layers, options.rounds)


if __name__ == "__main__":
    main()
