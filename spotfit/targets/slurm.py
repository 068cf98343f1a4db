"""`--on slurm`: a batch job with a launcher on each node, submitted here or over SSH."""

import os
import secrets
import shlex
import sys
import time
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import xxhash

from spotfit.backends.slurm import a4_layout
from spotfit.backends.slurm.batch_script import Runtime, batch_script
from spotfit.backends.slurm.installer import Installer
from spotfit.backends.slurm.login_node import LoginNode
from spotfit.backends.slurm.run_paths import RunPaths, find_paths
from spotfit.backends.slurm.slurm_runs import SlurmRun
from spotfit.backends.slurm.submission import submit
from spotfit.console import log
from spotfit.errors import SpotfitError
from spotfit.image.builder import Image
from spotfit.recipe.changes import public_recipe
from spotfit.recipe.schema import Flavour, Recipe
from spotfit.remote.launch_records import Launch, recipe_digest
from spotfit.remote.protocol import Secrets
from spotfit.remote.secrets import gather_secrets
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.job import Job
from spotfit.specs.task_spec import spec_of
from spotfit.storage.locations import scheme_of
from spotfit.storage.store import open_store
from spotfit.targets.container_mounts import read_paths
from spotfit.targets.native import has_trainer
from spotfit.targets.rental_checks import check_sample, has_finished
from spotfit.targets.target import Options, PublishedImage, check_inputs, remote_image

CONTAINERS = ("pyxis", "apptainer")


@dataclass(frozen=True)
class SlurmOrder:
    """A run that has passed its checks, and is to be submitted."""

    earlier: list[Launch]
    secrets: Secrets


