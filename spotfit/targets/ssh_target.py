"""`--on ssh://user@host`: the supervisor and the image on a GPU box that the user rents or owns."""

import shlex
import tempfile
import time
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from spotfit.console import log
from spotfit.errors import SpotfitError
from spotfit.gpus import NO_GPU_ADVICE, Gpu, check_flavour
from spotfit.image.builder import Image
from spotfit.image.container_registry import check_login, saved_login
from spotfit.image.engine import engine_errors
from spotfit.image.remote_build import RemoteBuild
from spotfit.paths import GIB
from spotfit.recipe.schema import Flavour, Recipe
from spotfit.remote.boot_script import CLOUD_SCRATCH, boot_script, vm_config
from spotfit.remote.launch_records import Launch, recipe_digest
from spotfit.remote.protocol import SSH_PROVIDER
from spotfit.remote.secrets import gather_secrets
from spotfit.remote.ssh_host import BILL, HostFolder, SshRun, node_name
from spotfit.remote.uploads import Shipment
from spotfit.runfolder.folder import RunFolder
from spotfit.storage.locations import scheme_of
from spotfit.storage.ssh import SshHost
from spotfit.targets.rental_checks import check_sample, has_finished
from spotfit.targets.target import Options, PublishedImage, flavour_of, image_for_supervisor

_GPU_QUERY = "nvidia-smi --query-gpu=name,memory.total,compute_cap,driver_version --format=csv,noheader,nounits"


@dataclass
class Peers:
    """What the hosts of one job must agree on."""

    token: str = ""
    leader: str = ""
    scratch: str | None = None


