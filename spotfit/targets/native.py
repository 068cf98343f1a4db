"""`--on native`: the image's entry point as a process on this machine."""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

import xxhash

from spotfit.console import log, on_stop_signals
from spotfit.errors import SpotfitError
from spotfit.image.context import environment_digest
from spotfit.paths import BUNDLE, PACKAGE, cache_folder
from spotfit.recipe.changes import public_recipe
from spotfit.recipe.schema import Recipe
from spotfit.runfolder.job import Inspection, Job
from spotfit.specs.task_spec import spec_of
from spotfit.storage.locks import locked
from spotfit.storage.temporary import temporary_folder
from spotfit.targets.target import (
    ENTRY_POINT,
    Options,
    check_inputs,
    check_own_folders,
    flavour_of,
    gpus_for,
    job_file,
    pass_on_exit,
)

TRAINER_MODULES = ("torch", "accelerate", "datasets", "diffusers", "transformers", "peft", "simplejpeg", "cv2")


def missing_modules(recipe: Recipe | None = None) -> list[str]:
    """The trainer's modules that this interpreter lacks. A few are needed only by a recipe that uses them."""
    needed = list(TRAINER_MODULES)
    if recipe and recipe.data.metadata:
        needed.append("duckdb")
    if recipe and (recipe.data.metadata or "").lower().endswith(".xlsx"):
        needed.append("openpyxl")
    if recipe and (recipe.train.lora.quantize in ("nf4", "fp4") or recipe.train.optimizer == "adamw8bit"):
        needed.append("bitsandbytes")
    if recipe and recipe.train.optimizer == "prodigy":
        needed.append("prodigyopt")
    return [name for name in needed if not find_spec(name)]


def has_trainer(recipe: Recipe | None = None) -> bool:
    """Whether this interpreter has the patch, and the packages that the trainer needs for the recipe."""
    check = [sys.executable, str(BUNDLE / "patches/apply.py"), "--check"]
    return not missing_modules(recipe) and not subprocess.run(check, capture_output=True).returncode


class Native:
    """The target for a plain process on this machine."""

    def __init__(self, recipe: Recipe, tasks: Collection[str], options: Options) -> None:
        self.recipe, self.tasks, self.dry_run = recipe, tasks, options.dry_run
        self.is_one_of_several = bool(options.sweep)

    def check(self) -> None:
        if self.dry_run:
            return
        check_own_folders(self.recipe)
        gpus_for(self.recipe, self.tasks)
        if self.is_one_of_several or not self.starts_at_once:  # else the launcher checks them just as soon
            check_inputs(self.recipe, self.tasks)

    def train(self) -> None:
        if self.dry_run:
            path = Path(self.dry_run, f"{self.recipe.name}-job.json")
            Job(recipe=public_recipe(self.recipe)).write(path)
            log.info("Wrote %s. `python -m train.launch` would run it, but for any secret, which is left out.", path)
        else:
            self.run()

    @cached_property
    def starts_at_once(self) -> bool:
        """Whether the trainer can run without an installation first."""
        return has_trainer(self.recipe)

    def build(self) -> None:
        if not self.dry_run:
            log.info("The native target needs no image. It runs with %s.", self.python)
            _ = self.script_environment

    def push(self) -> None:
        log.info("The native target needs no registry, so there is nothing to push.")

    @cached_property
    def python(self) -> Path:
        """An interpreter that has the trainer's packages: this one, or one that is installed into the cache."""
        if self.starts_at_once:
            return Path(sys.executable)
        gpus = gpus_for(self.recipe, ())
        # Without a GPU, pip's own choice serves, and it exists for a Mac too.
        flavour = flavour_of(self.recipe, gpus, ()) if gpus or self.recipe.image.flavour != "auto" else "default"
        return _cached_environment(flavour) / "bin/python"

    @cached_property
    def script_environment(self) -> dict[str, str]:
        """The variable that names the environment of `script.requirements`, which this installs."""
        requirements = "".join(f"{line}\n" for line in spec_of(self.recipe).requirements(self.recipe))
        if not requirements:
            return {}
        name = xxhash.xxh3_64_hexdigest(repr((self.python, environment_digest(), requirements)).encode())
        folder = cache_folder() / "environments" / f"script-{name}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "requirements.txt").write_text(requirements)
        _install("script.requirements", folder, "extras.sh", self.python, folder, folder / "requirements.txt")
        return {"SPOTFIT_SCRIPT_VENV": str(folder)}

    def run(self, inspection: Inspection | None = None) -> None:
        """Trains, or inspects, and waits for the end."""
        check_own_folders(self.recipe)
        # PYTHONSAFEPATH keeps a train.py in the user's folder from taking the trainer's place.
        environment = os.environ | {"PYTHONSAFEPATH": "1"}
        if not inspection:
            environment |= self.script_environment
        with job_file(Job(recipe=self.recipe, inspection=inspection)) as job, _linked_packages() as packages:
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, (str(packages), os.environ.get("PYTHONPATH"))))
            command = [str(self.python), *ENTRY_POINT, str(job), "--tied"]
            with (
                subprocess.Popen(
                    command, env=environment, stdin=subprocess.PIPE, stdout=2, start_new_session=True
                ) as launcher,
                on_stop_signals(launcher.send_signal),  # it saves first, and a second Ctrl-C ends it at once
            ):
                launcher.wait()
        if launcher.returncode < 0:  # it shares this stderr, and a signal has left it no time to end its progress line
            with contextlib.suppress(OSError):
                print(file=sys.stderr)
        pass_on_exit(launcher.returncode)


def _cached_environment(flavour: str) -> Path:
    folder = cache_folder() / "environments" / f"{flavour}-{sys.implementation.cache_tag}-{environment_digest()}"
    _install("the trainer", folder, "install.sh", folder, flavour)
    return folder


def _install(what: str, folder: Path, script: str, *arguments: str | Path) -> None:
    """Runs one of the scripts in `docker/`, unless it has already filled `folder`."""
    with locked(folder.with_suffix(".lock")):
        if not (folder / "ready").exists():
            log.info("Installing %s into %s. This happens once.", what, folder)
            command = ["bash", BUNDLE / "docker" / script, *arguments]
            if subprocess.run(command, env=os.environ | {"PYTHON": sys.executable}, stdout=2).returncode:
                raise SpotfitError(f"Installing {what} failed.\nMend the fault above, then run this again.")
            (folder / "ready").touch()


@contextlib.contextmanager
def _linked_packages() -> Iterator[Path]:
    """A folder of links to the two packages. Their own may be a site-packages that would hide locked versions."""
    folder = cache_folder() / "code" / xxhash.xxh3_64_hexdigest(os.fsencode(PACKAGE))
    with contextlib.ExitStack() as cleanup:
        if os.pathsep in str(folder):  # PYTHONPATH cannot name it
            folder = cleanup.enter_context(temporary_folder(Path(tempfile.gettempdir())))
        with locked(folder / "lock"):
            for package in (PACKAGE, BUNDLE / "train"):
                if not (folder / package.name).is_symlink():
                    (folder / package.name).symlink_to(package)
        yield folder