class Slurm:
    """The target for one run on a Slurm cluster."""

    def __init__(self, recipe: Recipe, tasks: Collection[str], options: Options) -> None:
        self.recipe, self.tasks, self.options, self.login = recipe, tasks, options, LoginNode(recipe.slurm)
        self.is_dry_run = bool(options.dry_run)

    @cached_property
    def container(self) -> str:
        """What the job runs in: `pyxis`, `apptainer` or `native`."""
        named, image = self.recipe.slurm.container, self.recipe.image
        features = CONTAINERS if self.is_dry_run else self.login.features
        available = [each for each in CONTAINERS if each in features]
        can_pull, builds_there = image.registry or image.name, image.build == "remote" and not image.name
        if named == "native":
            return named
        if named == "auto":
            return available[0] if available and can_pull and not builds_there else "native"
        if builds_there:
            raise SpotfitError(
                f"image.build is remote, but a cluster cannot build the image that {named} runs.\n"
                "Set image.build to here, or slurm.container to native, which installs on the cluster."
            )
        if named not in available:
            raise SpotfitError(f"slurm.container is {named}, which this cluster lacks.\nSet it to auto.")
        if not can_pull and not self.is_dry_run:
            raise SpotfitError(
                f"slurm.container is {named}, but no image can be pulled.\nSet image.registry or image.name."
            )
        return named

    @cached_property
    def flavour(self) -> Flavour:
        """It follows from the recipe alone, since a login node need not have the nodes' GPUs."""
        named, compute = self.recipe.image.flavour, self.recipe.compute
        if named != "auto":
            return named
        if compute.wants_cpu:
            return "cpu"
        return "cu126" if "v100" in str(compute.gpu).lower() else "cuda"

    @cached_property
    def image(self) -> Image | PublishedImage:
        return remote_image(self.recipe, lambda: self.flavour)

    @cached_property
    def paths(self) -> RunPaths:
        return find_paths(self.recipe, self.login, self.is_dry_run)

    @cached_property
    def work(self) -> SlurmRun | SlurmOrder | None:
        """What `train` has to do: attach to a live job, submit a new one, or nothing if the run has finished."""
        earlier = self.login.launches(self.recipe.name)
        if earlier and not earlier[-1].ended:
            run = SlurmRun(self.login, earlier[-1])
            if run.is_live(self.recipe):
                return run
        return self._checked_order(earlier)

    def check(self) -> None:
        _ = self.container
        if "train" in self.tasks and not self.is_dry_run:
            _ = self.work

    def _checked_order(self, earlier: list[Launch]) -> SlurmOrder | None:
        folder = RunFolder(self.paths.location)
        as_first_read, skips_regularisation = folder.is_as_first_read(), folder.skips_regularisation()
        if begun := folder.begun_recipe():
            self.paths = find_paths(
                self.recipe, self.login, self.is_dry_run, as_first_read, skips_regularisation, begun
            )
        recipe, paths, shipment = self.recipe, self.paths, self.paths.shipment
        stored = folder.continued_by(paths.recipe)
        if stored and has_finished(folder, stored[0], paths.recipe):
            return None
        if paths.is_a4 and not stored:
            self._check_no_run_in_home(earlier[-1].run_location if earlier else paths.location)
        if shipment:
            model = shipment.find_model(stored[1].model_revision if stored else None)
            if not stored:
                shipment.check_initial_lora(model)
        else:
            check_inputs(recipe, self.tasks)
        # On the login node, the job inherits the user's logins. An A4 cluster's nodes have their own for gs://.
        stores = (*shipment.stores(), recipe.output) if shipment and self.login.host else ()
        schemes = {scheme_of(each) for each in stores}
        if paths.is_a4:
            schemes.discard("gs")
        order = SlurmOrder(earlier, gather_secrets(recipe, schemes))
        if not (shipment and shipment.has_paths_of_its_own):  # only the nodes have all of those mounts
            check_sample(recipe, as_first_read, skips_regularisation)
        return order

    def _check_no_run_in_home(self, before: str) -> None:
        """Refuses a run that lies outside the bucket: it would start again, and `cluster-down` would delete it."""
        if scheme_of(before) != "gs" and not scheme_of(self.recipe.output) and RunFolder(before).read_status():
            runs = self.paths.location.removeprefix(f"{self.login.bucket}/").rpartition("/")[0]
            folder, runs = before.removeprefix(self.login.prefix), f"{a4_layout.SHARED}/{runs}"
            raise SpotfitError(
                f"{self.recipe.name} is in {folder}, but this cluster's runs belong in its bucket.\n"
                f"On the login node, run: mkdir -p {runs} && cp -r {shlex.quote(folder)} {runs}/"
            )

    def build(self) -> None:
        if self.container == "native":
            log.info("This job runs without an image.")
        elif not self.is_dry_run:
            self.image.build()

    def push(self) -> None:
        if self.container != "native" and not self.is_dry_run:
            self.image.push()

    def train(self) -> None:
        if self.options.dry_run:
            launch, script, job = self._describe(1)
            public = job.model_copy(update={"recipe": public_recipe(job.recipe), "token": ""})
            public.write(Path(self.options.dry_run, f"{launch.name}-job.json"))
            Path(self.options.dry_run, f"{launch.name}.sbatch").write_text(script)
            log.info("Wrote the batch script and its job to %s.", self.options.dry_run)
        elif self.work:
            run = self._submit(self.work) if isinstance(self.work, SlurmOrder) else self.work
            if self.options.detach:
                log.info("%s is in Slurm's hands. Watch it with `status --run %s`.", self.recipe.name, self.recipe.name)
            else:
                run.follow()

    def _submit(self, order: SlurmOrder) -> SlurmRun:
        for launch in order.earlier:
            if not launch.ended:
                SlurmRun(self.login, launch).remove()
        if shipment := self.paths.shipment:
            shipment.send(open_store(shipment.root_from_here))
        launch, script, job = self._describe(len(order.earlier) + 1)
        return submit(self.login, launch, script, job, order.secrets)

    def _describe(self, number: int) -> tuple[Launch, str, Job]:
        """A launch, its batch script and its job, with the software that they need in place."""
        recipe, paths = self.recipe, self.paths
        launch = Launch(
            name=recipe.name,
            number=number,
            run_location=paths.location,
            recipe_digest=recipe_digest(recipe),
            created=time.time(),
            where=str(self.login),
        )
        runtime = self._runtime()
        partition = recipe.slurm.partition or (a4_layout.PARTITION if paths.is_a4 else None)
        script = batch_script(paths.recipe, launch, f"{paths.folder}/slurm", runtime, partition)
        return launch, script, Job(recipe=paths.recipe, image=runtime.image or None, token=secrets.token_hex(16))

    def _runtime(self) -> Runtime:
        paths = self.paths
        installer = Installer(self.login, paths.folder, self.is_dry_run)
        owner = xxhash.xxh3_64_hexdigest(paths.folder.encode())[:8]  # other users share a node's disk
        scratch = self.recipe.compute.scratch or f"{a4_layout.LOCAL_SSD if paths.is_a4 else '/tmp'}/spotfit-{owner}"
        env = {"SPOTFIT_SCRATCH": scratch, "PYTHONSAFEPATH": "1", "PYTHONUNBUFFERED": "1"}
        if paths.is_a4 or self.container != "native":
            env |= {"HF_HOME": f"{scratch}/huggingface", "SPOTFIT_CACHE": f"{scratch}/cache"}
        if self.container != "native":
            return Runtime(self.container, env, image=self._installed_image(installer), mounts=self._mounts(scratch))

        requirements = spec_of(self.recipe).requirements(self.recipe)
        code = installer.code(requirements)
        if self.recipe.slurm.python:
            python = self.recipe.slurm.python
        elif not self.login.host and has_trainer(self.recipe):
            python = sys.executable
        else:
            python = installer.python(code, self.flavour)
        if requirements:
            installer.add_requirements(code, python)
        return Runtime("native", env | {"PYTHONPATH": code, "SPOTFIT_SCRIPT_VENV": f"{code}/script"}, python=python)

    def _installed_image(self, installer: Installer) -> str:
        named = self.recipe.image.name
        name = named or f"{self.recipe.image.registry or 'REGISTRY'}/spotfit:TAG"
        if self.is_dry_run:
            return installer.apptainer_image(name) if self.container == "apptainer" else name
        if isinstance(self.image, Image):
            self.image.push()
            name = self.image.name
        if self.container == "apptainer":
            return installer.apptainer_image(self.image.runnable())
        return installer.pyxis_image(name, self.image.runnable(), is_public=bool(named))

    def _mounts(self, scratch: str) -> tuple[str, ...]:
        """The folders that the container must see."""
        paths = self.paths
        mounts = [paths.folder, scratch]
        if not scheme_of(paths.recipe.output):
            mounts.append(os.path.dirname(paths.recipe.output))
        if paths.is_a4:
            mounts += a4_layout.MOUNTS
        elif not paths.shipment and not self.is_dry_run:
            mounts += map(str, read_paths(self.recipe, None))
        if odd := [mount for mount in mounts if "," in mount or ":" in mount]:
            raise SpotfitError(f"{odd[0]} has a comma or colon, so it cannot be mounted.\nRename it.")
        return tuple(dict.fromkeys(mounts))
