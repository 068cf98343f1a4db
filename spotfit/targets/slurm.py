"""`--on slurm`: a batch job with a launcher on each node, submitted here or over SSH."""

import os
import secrets
import shlex
import sys
import time
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

import xxhash

from spotfit.backends.slurm import a4_layout as layout
from spotfit.backends.slurm import enroot
from spotfit.backends.slurm.batch_script import Runner, batch_script
from spotfit.backends.slurm.login_node import Login
from spotfit.backends.slurm.slurm_runs import SlurmRun
from spotfit.console import log
from spotfit.errors import SpotfitError
from spotfit.image.builder import Image
from spotfit.image.context import content_tag, context_files, context_tar, environment_digest
from spotfit.recipe.schema import Flavour, Recipe
from spotfit.remote.launch_records import Launch, recipe_digest
from spotfit.remote.protocol import Heartbeat
from spotfit.remote.secrets import gather_secrets
from spotfit.remote.uploads import Shipment
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.job import Job
from spotfit.specs.task_spec import spec_of
from spotfit.storage.locations import scheme_of
from spotfit.storage.store import open_store
from spotfit.targets.container_mounts import read_paths
from spotfit.targets.native import has_trainer
from spotfit.targets.rental_checks import check_sample, has_finished
from spotfit.targets.target import Options, PublishedImage, check_inputs, remote_image


