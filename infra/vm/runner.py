"""The seam between the supervisor and the way in which the trainer is run."""

from __future__ import annotations

import contextlib
import json
import shutil
import subprocess
import threading
from abc import ABC, abstractmethod

from spotfit.remote.protocol import Secrets, SupervisorJob

from .ledger import Ledger
from .machine import Machine

FIGURES = ("step", "total_steps", "seconds_left", "activity")


class Runner(ABC):
    """Starts the trainer, and talks to it through the files of one folder. A subclass says what it runs in."""

    job: SupervisorJob
    secrets: Secrets
    """The boot sets both. `remove` needs neither, so it can clear up after an earlier supervisor."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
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

    def start(self) -> tuple[subprocess.Popen[bytes], threading.Thread]:
        """Starts the trainer with a new folder. Returns its process, and the thread that logs its output."""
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
        return self.machine.start(self.command(str(job_file), list(env)), subprocess.DEVNULL, env)

    def tell(self, name: str, text: str) -> None:
        """Replaces one of the files that the trainer reads: `spend` or `notice`. It never fails."""
        try:
            (self.folder / "new").write_text(text)
            (self.folder / "new").replace(self.folder / name)
        except OSError:
            if name == "notice":  # an empty one also makes it save, and needs no room on the disk
                with contextlib.suppress(OSError):
                    (self.folder / name).touch()

    def progress(self) -> dict[str, float]:
        """The trainer's last report. It is empty until there is one. Only figures count, as they are not masked."""
        try:
            report = json.loads((self.folder / "progress.json").read_text())
            return {name: report[name] for name in FIGURES if isinstance(report.get(name), (int, float))}
        except (OSError, ValueError, AttributeError):
            return {}

    def remove(self) -> None:
        """Ends the trainer, and deletes the folder, which holds secrets."""
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)
