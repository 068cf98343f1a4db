"""`--on local`: the image, on this machine's Docker engine and GPUs."""

import contextlib
import getpass
import os
import signal
import subprocess
import sys
from collections.abc import Collection
from functools import cached_property
from typing import Any

import xxhash
from docker import APIClient
from docker.errors import APIError, NotFound
from docker.types import DeviceRequest

from spotfit.console import log, on_stop_signals
from spotfit.errors import SpotfitError
from spotfit.image.builder import Image, pull_if_absent
from spotfit.image.container_registry import check_login
from spotfit.image.engine import engine_errors
from spotfit.image.public_images import pinned
from spotfit.paths import cache_folder, scratch_folder
from spotfit.recipe.schema import Recipe
from spotfit.runfolder.job import Inspection, Job, run_id
from spotfit.storage.locations import SETTING_PREFIXES
from spotfit.targets.container_mounts import container_home, hub_folders, mounts_for, refuse_unmountable
from spotfit.targets.target import (
    PublishedImage,
    check_inputs,
    check_own_folders,
    flavour_of,
    gpus_for,
    job_file,
    pass_on_exit,
)
from spotfit.terminal import terminal

SHARED_MEMORY = "8g"  # a limit, not a reservation; NCCL needs more than Docker's 64 MB
STOP_SECONDS = 600  # `docker stop` waits this long for the save
RECIPE_LABEL = "spotfit.recipe"
_PASSED_SETTINGS = ("SPOTFIT_PATIENCE", "SPOTFIT_STOP_SECONDS", "OMP_NUM_THREADS", "PYTORCH_", "NCCL_", "TERM", "TZ")
_PROXY_SETTINGS = ("http_proxy", "https_proxy", "no_proxy")


class Local:
    """The target for a container on this machine."""

    def __init__(self, recipe: Recipe, tasks: Collection[str], engine: APIClient) -> None:
        self.recipe, self.tasks, self.engine = recipe, tasks, engine
        self.gpus = gpus_for(recipe, tasks)
        self.flavour = flavour_of(recipe, self.gpus, tasks)
        self.image = (
            PublishedImage(pinned(recipe.image.name)) if recipe.image.name else Image(engine, recipe, self.flavour)
        )

    @cached_property
    def about_engine(self) -> dict[str, Any]:
        with engine_errors():
            return self.engine.info()

    def check(self) -> None:
        if {"train", "inspect"} & set(self.tasks):
            check_own_folders(self.recipe)
            refuse_unmountable(self.recipe)
        if "push" in self.tasks and isinstance(self.image, Image) and self.image.registry:
            check_login(self.engine, self.image.name)
        check_inputs(self.recipe, self.tasks)

    def train(self) -> None:
        self.run()

    def build(self) -> None:
        self.image.build()

    def push(self) -> None:
        if self.recipe.image.registry:
            self.image.push()
        else:
            log.info("The local target needs no registry, and image.registry names none, so nothing is pushed.")

    def run(self, inspection: Inspection | None = None) -> None:
        """Trains, or inspects, in a container. If this run's container is already there, it attaches to that."""
        name = f"spotfit-{run_id(self.recipe)}"
        if inspection:
            name += f"-inspect-{os.getpid()}"
        label = xxhash.xxh3_64_hexdigest(self.recipe.model_dump_json().encode())
        with engine_errors():
            if container := self._running(name, label):
                log.info("Attaching to the running container %s.", name)
                self._follow(container, tail=10)
                return
            reference = self.image.runnable()
            pull_if_absent(self.engine, reference)
            job = Job(recipe=self.recipe, inspection=inspection, image=reference, flavour=self.flavour, umask=_umask())
            with job_file(job) as path:
                container = self._create(job, name, label, str(path))
                log.info("Running %s in the container %s.", reference, name)
                self._start(container)
                self._follow(container, tail="all")

    def _running(self, name: str, label: str) -> str | None:
        """The id of the running container of this name. One that has stopped is removed."""
        try:
            found = self.engine.inspect_container(name)
        except NotFound:
            return None
        if not found["State"]["Running"]:
            self.engine.remove_container(found["Id"])
            return None
        if (found["Config"].get("Labels") or {}).get(RECIPE_LABEL) != label:
            raise SpotfitError(
                f"{self.recipe.run_location} is already running, with other settings.\n"
                f"Wait for it, or let it save and stop with `docker stop {name}`."
            )
        return found["Id"]

    def _create(self, job: Job, name: str, label: str, job_path: str) -> str:
        gpus = [] if job.inspection else [gpu.uuid for gpu in self.gpus]
        # Under a rootless engine, root inside is the user outside.
        is_rootless = any("rootless" in option for option in self.about_engine.get("SecurityOptions") or ())
        host = self.engine.create_host_config(
            mounts=mounts_for(self.recipe, job.inspection),
            shm_size=SHARED_MEMORY,
            init=True,
            group_add=None if is_rootless else sorted(os.getgroups()),
            device_requests=[DeviceRequest(device_ids=gpus, capabilities=[["gpu"]])] if gpus else None,
        )
        created = self.engine.create_container(
            job.image,
            [job_path],
            name=name,
            user="0:0" if is_rootless else f"{os.getuid()}:{os.getgid()}",
            environment=self._environment(),
            tty=sys.stderr.isatty(),
            labels={RECIPE_LABEL: label},
            stop_timeout=STOP_SECONDS,
            host_config=host,
        )
        return created["Id"]

    def _environment(self) -> dict[str, str]:
        """The container's variables: the user's settings for stores, torch and proxies, and its own folders."""
        passed = {
            name: value
            for name, value in os.environ.items()
            if name.startswith(SETTING_PREFIXES + _PASSED_SETTINGS) or name.lower() in _PROXY_SETTINGS
        }
        own = {
            "HOME": str(container_home()),
            "USER": _user_name(),  # the image has no entry for the user's id, and torch asks for a name
            "SPOTFIT_CACHE": str(cache_folder()),
            "SPOTFIT_SCRATCH": str(scratch_folder().parent),
        }
        return passed | hub_folders() | own

    def _follow(self, container: str, tail: int | str) -> None:
        """Shows the container's output and passes on Ctrl-C, until it has ended."""

        def send(number: signal.Signals) -> None:
            with contextlib.suppress(APIError):  # it has just ended
                self.engine.kill(container, number.name)

        with on_stop_signals(send):
            for chunk in self.engine.logs(container, stream=True, follow=True, tail=tail):
                with contextlib.suppress(OSError):  # a closed terminal must not cut the save short
                    terminal.relay(chunk)
            status = self.engine.wait(container)["StatusCode"]
        with contextlib.suppress(APIError):  # another attached command may have been first
            self.engine.remove_container(container)
        pass_on_exit(status)

    def _start(self, container: str) -> None:
        try:
            self.engine.start(container)
        except BaseException as error:
            with contextlib.suppress(APIError):
                self.engine.remove_container(container, force=True)
            if isinstance(error, APIError) and any(sign in str(error) for sign in ("device driver", "nvidia", "CDI")):
                raise SpotfitError(
                    f"Docker cannot pass the GPU to a container: {error.explanation}\n"
                    "Install the NVIDIA Container Toolkit and restart Docker, or use --on native."
                ) from None
            raise


def _umask() -> int:
    """This process's umask. Python can read it only by setting it, for every thread."""
    return int(subprocess.check_output(["sh", "-c", "umask"]), 8)


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "spotfit"