class Ssh:
    def __init__(
        self,
        address: str,
        recipe: Recipe,
        tasks: Collection[str],
        options: Options,
        node: int = 0,
        peers: Peers | None = None,
    ) -> None:
        self.address, self.recipe, self.tasks, self.options = address, recipe, tasks, options
        self.node, self.peers, self.name = node, peers or Peers(), node_name(recipe.name, node)
        self.running: SshRun | None = None
        self.is_finished = False
        SshHost(address)

    @cached_property
    def site(self) -> HostFolder:
        return HostFolder(self.address)

    @cached_property
    def flavour(self) -> Flavour:
        listed = (
            "" if self.recipe.compute.wants_cpu else self.site.box.run(f"{_GPU_QUERY} 2>/dev/null || true").decode()
        )
        rows = [row for line in listed.splitlines() if len(row := line.split(", ")) == 4]
        gpus = [Gpu(name, 0, (int(level[:-2]), int(level[-1])), driver) for name, _, level, driver in rows]
        if not gpus and not self.recipe.compute.wants_cpu:
            raise SpotfitError(f"{self.site.box.address} shows no GPU.\n{NO_GPU_ADVICE}")
        check_flavour(flavour := flavour_of(self.recipe, gpus, ()), gpus)
        return flavour

    @cached_property
    def image(self) -> Image | PublishedImage | RemoteBuild:
        return image_for_supervisor(self.recipe, lambda: self.flavour)

    def _scratch(self, folder: str) -> str:
        return (
            self.recipe.compute.scratch
            or self.peers.scratch
            or (CLOUD_SCRATCH if self.recipe.compute.format_disks else f"{folder}/scratch")
        )

    def check(self) -> None:
        if self.options.dry_run or not {"build", "push", "train"} & set(self.tasks):
            return
        site, recipe = self.site, self.recipe
        if "train" in self.tasks:
            if not self.node:
                log.info("%s", BILL)
            self.earlier = site.launches(self.name)
            if self.earlier and not self.earlier[-1].ended and (run := SshRun(site, self.earlier[-1])).is_live(recipe):
                self.running = run
                return
            self._check_run()
        if isinstance(self.image, Image) and recipe.image.registry and not self.is_finished:
            check_login(self.image.engine, self.image.name)

    def _check_run(self) -> None:
        site, recipe = self.site, self.recipe
        if not site.box.run("python3 -c 'import sys; sys.version_info < (3, 8) or print(1)' 2>/dev/null || true"):
            raise SpotfitError(
                f"{site.box.address} lacks Python 3.8 or newer, which the supervisor needs.\nInstall python3."
            )
        self.shipment = shipment = Shipment(recipe, site.folder, self._scratch(site.folder), site.store.location)
        self.location = ("" if scheme_of(recipe.output) else site.box.address) + shipment.recipe.run_location
        stored = (folder := RunFolder(self.location)).continued_by(shipment.recipe)
        self.is_finished = stored is not None and has_finished(folder, stored[0], shipment.recipe)
        if not self.is_finished:
            self.model = shipment.find_model(stored[1].model_revision if stored else None)
            self.secrets = gather_secrets(recipe, map(scheme_of, (*shipment.stores(), recipe.output)))
            _ = self.flavour
            if not self.node:
                check_sample(recipe)

    def build(self) -> None:
        if not self.options.dry_run:
            self.image.build()

    def push(self) -> None:
        if not self.options.dry_run:
            _ = self.reference

    @cached_property
    def reference(self) -> str:
        """Without a registry, the image goes over the SSH connection."""
        image, box = self.image, self.site.box
        if not isinstance(image, Image) or image.registry:
            image.push()
            return image.runnable()
        image.build()
        identify = f"docker image inspect --format '{{{{.Id}}}}' {shlex.quote(image.local_name)}"
        if not box.run(f"{identify} 2>/dev/null || true").strip():
            log.info(
                "Sending %s to %s. With image.registry, a change would send only its own layer.",
                image.local_name,
                box.address,
            )
            with tempfile.NamedTemporaryFile() as file, engine_errors():
                file.writelines(image.engine.get_image(image.local_name))
                file.flush()
                box.run("docker load", stdin=Path(file.name))
        return box.run(identify).decode().strip()

    def _launch(self, number: int, folder: str, image: str, location: str) -> Launch:
        recipe, now = self.recipe, time.time()
        launch = Launch(
            name=self.name,
            number=number,
            run_location=location,
            recipe_digest=recipe_digest(recipe),
            created=now,
            where=self.address,
            is_started=True,
        )
        home = f"{folder}/supervisors/{launch.label}"
        config = vm_config(SSH_PROVIDER, launch, recipe, image, {"folder": folder, "secret": f"{home}/secret"})
        config.scratch, config.volumes = self._scratch(folder), [folder]
        config.format_disks = recipe.compute.format_disks
        if recipe.compute.nodes > 1 and not self.options.dry_run:
            config.options = self._network_options()
        launch.variables = {"boot_script": boot_script(config, home)}
        return launch

    def _network_options(self) -> list[str]:
        found = self.site.box.run(f"ls -d /dev/infiniband {GIB} 2>/dev/null || true").decode().split()
        rdma = ["--device=/dev/infiniband", "--ulimit=memlock=-1"] * ("/dev/infiniband" in found)
        return rdma + [f"--volume={GIB}:{GIB}:ro"] * (str(GIB) in found)

    def start(self) -> SshRun:
        run = self.running or self._prepare()
        if not ((group := run.group()) and group.vms):
            run.install()
        return run

    def train(self) -> None:
        if self.options.dry_run:
            (folder := Path(self.options.dry_run)).mkdir(parents=True, exist_ok=True)
            launch = self._launch(
                1, SshHost(self.address).path or "/home/USER/spotfit", self.recipe.image.name or "IMAGE", ""
            )
            (folder / f"{launch.name}-boot.sh").write_text(launch.variables["boot_script"])
            log.info("Wrote the script that the box would run to %s.", folder)
            return
        if self.is_finished:
            return
        self.watch(self.start())

    def watch(self, run: SshRun) -> None:
        if self.options.detach:
            log.info(
                "%s runs on %s. Watch it with `status --run %s`.", self.recipe.name, self.address, self.recipe.name
            )
        else:
            run.follow()

    def _prepare(self) -> SshRun:
        site, image = self.site, self.reference
        for launch in self.earlier:
            if not launch.ended:
                SshRun(site, launch).remove()
        self.shipment.send(site.store)
        launch = self._launch(len(self.earlier) + 1, site.folder, image, self.location)
        login = saved_login(self.image.name) if isinstance(self.image, Image) and self.image.registry else {}
        if login.get("password"):
            self.secrets.registry = [login.get("username", ""), login["password"]]
        place = {"SPOTFIT_NODE": str(self.node), "SPOTFIT_LEADER": self.peers.leader} if self.peers.leader else {}
        build = self.image.send(site.store) if isinstance(self.image, RemoteBuild) else None
        job = self.shipment.job(self.model, image, self.flavour, place, build=build, token=self.peers.token)
        site.store.write(launch.job, job.to_json().encode())
        site.store.write(f"supervisors/{launch.label}/secret", self.secrets.to_json().encode())
        site.record(launch)
        return SshRun(site, launch)
