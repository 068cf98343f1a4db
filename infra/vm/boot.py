"""Makes the machine ready for the container, and times each phase. It is safe to run again."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable

from .disks import mount_scratch
from .images import Images
from .machine import Machine
from .provider import Base

NVIDIA = "https://nvidia.github.io/libnvidia-container"
NVIDIA_KEY = "/usr/share/keyrings/nvidia-container-toolkit.asc"


class Boot:
    def __init__(self, machine: Machine, provider: Base, phases: dict[str, float]) -> None:
        self.machine, self.provider, self.config, self.phases = machine, provider, machine.config, phases
        self.restarts_docker = False

    def run(self, job: dict[str, Any], secrets: dict[str, Any]) -> None:
        self._timed("packages", self._install)
        self._timed("disks", self._disks)
        with ThreadPoolExecutor(2) as pool:
            fetching = pool.submit(self._timed, "fetch", lambda: self._fetch(job["fetch"], secrets))
            if self.config["gpus"]:
                pool.submit(self._timed, "gpus", self._tune_gpus)
            self._timed("docker", self._docker)
            images = Images(self.machine, self.provider)
            if "build" in job:
                self._timed("build", lambda: images.load_or_build(job["build"]))
            else:
                self._timed("pull", lambda: self.machine.with_retries(images.pull))
            fetching.result()

    def _timed(self, phase: str, action: Callable[[], object]) -> None:
        started = time.monotonic()
        action()
        self.phases[phase] = round(time.monotonic() - started, 1)
        self.machine.log(f"Boot: {phase} took {self.phases[phase]} s.")

    def _install(self) -> None:
        machine, gpus = self.machine, self.config["gpus"]
        if machine.is_cloud:  # a driver update under a running VM takes its GPUs away
            machine.tries("systemctl", "disable", "--now", "apt-daily-upgrade.timer", "apt-daily.timer")
        wanted = {
            "docker": "docker.io",
            "mdadm": (machine.is_cloud or len(self.config["format_disks"]) > 1) and "mdadm",
            "nvidia-smi": gpus and machine.is_cloud and "nvidia-driver-580-server",
            "nvidia-ctk": gpus and "nvidia-container-toolkit",
        }
        missing = [package for program, package in wanted.items() if package and not shutil.which(program)]
        if not missing:
            return
        machine.log(f"Installing {', '.join(missing)}.")
        if "nvidia-container-toolkit" in missing and not list(machine.path("/etc/apt").glob("*/nvidia-container*")):
            machine.path(NVIDIA_KEY).write_bytes(
                machine.with_retries(lambda: machine.fetch("GET", f"{NVIDIA}/gpgkey", {}))
            )
            source = f"deb [signed-by={NVIDIA_KEY}] {NVIDIA}/stable/deb/amd64 /\n"
            machine.path("/etc/apt/sources.list.d/nvidia-container-toolkit.list").write_text(source)

        def install() -> None:
            machine.run("apt-get", "update")
            machine.run("apt-get", "install", "--yes", *missing, DEBIAN_FRONTEND="noninteractive")

        machine.with_retries(install, 300 if machine.is_cloud else 30)  # a new VM's own apt may hold the lock
        self.restarts_docker = "nvidia-container-toolkit" in missing

    def _disks(self) -> None:
        has_mounted = mount_scratch(self.machine, self.provider.scratch_model, self.config["format_disks"])
        self.restarts_docker |= has_mounted and self.machine.is_cloud

    def _docker(self) -> None:
        """A box keeps its owner's Docker settings."""
        if self.machine.is_cloud:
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
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(settings))
            self.restarts_docker |= settings != before
        if self.restarts_docker:
            self.machine.run("systemctl", "restart", "docker")
        self.machine.with_retries(lambda: self.machine.run("docker", "info"), 120)

    def _tune_gpus(self) -> None:
        if self.machine.tries("nvidia-smi", "--persistence-mode=1"):
            query = "--query-gpu=clocks.max.memory,clocks.max.graphics"
            top = self.machine.run("nvidia-smi", query, "--format=csv,noheader,nounits").split("\n")[0]
            self.machine.tries("nvidia-smi", f"--applications-clocks={top.replace(' ', '')}")

    def _fetch(self, files: list[dict[str, str]], secrets: dict[str, Any]) -> None:
        token = secrets["env"].get("HF_TOKEN")

        def fetch(file: dict[str, str]) -> None:
            if "key" in file:
                self.machine.with_retries(lambda: self._save(self.provider.open(file["key"]), file))
                return
            try:
                self._save(
                    self.machine.open("GET", file["url"], {"Authorization": f"Bearer {token}"} if token else {}), file
                )
            except Exception as error:  # only a head start: the trainer fetches what is missing
                self.machine.log(f"{file['url']} is left to the trainer: {error}")

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(fetch, [file for file in files if not (self.machine.scratch / file["path"]).exists()]))

    def _save(self, stream: Any, file: dict[str, str]) -> None:
        path, digest = self.machine.scratch / file["path"], hashlib.sha256()
        path.parent.mkdir(parents=True, exist_ok=True)
        with stream, open(f"{path}.partial", "wb") as out:
            while chunk := stream.read(8 << 20):
                digest.update(chunk)
                out.write(chunk)
        if digest.hexdigest() != file["sha256"]:
            os.remove(out.name)
            raise OSError(f"{file['path']} does not match its checksum")
        os.replace(out.name, path)
