"""`--on ssh://one,ssh://other`: one job on several SSH hosts, each under a supervisor of its own."""

import secrets
from collections.abc import Collection

from spotfit.backends.slurm.a4_layout import LOCAL_SSD
from spotfit.errors import SpotfitError
from spotfit.recipe.schema import Recipe
from spotfit.remote.ssh_host import SshRun
from spotfit.storage.locations import scheme_of
from spotfit.targets.ssh_target import Peers, Ssh
from spotfit.targets.target import Options

FIRST_PORT, PORTS = 20_000, 10_000


class Hosts:
    """The target for a list of SSH hosts. The first one leads the job, and is the one that is watched."""

    def __init__(self, addresses: list[str], recipe: Recipe, tasks: Collection[str], options: Options) -> None:
        if recipe.compute.nodes not in (1, len(addresses)):
            raise SpotfitError(
                f"compute.nodes is {recipe.compute.nodes}, but {len(addresses)} hosts are named.\nRemove it."
            )
        compute = recipe.compute.model_copy(update={"nodes": len(addresses)})
        self.recipe = recipe.model_copy(update={"compute": compute})
        self.tasks, self.options, self.peers = tasks, options, Peers(secrets.token_hex(16))
        self.hosts = [Ssh(each, self.recipe, tasks, options, node, self.peers) for node, each in enumerate(addresses)]

    def check(self) -> None:
        if self.options.dry_run:
            return
        first, compute = self.hosts[0].folder, self.recipe.compute
        name, *has_ssd = first.host.run(f"uname -n; [ ! -d {LOCAL_SSD} ] || echo yes").decode().split()
        self.peers.leader = f"{compute.leader or name}:{FIRST_PORT + secrets.randbelow(PORTS)}"
        if not compute.format_disks:  # the folder is shared, so it is no place for scratch
            self.peers.scratch = f"{LOCAL_SSD if has_ssd else '/var/tmp'}/spotfit"
        self._check_shared_folder()
        for host in self.hosts:
            host.check()
        if "train" in self.tasks and len({isinstance(host.work, SshRun) for host in self.hosts}) > 1:
            raise SpotfitError(
                f"{self.recipe.name} runs on only some of these hosts.\nEnd it with `down`, then run this again."
            )

    def _check_shared_folder(self) -> None:
        """Refuses hosts that name Spotfit's folder differently, or that must share it and do not."""
        first, name = self.hosts[0].folder, f".seen-{self.peers.token[:8]}"
        first.store.write(name, b"seen")
        try:
            for host in self.hosts[1:]:
                if host.folder.path != first.path:
                    raise SpotfitError(
                        f"Spotfit's folder is {first.path} on the first host, "
                        f"but {host.folder.path} on {host.address}.\n"
                        "Name one path on all, as in ssh://host/srv/spotfit."
                    )
                if not scheme_of(self.recipe.output) and not host.folder.store.read(name):
                    raise SpotfitError(
                        f"{host.address} does not share {first.path} with the first host, so it could not resume.\n"
                        "Name a folder on a shared disk, or set `output` to a bucket."
                    )
        finally:
            first.store.remove(name)

    def build(self) -> None:
        self.hosts[0].build()

    def push(self) -> None:
        for host in self.hosts:
            host.push()

    def train(self) -> None:
        if self.options.dry_run:
            for host in self.hosts:
                host.train()
        elif self.hosts[0].work:
            first, *others = (host.start() for host in self.hosts)
            first.others = others
            self.hosts[0].watch(first)
