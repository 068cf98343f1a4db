"""The runner that trains in a Docker container."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess

from .images import Images
from .ledger import Ledger
from .machine import Machine
from .packages import CONTAINER_TOOLKIT
from .runner import Runner
from .vm_provider import VmProvider


class DockerRunner(Runner):
    """Sets up the Docker engine, gets the image, and runs it in a container that has the launch's label as its name."""

    def __init__(self, machine: Machine, provider: VmProvider) -> None:
        super().__init__(machine)
        self.images = Images(machine, provider)

    def packages(self) -> dict[str, str]:
        packages = {"docker": "docker.io"}
        if self.machine.config.gpus:
            packages["nvidia-ctk"] = CONTAINER_TOOLKIT
        return packages

    def prepare(self, ledger: Ledger, installed: list[str], has_new_scratch: bool) -> None:
        machine = self.machine
        with ledger.timed("docker"):
            # An SSH host keeps its owner's settings, and so its engine stores nothing on the scratch disk.
            has_moved = machine.is_cloud and (self._configure_engine() or has_new_scratch)
            if has_moved or CONTAINER_TOOLKIT in installed:
                machine.run("systemctl", "restart", "docker")
            machine.with_retries(lambda: machine.run("docker", "info"), 120)
        if self.job.build:
            with ledger.timed("build"):
                self.images.load_or_build(self.job.build)
        else:
            with ledger.timed("pull"):
                machine.with_retries(self.images.pull)

    def _configure_engine(self) -> bool:
        """Writes Docker's settings. Returns whether they have changed."""
        path = self.machine.path("/etc/docker/daemon.json")
        before = json.loads(path.read_text()) if path.exists() else {}
        settings = {
            **before,
            "data-root": str(self.machine.scratch / "docker"),
            # containerd's own image store ignores data-root.
            "features": {**before.get("features", {}), "containerd-snapshotter": False},
            # Under the systemd driver, a reload of systemd takes a container's GPUs away.
            "exec-opts": ["native.cgroupdriver=cgroupfs"],
            "max-concurrent-downloads": 8,  # one for each of the image's large layers
        }
        if settings != before:  # after a reboot, the disk may be full
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(settings))
        return settings != before

    def command(self, job_file: str, variables: list[str]) -> list[str]:
        config = self.machine.config
        options = ["--rm", "--init", f"--name={config.label}", "--network=host", "--shm-size=8g"]
        options += [f"--user={os.getuid()}:{os.getgid()}", "--env=USER=spotfit", f"--env=HOME={self.folder}"]
        if config.gpus:
            options.append("--gpus=all")
        options += config.options or []
        options += [f"--volume={folder}:{folder}" for folder in (self.machine.scratch, *config.volumes)]
        options += [f"--env={name}" for name in variables]  # by name, so that no value is on a command line
        return ["docker", "run", *options, config.image, job_file]

    def kill(self) -> None:
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):  # a hung GPU can hang Docker too
            subprocess.run(["docker", "rm", "--force", self.machine.config.label], capture_output=True, timeout=60)
