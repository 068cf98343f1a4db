"""Where accelerate or torch cannot keep one of Spotfit's promises, which is why Spotfit has code of its own there.

If an upgrade makes one of these fail, the code that it names can go.
"""

import os
import subprocess
import sys
from pathlib import Path

import torch
from accelerate.data_loader import BatchSamplerShard
from accelerate.utils import AutocastKwargs
from torch.utils.data import BatchSampler

from spotfit.errors import EXIT_INTERRUPTED
from tests.support import runs
from train.gpu.choices import choose
from train.gpu.device import set_up


def test_the_stock_scaler_drops_a_batch_that_overflows():
    """`LossScale` repeats it."""
    weight = torch.nn.Parameter(torch.ones(1))
    optimizer, scaler = torch.optim.SGD([weight], lr=1e-3), torch.amp.GradScaler("cpu")
    loss = (weight.half() * 10).float().sum()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    assert loss.isfinite()
    assert weight.item() == 1


def test_accelerate_ignores_fp16_on_a_cpu():
    """`set_up` takes torch's own autocast."""
    accelerator, choices = runs.new_accelerator("fp16"), choose(runs.recipe("train.precision=fp16").train, [])
    with accelerator.autocast():
        assert torch.nn.Linear(1, 1)(torch.ones(1)).dtype == torch.float32
    with set_up(accelerator, choices, deterministic=None).autocast():
        assert torch.nn.Linear(1, 1)(torch.ones(1)).dtype == torch.float16


def test_accelerates_autocast_empties_the_environment_for_a_moment(monkeypatch):
    """`set_up` takes torch's own, since other threads read the store's address and credentials there."""
    accelerator, removed = runs.new_accelerator("bf16"), []
    monkeypatch.setattr(os, "unsetenv", removed.append)
    with accelerator.autocast(AutocastKwargs(cache_enabled=False)):
        assert b"AWS_ENDPOINT_URL" in removed


def test_accelerates_loader_repeats_samples_or_leaves_a_process_short_of_steps():
    """The batch plan gives every process every step, and each sample once."""

    def shares(even_batches):
        batches = BatchSampler(range(13), batch_size=2, drop_last=False)
        return [list(BatchSamplerShard(batches, 2, rank, even_batches=even_batches)) for rank in (0, 1)]

    assert sum(len(batch) for share in shares(even_batches=True) for batch in share) > 13
    assert [len(share) for share in shares(even_batches=False)] == [4, 3]


def test_accelerate_saves_over_its_last_state_in_pickles():
    """`CheckpointWriter` commits safetensors under a manifest, so a kill cannot leave a mix of two steps."""
    accelerator, model = runs.new_accelerator(), torch.nn.Linear(1, 1)
    accelerator.prepare(model, torch.optim.AdamW(model.parameters()))
    accelerator.save_state("state")
    first = Path("state/optimizer.bin").stat().st_ino
    accelerator.save_state("state")
    assert Path("state/optimizer.bin").stat().st_ino == first
    assert b"data.pkl" in Path("state/optimizer.bin").read_bytes()


def test_accelerate_launch_hides_a_workers_exit_status():
    """An `Outcome` travels by file, so that an eviction can be told from a failure."""
    Path("worker.py").write_text(f"open('ran', 'w').close(); raise SystemExit({EXIT_INTERRUPTED})")
    command = [sys.executable, "-m", "accelerate.commands.launch", "--cpu", "--num_processes=1", "worker.py"]
    status = subprocess.run(command, capture_output=True).returncode
    assert Path("ran").exists()
    assert status not in (0, EXIT_INTERRUPTED)
