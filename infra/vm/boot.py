"""The boot: all that makes a machine ready for the trainer. It is safe to run again."""

from __future__ import annotations

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO

from spotfit.remote.protocol import Download

from .disks import mount_scratch
from .ledger import Ledger
from .machine import Machine
from .packages import install_missing
from .runner import Runner
from .vm_provider import VmProvider


class Boot:
    """Runs the boot's phases, side by side where they allow it, and records how long each takes."""

    def __init__(self, machine: Machine, provider: VmProvider, ledger: Ledger) -> None:
        self.machine, self.provider, self.ledger = machine, provider, ledger

    def run(self, runner: Runner) -> None:
        machine = self.machine
        with self.ledger.timed("packages"):
            installed = install_missing(machine, runner.packages())
        with self.ledger.timed("disks"):
            has_mounted = mount_scratch(machine, self.provider.scratch_model, machine.config.format_disks)
        with ThreadPoolExecutor(2) as pool:
            fetching = pool.submit(self._fetch, runner.job.fetch, runner.secrets.env.get("HF_TOKEN"))
            if machine.config.gpus:
                pool.submit(self._tune_gpus)
            runner.prepare(self.ledger, installed, has_mounted)
            fetching.result()

    def _tune_gpus(self) -> None:
        """Keeps the driver loaded, and sets the highest clocks where the GPU allows that."""
        with self.ledger.timed("gpus"):
            if self.machine.tries("nvidia-smi", "--persistence-mode=1"):
                query = "--query-gpu=clocks.max.memory,clocks.max.graphics"
                top = self.machine.run("nvidia-smi", query, "--format=csv,noheader,nounits").split("\n")[0]
                self.machine.tries("nvidia-smi", f"--applications-clocks={top.replace(' ', '')}")

    def _fetch(self, files: list[Download], hub_token: str | None) -> None:
        """Downloads those that the scratch disk lacks."""
        machine = self.machine
        headers = {"Authorization": f"Bearer {hub_token}"} if hub_token else {}

        def fetch(file: Download) -> None:
            if key := file.key:
                machine.with_retries(lambda: self._save(self.provider.open(key), file))
            elif file.url:
                try:
                    self._save(machine.open("GET", file.url, headers), file)
                except Exception as error:  # only a head start: the trainer fetches what is missing
                    machine.log(f"{file.url} is left to the trainer: {error}")

        with self.ledger.timed("fetch"), ThreadPoolExecutor(8) as pool:
            list(pool.map(fetch, [file for file in files if not (machine.scratch / file.path).exists()]))

    def _save(self, stream: BinaryIO, file: Download) -> None:
        """The file gets its name only once it is whole and matches its checksum."""
        path, digest = self.machine.scratch / file.path, hashlib.sha256()
        path.parent.mkdir(parents=True, exist_ok=True)
        with stream, open(f"{path}.partial", "wb") as out:
            while chunk := stream.read(8 << 20):
                digest.update(chunk)
                out.write(chunk)
        if digest.hexdigest() != file.sha256:
            os.remove(out.name)
            raise OSError(f"{file.path} does not match its checksum")
        os.replace(out.name, path)
