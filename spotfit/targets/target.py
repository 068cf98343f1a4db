"""What the commands need from a target, and the checks and choices of image that targets share."""

import contextlib
import signal
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from spotfit.backends.backend_registry import BACKENDS
from spotfit.console import log
from spotfit.errors import EXIT_INTERRUPTED, SpotfitError, TransientError
from spotfit.gpus import Gpu, check_flavour, find_gpus, flavour_for, refuse_missing_gpu
from spotfit.image.builder import Image
from spotfit.image.engine import EngineDown, connect
from spotfit.image.public_images import pinned
from spotfit.image.remote_build import RemoteBuild
from spotfit.inputs.shards import Listing, find_table
from spotfit.paths import cache_folder, scratch_folder
from spotfit.recipe.schema import Flavour, Recipe
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.job import Job
from spotfit.specs.families.initial_lora import checked_init
from spotfit.specs.model_lookup import find_model
from spotfit.specs.task_spec import spec_of
from spotfit.storage.locations import MissingLibrary
from spotfit.storage.raw_names import require_utf8
from spotfit.storage.temporary import temporary_folder

ENTRY_POINT = ["-m", "train.launch"]
KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)
NAME_A_TARGET = (
    f"To train, name a target that has one: --on cheapest, {', '.join(BACKENDS)}, slurm or ssh://user@host.\n"
    "`spotfit plan` compares the clouds' prices, and `spotfit doctor --on TARGET` checks one.\n"
    "If this machine has a GPU, check `nvidia-smi`. To train on the CPU, set compute.gpu to none."
)


@dataclass(frozen=True)
class Options:
    """The flags of `train`, which the tasks before it in a chain must know too."""

    yes: bool = False
    detach: bool = False
    dry_run: str | None = None
    sweep: Sequence[str] = ()
    tune_minutes: float | None = None
    """Set by `tune`: the run times trials for this long, in place of training."""


class CheckedTarget(Protocol):
    """A place where a job runs, whose checks have passed. Its methods are the tasks of the same names."""

    def build(self) -> None: ...

    def push(self) -> None: ...

    def train(self) -> None:
        """Returns only if the job was done, or has been left to run by itself."""


class Target(CheckedTarget, Protocol):
    """A place where a job runs, before its checks."""

    def check(self) -> None:
        """Refuses what would make one of the chain's tasks fail later, and asks before anything is paid for."""


@dataclass(frozen=True)
class PublishedImage:
    """The image that `image.name` names, in place of one that is built."""

    reference: str

    def build(self) -> None:
        log.info("image.name is set, so there is nothing to build.")

    def push(self) -> None:
        log.info("image.name is set, so there is nothing to push.")

    def runnable(self) -> str:
        return self.reference


SupervisedImage = Image | PublishedImage | RemoteBuild
"""An image for a machine that has a supervisor: built here, published, or built there."""


def remote_image(recipe: Recipe, flavour: Callable[[], Flavour]) -> Image | PublishedImage:
    """The image for a machine that cannot build one.

    `flavour` is a function because finding it can take a question to that machine, and a published image needs none.
    """
    if recipe.image.name:
        return PublishedImage(pinned(recipe.image.name))
    return Image(connect("set image.name to a published image"), recipe, flavour())


def image_for_supervisor(recipe: Recipe, flavour: Callable[[], Flavour]) -> SupervisedImage:
    """The image for a rented machine or an SSH host, which builds it if Docker does not answer here."""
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


def check_own_folders(recipe: Recipe) -> None:
    """Refuses a cache or a scratch folder in which pyarrow, DuckDB and tokenizers could not open their files."""
    who = "the trainer's libraries"
    require_utf8(cache_folder(), who, "Rename it, or set SPOTFIT_CACHE and HF_HOME to folders elsewhere.")
    scratch, fix = scratch_folder(recipe.compute.scratch), "Rename it, or set compute.scratch to another folder."
    require_utf8(scratch, who, fix)
    if recipe.data.metadata and {"?", "\\"} & set(str(scratch.resolve())):
        raise SpotfitError(f"{scratch} has a ? or a backslash, under which DuckDB cannot load data.metadata.\n{fix}")