class Slurm:
    def __init__(self, recipe: Recipe, tasks: Collection[str], options: Options) -> None:
        self.recipe, self.tasks, self.options, self.login = recipe, tasks, options, Login(recipe.slurm)
        self.running: SlurmRun | None = None
        self.is_finished = False
        self.shipment: Shipment | None = None

    @cached_property
    def container(self) -> str:
        named, image = self.recipe.slurm.container, self.recipe.image
        has = ["pyxis", "apptainer"] if self.options.dry_run else self.login.has
        builds_there = image.build == "remote" and not image.name
        if named == "auto":
            has_image = (image.registry or image.name) and not builds_there
            return next((each for each in ("pyxis", "apptainer") if each in has and has_image), "native")
        if named != "native" and builds_there:
            raise SpotfitError(
                f"image.build is remote, but a cluster cannot build the image that {named} runs.\n"
                "Set image.build to here, or slurm.container to native, which installs on the cluster."
            )
        if named != "native" and named not in has:
            raise SpotfitError(f"slurm.container is {named}, which this cluster lacks.\nSet it to auto.")
        if named != "native" and not (image.registry or image.name or self.options.dry_run):
            raise SpotfitError(
                f"slurm.container is {named}, but no image can be pulled.\nSet image.registry or image.name."
            )
        return named

    @cached_property
    def flavour(self) -> Flavour:
        named, compute = self.recipe.image.flavour, self.recipe.compute
        return (
            named
            if named != "auto"
            else "cpu"
            if compute.wants_cpu
            else "cu126"
            if "v100" in str(compute.gpu).lower()
            else "cuda"
        )

    @cached_property
    def image(self) -> Image | PublishedImage:
        return remote_image(self.recipe, lambda: self.flavour)

    @cached_property
    def is_a4(self) -> bool:
        return bool(self.recipe.cluster.zone if self.options.dry_run else self.login.bucket)

    @cached_property
    def there(self) -> Recipe:
        """The recipe as the nodes see it. Over SSH, and to an A4 cluster's bucket, local files are sent."""
        recipe, login = self.recipe, self.login
        if self.is_a4:
            outside = f"{login.bucket}/spotfit" if not self.options.dry_run else None
            self.shipment = Shipment(
                recipe, f"{layout.TRAINING_DATA}/spotfit", f"{layout.SHARED}/spotfit", outside, layout.MOUNTS
            )
        elif login.box:
            self.shipment = Shipment(recipe, self.folder, self.folder, login.prefix + self.folder)
        settings = (self.shipment.recipe if self.shipment else recipe).model_dump()
        settings["compute"] |= {"scratch": None, "gpu": "none" if recipe.compute.wants_cpu else "any"}
        if self.is_a4:
            is_named = scheme_of(recipe.output) or recipe.output.startswith(layout.SHARED)
            settings["output"] = recipe.output if is_named else f"{layout.CHECKPOINTS}/spotfit/runs"
            settings["compute"]["serving"] = recipe.compute.serving or f"{layout.SERVING}/spotfit/models"
        return Recipe.model_validate(settings)

    @cached_property
    def folder(self) -> str:
        is_unknown = self.options.dry_run and self.login.box and not self.recipe.slurm.folder
        return "/home/USER/spotfit" if is_unknown else self.login.folder

    @cached_property
    def location(self) -> str:
        """The run folder, as this machine reaches it. A mount on the login node could show it stale."""
        location = self.there.run_location
        if scheme_of(location):
            return location
        return f"{self.login.bucket}/{location.split('/', 2)[2]}" if self.is_a4 else self.login.prefix + location

    def check(self) -> None:
        _ = self.container
        if self.options.dry_run or "train" not in self.tasks:
            return
        login, recipe = self.login, self.recipe
        self.earlier = login.launches(recipe.name)
        if self.earlier and not self.earlier[-1].ended and (run := SlurmRun(login, self.earlier[-1])).is_live(recipe):
            self.running = run
            return
        stored = (folder := RunFolder(self.location)).continued_by(self.there)
        self.is_finished = stored is not None and has_finished(folder, stored[0], self.there)
        if self.is_finished:
            return
        if self.is_a4 and not stored:
            self._check_no_run_in_home()
        if self.shipment:
            self.shipment.find_model(stored[1].model_revision if stored else None)
        else:
            check_inputs(recipe, self.tasks)
        stores = (*self.shipment.stores(), recipe.output) if self.shipment and login.box else ()
        self.secrets = gather_secrets(recipe, {scheme_of(each) for each in stores} - {"gs" * self.is_a4})
        if not (self.shipment and self.shipment.has_paths_of_its_own):  # only the nodes have all of those mounts
            check_sample(recipe)

    def _check_no_run_in_home(self) -> None:
        """It would be trained again from its start, and `cluster-down` would delete it."""
        before = self.earlier[-1].run_location if self.earlier else self.location
        if scheme_of(before) != "gs" and not scheme_of(self.recipe.output) and RunFolder(before).read_status():
            runs = self.location.removeprefix(f"{self.login.bucket}/").rpartition("/")[0]
            folder, runs = before.removeprefix(self.login.prefix), f"{layout.SHARED}/{runs}"
            raise SpotfitError(
                f"{self.recipe.name} is in {folder}, but this cluster's runs belong in its bucket.\n"
                f"On the login node, run: mkdir -p {runs} && cp -r {shlex.quote(folder)} {runs}/"
            )

    def build(self) -> None:
        if self.container == "native":
            log.info("This job runs without an image.")
        elif not self.options.dry_run:
            self.image.build()

    def push(self) -> None:
        if self.container != "native" and not self.options.dry_run:
            self.image.push()

    def _runner(self) -> tuple[Runner, dict[str, str]]:
        """Installs or pulls what is missing, on the login node, before any node is paid for."""
        recipe, folder = self.recipe, self.folder
        scratch = recipe.compute.scratch or f"{layout.LOCAL_SSD if self.is_a4 else '/tmp'}/spotfit-{self._owner}"
        env = {"SPOTFIT_SCRATCH": scratch, "PYTHONSAFEPATH": "1", "PYTHONUNBUFFERED": "1"}
        if self.is_a4 or self.container != "native":
            env |= {"HF_HOME": f"{scratch}/huggingface", "SPOTFIT_CACHE": f"{scratch}/cache"}
        if self.container == "native":
            python, own = self._install()
            return Runner("native", python=python), env | own
        image = recipe.image.name or f"{recipe.image.registry or 'REGISTRY'}/spotfit:TAG"
        if not self.options.dry_run and isinstance(self.image, Image):
            self.image.push()
            image = self.image.name
        if self.container == "apptainer":
            pinned = image if self.options.dry_run else self.image.runnable()
            image = f"{folder}/images/{xxhash.xxh3_64_hexdigest(pinned.encode())}.sif"
            self._once(
                image, f"mkdir -p {folder}/images && apptainer pull --force {image} {shlex.quote(f'docker://{pinned}')}"
            )
        elif not self.options.dry_run:
            image = self._imported(image)
        inputs = (
            layout.MOUNTS if self.is_a4 else () if self.shipment or self.options.dry_run else read_paths(recipe, None)
        )
        outputs = [os.path.dirname(self.there.output)] * (not scheme_of(self.there.output))
        mounts = tuple(dict.fromkeys(map(str, (folder, scratch, *outputs, *inputs))))
        if odd := [mount for mount in mounts if set(mount) & set(",:")]:
            raise SpotfitError(f"{odd[0]} has a comma or colon, so it cannot be mounted.\nRename it.")
        return Runner(self.container, image, mounts=mounts), env

    def _imported(self, name: str) -> str:
        """The image as a file, so that no node needs the registry. Its name, if the login node cannot import it."""
        pinned = self.image.runnable()
        if "enroot" not in self.login.has:
            if not self.recipe.image.name:  # that one is known to be public
                log.warning("The login node has no enroot, so each node imports the image. %s", enroot.login_fix(name))
            return name
        file = f"{self.folder}/images/{xxhash.xxh3_64_hexdigest(pinned.encode())}.sqsh"
        try:
            self._once(file, enroot.import_script(name, file))
        except SpotfitError as error:
            cause = str(error).rpartition("\n")[0]
            raise SpotfitError(
                f"enroot cannot import {name}, so no job was queued. {cause}\n{enroot.login_fix(name)}"
            ) from None
        return file

    @property
    def _owner(self) -> str:
        return xxhash.xxh3_64_hexdigest(self.folder.encode())[:8]

    def _install(self) -> tuple[str, dict[str, str]]:
        """A copy of the code, so that a requeue runs what was submitted, and an environment for it."""
        files = context_files(spec_of(self.recipe).requirements(self.recipe))
        code = f"{self.folder}/code/{content_tag(files, {'FLAVOUR': 'code'})}"
        self._once(code, f"mkdir -p {code} && tar -xmf - -C {code}", context_tar(files).getvalue())
        python = self.recipe.slurm.python or (sys.executable if not self.login.box and has_trainer() else "")
        if not python:
            environment = f"{self.folder}/environments/{self.flavour}-{environment_digest()}"
            self._once(environment, f"bash {code}/docker/install.sh {environment} {self.flavour}")
            python = f"{environment}/bin/python"
        if spec_of(self.recipe).requirements(self.recipe):
            self._once(
                f"{code}/script",
                f"bash {code}/docker/extras.sh {shlex.quote(python)} {code}/script {code}/docker/extras.txt",
            )
        return python, {"PYTHONPATH": code, "SPOTFIT_SCRIPT_VENV": f"{code}/script"}

    def _once(self, made: str, script: str, stdin: bytes = b"") -> None:
        if not self.options.dry_run and not self.login.run(f"[ ! -f {made}.ready ] || echo yes"):
            log.info("Making %s. This happens once.", made)
            self.login.run(f"{{ {script}; }} >&2 && touch {made}.ready", stdin)

    def _launch(self, number: int, location: str) -> tuple[Launch, str, Job]:
        recipe = self.recipe
        launch = Launch(
            name=recipe.name,
            number=number,
            run_location=location,
            recipe_digest=recipe_digest(recipe),
            created=time.time(),
            where=str(self.login),
        )
        (runner, env), partition = self._runner(), recipe.slurm.partition or (layout.PARTITION if self.is_a4 else None)
        script = batch_script(self.there, launch, f"{self.folder}/slurm", runner, env, partition)
        return launch, script, Job(recipe=self.there, image=runner.image or None, token=secrets.token_hex(16))

    def train(self) -> None:
        if self.options.dry_run:
            launch, script, job = self._launch(1, "")
            job.model_copy(update={"token": ""}).write(Path(self.options.dry_run, f"{launch.name}-job.json"))
            Path(self.options.dry_run, f"{launch.name}.sbatch").write_text(script)
            log.info("Wrote the batch script and its job to %s.", self.options.dry_run)
        elif not self.is_finished:
            run = self.running or self._submit()
            if self.options.detach:
                log.info("%s is in Slurm's hands. Watch it with `status --run %s`.", self.recipe.name, self.recipe.name)
            else:
                run.follow()

    def _submit(self) -> SlurmRun:
        login, store = self.login, self.login.store
        for earlier in (each for each in self.earlier if not each.ended):
            SlurmRun(login, earlier).remove()
        if self.shipment:
            self.shipment.send(open_store(self.shipment.root_from_here))
        launch, script, job = self._launch(len(self.earlier) + 1, self.location)
        home, status = f"{self.folder}/slurm", RunFolder(self.location).read_status()
        launch.variables["attempt"] = status.attempt if status else 0
        login.record(launch)
        logins = dict.fromkeys(self.secrets.files, f"{home}/{launch.job}.login")
        exports = "".join(
            f"export {name}={shlex.quote(value)}\n" for name, value in (self.secrets.env | logins).items()
        )
        private = {launch.job: job.model_dump_json(), launch.job.replace(".json", ".env"): exports}
        for name, text in (private | {f"{launch.job}.login": text for text in self.secrets.files.values()}).items():
            path = shlex.quote(f"{home}/{name}")
            login.run(f'umask 077; mkdir -p "$(dirname {path})" && cat >{path}', text.encode())
        control, now = f"control/{launch.name}", time.time()
        store.write(f"{control}/logs/{launch.number:04}-0000.log", b"")
        heartbeat = Heartbeat(number=launch.number, launch=launch.number, started=now, beat=now, spend=0)
        store.write(f"{control}/vms/{launch.number:04}.json", heartbeat.to_json().encode())
        store.write(file := launch.job.replace(".json", ".sbatch"), script.encode())
        try:
            # A dropped connection is tried again, which must not submit a second job.
            queued = f'squeue --noheader --user="$(id -un)" --name={launch.label} --format=%i | grep .'
            number = login.run(f"{queued} || sbatch --parsable {shlex.quote(f'{home}/{file}')}").strip()
        except SpotfitError:
            SlurmRun(login, launch).remove()
            raise
        launch.is_started, launch.variables["job"] = True, number.partition(";")[0]
        login.record(launch)
        log.info("Submitted job %s, from %s/%s.", launch.variables["job"], home, file)
        return SlurmRun(login, launch)
