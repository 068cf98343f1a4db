"""The ways in which the training image reaches a machine."""

from __future__ import annotations

import contextlib
import json
import subprocess
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor

from spotfit.remote.protocol import ImageBuild

from .machine import Machine, in_background
from .vm_provider import VmProvider

PART_BYTES = 64 << 20
STREAMS = 8


class Images:
    """Gets the image from a registry, by building it, or from the build that an earlier VM kept in the bucket."""

    def __init__(self, machine: Machine, provider: VmProvider) -> None:
        self.machine, self.provider, self.name = machine, provider, machine.config.image

    def _id(self) -> str | None:
        """The image's id, or None if the engine lacks it."""
        try:
            return self.machine.run("docker", "image", "inspect", "--format={{.Id}}", self.name).strip()
        except OSError:
            return None

    def pull(self) -> None:
        if self._id():
            return
        with tempfile.TemporaryDirectory() as logins:
            if self.machine.config.is_private and (login := self.provider.registry_login()):
                user, password = login
                self.machine.mask.add(password)
                command = ("docker", "login", "--username", user, "--password-stdin", self.name.partition("/")[0])
                self.machine.run(*command, stdin=password, DOCKER_CONFIG=logins)
            self.machine.run("docker", "pull", "--quiet", self.name, DOCKER_CONFIG=logins)

    def load_or_build(self, order: ImageBuild) -> None:
        """Builds the image, unless one of its name is at hand: that name follows from all that goes into it.

        A VM keeps its build in the bucket, and an SSH host in its own engine.
        """
        if self._id() or (self.machine.is_cloud and self._load(order.folder)):
            return
        self._build(order)
        if self.machine.is_cloud:  # training does not wait for it
            in_background(lambda: self._keep(order.folder))

    def _build(self, order: ImageBuild) -> None:
        context = self._read(f"{order.folder}/context.tar.gz")
        arguments = [f"--build-arg={name}={value}" for name, value in order.arguments.items()]
        command = ["docker", "build", f"--file={order.dockerfile}", f"--tag={self.name}", *arguments, "-"]
        # The second try gets past a broken download, from the layers that the first made.
        for _ in range(2):
            self.machine.log(f"Building {self.name}.")
            building, copying = self.machine.start(command, subprocess.PIPE, {})
            with contextlib.suppress(BrokenPipeError), building.stdin:
                building.stdin.write(context)
            copying.join()
            if not building.wait():
                return
        raise OSError("The image's build failed twice. `logs` shows why")

    def _read(self, name: str) -> bytes:
        return self.machine.with_retries(lambda: self.provider.open(name).read(), 120)

    def _write(self, name: str, content: bytes) -> None:
        self.machine.with_retries(lambda: self.provider.write(name, content), 120)

    def _keep(self, folder: str) -> None:
        """Stores the image in the bucket, in parts.

        They have names that no other VM writes, and their list comes last, so only a whole image is found.
        """
        own = uuid.uuid4().hex
        parts: list[str] = []
        try:
            with subprocess.Popen(["docker", "save", self.name], stdout=subprocess.PIPE) as saving:
                assert saving.stdout
                while part := saving.stdout.read(PART_BYTES):
                    parts.append(f"{folder}/{own}/{len(parts):04}")
                    self._write(parts[-1], part)
            if saving.returncode:
                raise OSError("`docker save` failed")
            self._write(f"{folder}/kept.json", json.dumps({"id": self._id(), "parts": parts}).encode())
            self.machine.log("The image is kept in the bucket for later VMs.")
        except Exception as error:
            self.machine.log(f"The image could not be kept, so a later VM builds it again: {error}")

    def _load(self, folder: str) -> bool:
        """Loads the image that `_keep` stored. Returns whether there was a sound one.

        The image's id is a digest of its layers' digests, and `docker load` checks each layer.
        """
        try:
            if not (listed := self.provider.read(f"{folder}/kept.json")):
                return False
            kept = json.loads(listed)
            self.machine.log("Loading the image that an earlier VM built.")
            loading = subprocess.Popen(["docker", "load", "--quiet"], stdin=subprocess.PIPE)
            with loading, ThreadPoolExecutor(STREAMS) as pool:
                assert loading.stdin
                for at in range(0, len(kept["parts"]), STREAMS):  # a few at a time, which bounds the RAM
                    loading.stdin.writelines(pool.map(self._read, kept["parts"][at : at + STREAMS]))
            if not loading.returncode and self._id() == kept["id"]:
                return True
            raise OSError("it is not the image that was kept")
        except Exception as error:
            self.machine.log(f"The kept image is of no use: {error}")
            self.machine.tries("docker", "image", "rm", self.name)
            return False
