"""Kills a run with SIGKILL at seeded random moments, then compares it with an unbroken run.

python -m benchmarks.faults. It needs `minio` on PATH. The run's folder is in that server, and every second kill
also wipes the scratch disk, as an eviction does.
"""

import argparse
import contextlib
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import psutil

from benchmarks.servers import Minio
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.records import METRICS, SAMPLES_SEEN
from spotfit.storage.file_systems import object_store

SETTINGS = (
    "data.resolution=32",
    "data.window=2",
    "data.crop=random",
    "sd3.t5_length=8",
    "train.schedule=constant",
    "train.batch_size=28",
    "train.log_samples=true",
    "checkpoint.every_steps=2",
    "checkpoint.snapshot_every=7",
    "preview.steps=1",
)
MOMENTS = ("starting", "training", "mid-save", "mid-upload")
ENDLESS = 10**6
TIMES = ("time", "step_seconds", "samples_per_second", "data_wait", "storage_wait")


class Trial:
    def __init__(self, folder: Path, output: str, processes: int) -> None:
        self.folder, self.output, self.processes = folder, output, processes
        self.scratch = folder / "scratch"

    def start(self, name: str, steps: int) -> subprocess.Popen[bytes]:
        own = (f"name={name}", f"output={self.output}", f"train.steps={steps}", f"compute.scratch={self.scratch}")
        flags = [f"--set={setting}" for setting in (*SETTINGS, *own, f"compute.processes={self.processes}")]
        command = [sys.executable, "-m", "spotfit.cli", "train", "--recipe=demo", "--on=native", *flags]
        with (self.folder / "log").open("wb") as log:
            return subprocess.Popen(command, cwd=self.folder, stderr=log)

    def finish(self, name: str, steps: int) -> RunFolder:
        if self.start(name, steps).wait():
            raise RuntimeError((self.folder / "log").read_text())
        return RunFolder(f"{self.output}/{name}")

    def _is_there(self, name: str, since: float) -> bool:
        """Whether this start has written that file in its work folder."""
        with contextlib.suppress(FileNotFoundError):
            return any(path.stat().st_mtime > since for path in self.scratch.glob(f"*/runs/killed-*/{name}"))
        return False

    def moment(self, since: float) -> str:
        if self._is_there("saving/state.json", since):  # the last file to be written before the upload
            return "mid-upload"
        if self._is_there("saving", since):
            return "mid-save"
        return "training" if self._is_there("report.json", since) else "starting"

    def committed_step(self) -> int:
        saved = RunFolder(f"{self.output}/killed").committed("checkpoints")
        return max((int(name.split("-")[1]) for name in saved), default=0)

    def kill_once(self, wanted: str, chance: random.Random, after_a_save: bool) -> str:
        """Returns the moment that the kill really hit."""
        reached, since, process = self.committed_step(), time.time(), self.start("killed", ENDLESS)

        def wait_until(condition: Callable[[], bool], pause: float = 0.001) -> None:
            while not condition():
                if process.poll() is not None:
                    raise RuntimeError(f"A start failed:\n{(self.folder / 'log').read_text()}")
                time.sleep(pause)

        if wanted == "starting":
            time.sleep(chance.uniform(0.2, 6))
        else:
            wait_until(lambda: self._is_there("report.json", since), pause=0.1)
            if after_a_save:  # on a slow machine, every kill could otherwise come before the first one
                wait_until(lambda: self.committed_step() > reached, pause=0.2)
            time.sleep(chance.uniform(0, 2.5))
        family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
        if wanted.startswith("mid-"):
            wait_until(lambda: self.moment(since) == wanted)
            time.sleep(chance.uniform(0, 0.2 if wanted == "mid-upload" else 0.003))
        for each in reversed(family):
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()
        process.wait()
        return self.moment(since)


def differences(killed: RunFolder, unbroken: RunFolder) -> list[str]:
    def content(run: RunFolder, name: str) -> object:
        found = run.store.read(name) or b""
        if name != METRICS:
            return found
        return [
            {key: value for key, value in json.loads(line).items() if key not in TIMES} for line in found.splitlines()
        ]

    outputs = {
        f"{group}/{name}"
        for run in (killed, unbroken)
        for group in ("model", "snapshots", "samples")
        for name in run.store.names(group)
        if name.endswith(("model.safetensors", ".png"))
    }
    names = sorted(outputs | {METRICS, SAMPLES_SEEN, "model/transformer/diffusion_pytorch_model.safetensors"})
    return [name for name in names if not content(killed, name) or content(killed, name) != content(unbroken, name)]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--processes", type=int, default=1)
    options = parser.parse_args(arguments)
    chance, hit = random.Random(options.seed), Counter[str]()
    with tempfile.TemporaryDirectory() as temporary, Minio(Path(temporary, "minio")) as server:
        os.environ.update(server.client_settings)
        object_store("s3://faults")[0].mkdir("faults")
        trial = Trial(Path(temporary), "s3://faults", options.processes)
        for kill in range(options.kills):
            hit[trial.kill_once(MOMENTS[(kill + 1) % len(MOMENTS)], chance, after_a_save=kill % 3 == 1)] += 1
            if chance.random() < 0.5:
                shutil.rmtree(trial.scratch, ignore_errors=True)
            reached = trial.committed_step()
            print(f"kill {kill + 1}: step {reached} is committed", file=sys.stderr)
        steps = reached + 30  # past whatever a killed start had made a snapshot of
        wrong = differences(trial.finish("killed", steps), trial.finish("unbroken", steps))
    moments = ", ".join(f"{hit[moment]} {moment}" for moment in MOMENTS)
    print(f"{options.kills} kills ({moments}) in the first {reached} of {steps} steps.")
    if wrong or not reached:
        sys.exit(f"These differ from the unbroken run's: {', '.join(wrong)}" if wrong else "No start saved anything.")
    print("The model, every snapshot and preview, and both logs are bit-equal to the unbroken run's.")


if __name__ == "__main__":
    main()
