"""The training container, and the files through which the supervisor talks to it."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import subprocess
from typing import Any

from .machine import Machine


class Container:
    def __init__(self, machine: Machine, job: dict[str, Any], secrets: dict[str, Any]) -> None:
        self.machine, self.job, self.secrets = machine, job, secrets
        self.name = machine.config["label"]
        self.folder = machine.scratch / "spotfit-control" / self.name
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        machine, config = self.machine, self.machine.config
        self.remove()
        self.folder.mkdir(0o700, parents=True)
        (self.folder / "job.json").write_text(json.dumps(self.job["job"]))
        env = {
            **self.job["env"],
            **self.secrets["env"],
            "HF_HOME": f"{machine.scratch}/huggingface",
            "SPOTFIT_CACHE": f"{machine.scratch}/cache",
            "SPOTFIT_SCRATCH": str(machine.scratch),
            "SPOTFIT_SUPERVISOR": str(self.folder),
            "SPOTFIT_STOP_FILE": str(self.folder / "notice"),
            "SPOTFIT_STOP_SECONDS": "3600",
        }
        for name, content in self.secrets["files"].items():
            (self.folder / name).write_text(content)
            env[name] = str(self.folder / name)
        options = ["--rm", "--init", f"--name={self.name}", "--network=host", "--shm-size=8g"]
        options += [f"--user={os.getuid()}:{os.getgid()}", "--env=USER=spotfit", f"--env=HOME={self.folder}"]
        options += ["--gpus=all"] * config["gpus"] + config.get("options", [])
        options += [f"--volume={folder}:{folder}" for folder in (machine.scratch, *config["volumes"])]
        options += [f"--env={name}" for name in env]  # by name, so that no value is on a command line
        with machine.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                ["docker", "run", *options, config["image"], str(self.folder / "job.json")],
                env={**os.environ, **env},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def tell(self, name: str, text: str) -> None:
        with contextlib.suppress(OSError):  # a full disk must not keep the VM from ending
            (self.folder / "new").write_text(text)
            (self.folder / "new").replace(self.folder / name)

    def progress(self) -> dict[str, Any]:
        try:
            return json.loads((self.folder / "progress.json").read_text())
        except (OSError, ValueError):
            return {}

    def remove(self) -> None:
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):  # a hung GPU can hang Docker too
            subprocess.run(["docker", "rm", "--force", self.name], capture_output=True, timeout=60)
        self.process = None
        shutil.rmtree(self.folder, ignore_errors=True)
