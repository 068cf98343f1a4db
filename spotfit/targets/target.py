"""What the tasks need from a target, and what the targets on this machine share."""

import contextlib
import signal
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from spotfit.console import log
from spotfit.errors import EXIT_INTERRUPTED, TransientError
from spotfit.gpus import Gpu, check_flavour, find_gpus, flavour_for, refuse_missing_gpu
from spotfit.image.builder import Image
from spotfit.image.engine import EngineDown, connect
from spotfit.image.public_images import pinned
from spotfit.image.remote_build import RemoteBuild
from spotfit.inputs.shards import find_table
from spotfit.paths import cache_folder
from spotfit.recipe.schema import Flavour, Recipe
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.job import Job
from spotfit.specs.model_lookup import find_model
from spotfit.specs.task_spec import spec_of
from spotfit.storage.locations import MissingLibrary

ENTRY_POINT = ["-m", "train.launch"]
KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)


@dataclass(frozen=True)
class Options:
    """The flags of `train`, which the tasks before it in a chain must know too."""

    yes: bool = False
    detach: bool = False
    dry_run: str | None = None
    sweep: Sequence[str] = ()
    tune_minutes: float | None = None


class Target(Protocol):
    def check(self) -> None:
        """Refuses what would make one of the chain's tasks fail later, and asks before anything is paid for."""

    def build(self) -> None: ...

    def push(self) -> None: ...

    def train(self) -> None:
        """Returns only if the job was done, or has been left to run by itself."""


@dataclass(frozen=True)
class PublishedImage:
    reference: str

    def build(self) -> None:
        log.info("image.name is set, so there is nothing to build.")

    def push(self) -> None:
        log.info("image.name is set, so there is nothing to push.")

    def runnable(self) -> str:
        return self.reference


def remote_image(recipe: Recipe, flavour: Callable[[], Flavour]) -> Image | PublishedImage:
    """A published image needs neither Docker nor a flavour, which can take a question to the machine."""
    if recipe.image.name:
        return PublishedImage(pinned(recipe.image.name))
    return Image(connect("set image.name to a published image"), recipe, flavour())


def image_for_supervisor(recipe: Recipe, flavour: Callable[[], Flavour]) -> Image | PublishedImage | RemoteBuild:
    """For a cloud's VM or a box, which can build the image itself."""
    if recipe.image.name:
        return remote_image(recipe, flavour)
    if recipe.image.build != "remote":
        try:
            return Image(connect("set image.build to remote"), recipe, flavour())
        except EngineDown as error:
            if recipe.image.build == "here":
                raise
            log.info("%s, so the rented machine builds the image.", error.cause)
    return RemoteBuild(recipe, flavour())


def check_inputs(recipe: Recipe, tasks: Collection[str]) -> None:
    if "train" in tasks or "inspect" in tasks:
        check_data(recipe)
    if "train" in tasks:
        check_run_and_model(recipe)


def check_data(recipe: Recipe) -> None:
    # The trainer's environment has every store's library, and checks again.
    with contextlib.suppress(MissingLibrary):
        revisions: dict[str, str] = {}
        spec_of(recipe).data.shards(recipe.data.source, revisions)
        spec_of(recipe).data.shards(recipe.data.validation, revisions, "data.validation")
        find_table(recipe.data.metadata, revisions)


def check_run_and_model(recipe: Recipe) -> None:
    stored = None
    with contextlib.suppress(MissingLibrary):
        stored = RunFolder(recipe.run_location).continued_by(recipe)
    with contextlib.suppress(MissingLibrary):
        find_model(recipe, stored[1].model_revision if stored else None)


def gpus_for(recipe: Recipe, tasks: Collection[str]) -> list[Gpu]:
    """This machine's GPUs that the recipe may use. One that is asked for and missing is an error."""
    compute, flavour = recipe.compute, recipe.image.flavour
    gpus = [] if compute.wants_cpu else find_gpus()
    if "train" in tasks and not compute.wants_cpu:
        if not gpus:
            refuse_missing_gpu(compute.gpu, flavour)
        if flavour != "auto":
            check_flavour(flavour, gpus)
    return gpus


def flavour_of(recipe: Recipe, gpus: list[Gpu], tasks: Collection[str]) -> Flavour:
    if recipe.image.flavour != "auto":
        return recipe.image.flavour
    if gpus:
        return flavour_for(gpus)
    is_for_elsewhere = recipe.compute.gpu and not recipe.compute.wants_cpu and {"build", "push"} & set(tasks)
    return ("cu126" if "v100" in str(recipe.compute.gpu).lower() else "cuda") if is_for_elsewhere else "cpu"


@contextlib.contextmanager
def job_file(job: Job) -> Iterator[Path]:
    job.write(path := cache_folder() / "jobs" / f"{uuid.uuid4().hex}.json")
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


def pass_on_exit(status: int) -> None:
    """The launcher has explained its own failures."""
    if status in KILLED:
        raise TransientError(
            "The launcher was killed. If nobody did that, it ran out of RAM.\nRun the same command again to resume."
        )
    if status < 0 or status > 128:
        raise TransientError("Stopped by a signal.\nRun the same command again to go on.")
    if status:
        raise SystemExit(EXIT_INTERRUPTED if status == EXIT_INTERRUPTED else 1)
