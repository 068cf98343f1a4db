"""A short accelerate script that survives evictions. It fits a small network to a curve; put your own in its place."""

import argparse
import json
import os
import signal
from pathlib import Path

import torch
from accelerate import Accelerator
from safetensors.torch import save_model

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=300)
parser.add_argument("--save-every", type=int, default=100)
options = parser.parse_args()

output = Path(os.environ["SPOTFIT_OUTPUT"])  # saved to the bucket, and restored after an eviction
stops: list[int] = []
signal.signal(signal.SIGTERM, lambda number, _: stops.append(number))

accelerator = Accelerator()
torch.manual_seed(0)
network = torch.nn.Sequential(torch.nn.Linear(1, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1))
model, optimizer = accelerator.prepare(network, torch.optim.Adam(network.parameters(), 0.01))

done = 0
if (output / "state.pt").exists():
    state = torch.load(output / "state.pt", "cpu")
    network.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    done = state["step"]

for step in range(done + 1, options.steps + 1):
    torch.manual_seed(step * accelerator.num_processes + accelerator.process_index)
    points = torch.rand(256, 1).to(accelerator.device) * 6 - 3
    loss = torch.nn.functional.mse_loss(model(points), points.sin())
    optimizer.zero_grad()
    accelerator.backward(loss)
    optimizer.step()
    # Summed, so that every process stops at the same step.
    is_stopping = accelerator.reduce(torch.tensor(len(stops), device=accelerator.device), "sum").item()
    if accelerator.is_main_process:
        with open(os.environ["SPOTFIT_METRICS"], "a") as metrics:
            print(json.dumps({"step": step, "loss": loss.item()}), file=metrics)
        if is_stopping or step % options.save_every == 0 or step == options.steps:
            # A name that starts with a dot is never saved, so the bucket sees the whole file or none of it.
            state = {"model": network.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
            torch.save(state, output / ".state.pt")
            (output / ".state.pt").replace(output / "state.pt")
    if is_stopping:
        raise SystemExit

if accelerator.is_main_process:
    save_model(network, str(output / "model.safetensors"))