def check_inputs(recipe: Recipe, tasks: Collection[str]) -> None:
    """Checks the data, the model and the run folder, as far as the chain's tasks use them."""
    if "train" in tasks or "inspect" in tasks:
        check_data(recipe, "train" in tasks and is_as_first_read(recipe))
    if "train" in tasks:
        check_run_and_model(recipe)


def is_as_first_read(recipe: Recipe) -> bool:
    """Whether the recipe continues a run that began with the first release, as far as this interpreter can tell."""
    with contextlib.suppress(MissingLibrary):
        return RunFolder(recipe.run_location).is_as_first_read()
    return False


def check_data(recipe: Recipe, as_first_read: bool = False) -> tuple[list[Listing], list[Listing]] | None:
    """Refuses a source or a table that is not there. Returns the listings for training and validation, if it can."""
    # The trainer's environment has every store's library, and checks again.
    with contextlib.suppress(MissingLibrary):
        revisions: dict[str, str] = {}
        data = spec_of(recipe).data
        training = data.listings(recipe.data.source, revisions, as_first_read=as_first_read, data=recipe.data)
        validation = data.listings(
            recipe.data.validation, revisions, "data.validation", as_first_read=as_first_read, data=recipe.data
        )
        find_table(recipe.data.metadata, revisions)
        return training, validation
    return None


def check_run_and_model(recipe: Recipe) -> None:
    """Refuses a run folder that this recipe cannot continue, and a model that cannot be found."""
    stored = None
    with contextlib.suppress(MissingLibrary):
        stored = RunFolder(recipe.run_location).continued_by(recipe)
    with contextlib.suppress(MissingLibrary):
        model = find_model(recipe, stored[1].model_revision if stored else None)
        if recipe.train.lora.init and not stored:
            checked_init(recipe.train.lora.init, model)


def gpus_for(recipe: Recipe, tasks: Collection[str]) -> list[Gpu]:
    """This machine's GPUs that the recipe may use. One that is asked for and missing is an error."""
    compute, flavour = recipe.compute, recipe.image.flavour
    gpus = [] if compute.wants_cpu else find_gpus()
    if "train" in tasks and not compute.wants_cpu:
        if not gpus:
            refuse_missing_gpu(compute.gpu, flavour, NAME_A_TARGET)
        if flavour != "auto":
            check_flavour(flavour, gpus)
    return gpus


def flavour_of(recipe: Recipe, gpus: list[Gpu], tasks: Collection[str]) -> Flavour:
    """The recipe's flavour, else the one for these GPUs, else the one for the GPU that an image is built for."""
    if recipe.image.flavour != "auto":
        return recipe.image.flavour
    if gpus:
        return flavour_for(gpus)
    is_for_elsewhere = recipe.compute.gpu and not recipe.compute.wants_cpu and {"build", "push"} & set(tasks)
    if not is_for_elsewhere:
        return "cpu"
    return "cu126" if "v100" in str(recipe.compute.gpu).lower() else "cuda"


@contextlib.contextmanager
def job_file(job: Job) -> Iterator[Path]:
    """The job as a file for the launcher, which is deleted afterwards."""
    with temporary_folder(cache_folder()) as folder:
        job.write(folder / "job.json")
        yield folder / "job.json"


def pass_on_exit(status: int) -> None:
    """Ends this command as the launcher ended. The launcher has explained its own failures, but not a signal."""
    if status in KILLED:
        raise TransientError(
            "The launcher was killed. If nobody did that, it ran out of RAM.\nRun the same command again to resume."
        )
    if status < 0 or status > 128:
        raise TransientError("Stopped by a signal.\nRun the same command again to go on.")
    if status:
        raise SystemExit(EXIT_INTERRUPTED if status == EXIT_INTERRUPTED else 1)
