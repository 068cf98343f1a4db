"""The seam between the supervisor and the way in which the trainer is run."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import subprocess
from abc import ABC, abstractmethod

from spotfit.remote.protocol import Secrets, SupervisorJob

from .ledger import Ledger
from .machine import Machine


class Runner(ABC):
    """Starts the trainer, and talks to it through the files of one folder. A subclass says what it runs in."""

    def __init__(self, machine: Machine, job: SupervisorJob, secrets: Secrets) -> None:
        self.machine, self.job, self.secrets = machine, job, secrets
        self.folder = machine.scratch / "spotfit-control" / machine.config.label

    @abstractmethod
    def packages(self) -> dict[str, str]:
        """The programs that it needs on the machine, each with its apt package."""

    @abstractmethod
    def prepare(self, ledger: Ledger, installed: list[str], has_new_scratch: bool) -> None:
        """Gets the trainer's software. This boot has `installed` those packages, and may have mounted the scratch."""

    @abstractmethod
    def command(self, job_file: str, variables: list[str]) -> list[str]:
        """The command that trains. The trainer must get these variables of the command's environment."""

    @abstractmethod
    def kill(self) -> None:
        """Ends the trainer at once, if it runs. It must neither hang nor fail."""

    def start(self) -> subprocess.Popen[bytes]:
        """Starts the trainer with a new folder. Its output goes to the machine's log."""
        scratch, job_file = self.machine.scratch, self.folder / "job.json"
        self.remove()
        self.folder.mkdir(0o700, parents=True)
        job_file.write_text(json.dumps(self.job.job))
        env = {
            **self.job.env,
            **self.secrets.env,
            "HF_HOME": f"{scratch}/huggingface",
            "SPOTFIT_CACHE": f"{scratch}/cache",
            "SPOTFIT_SCRATCH": str(scratch),
            "SPOTFIT_SUPERVISOR": str(self.folder),
            "SPOTFIT_STOP_FILE": str(self.folder / "notice"),
            "SPOTFIT_STOP_SECONDS": "3600",
        }
        for name, content in self.secrets.files.items():
            (self.folder / name).write_text(content)
            env[name] = str(self.folder / name)
        command = self.command(str(job_file), list(env))
        with self.machine.log_file.open("ab") as log:
            return subprocess.Popen(
                command, env={**os.environ, **env}, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def tell(self, name: str, text: str) -> None:
        """Replaces one of the files that the trainer reads: `spend` or `notice`."""
        with contextlib.suppress(OSError):  # a full disk must not keep the VM from ending
            (self.folder / "new").write_text(text)
            (self.folder / "new").replace(self.folder / name)

    def progress(self) -> dict[str, float]:
        """The trainer's last report. It is empty until there is one."""
        try:
            return json.loads((self.folder / "progress.json").read_text())
        except (OSError, ValueError):
            return {}

    def remove(self) -> None:
        """Ends the trainer, and deletes the folder, which holds secrets."""
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)
