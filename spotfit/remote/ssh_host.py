"""Spotfit's folder and launches on a host that is reached by SSH."""

import subprocess
import time

from spotfit.console import log
from spotfit.errors import SpotfitError
from spotfit.remote.launch_records import Group, Launch, read_launches
from spotfit.remote.remote_run import RemoteRun
from spotfit.storage.ssh import SshHost
from spotfit.storage.store import open_store

BILL = "Spotfit cannot stop this host's bill. If you rent it, end it yourself once the run has ended."


def addresses_in(target: str) -> list[str]:
    """The hosts of `--on ssh://one,other`, each as an `ssh://` address."""
    return [f"ssh://{each.strip().removeprefix('ssh://')}" for each in target.split(",")]


def node_name(run: str, node: int) -> str:
    """The name under which one host of a job keeps its records.

    Hosts may share their folder, so each but the first has a name that no run can have.
    """
    return f"{run}@{node}" if node else run


class HostFolder:
    """Spotfit's folder on an SSH host: the address's path, else ~/spotfit. It serves as the host's bucket."""

    def __init__(self, address: str) -> None:
        self.host = SshHost(address)
        self.path = self.host.path or f"{self._home()}/spotfit"
        if not all(character.isalnum() or character in "/._-" for character in self.path):
            raise SpotfitError(
                f"{self.path} cannot go in a unit file.\nName a plain folder, as in {self.host.address}/srv/spotfit."
            )
        self.store = open_store(self.host.address + self.path)

    def _home(self) -> str:
        return self.host.run('printf %s "$HOME"', as_root=False).decode().rstrip("/")

    def launches(self, name: str) -> list[Launch]:
        return read_launches(self.store, name)

    def record(self, launch: Launch) -> None:
        self.store.write(launch.file, launch.model_dump_json().encode())


class SshRun(RemoteRun):
    """A launch on an SSH host. Its secret file says that it is wanted, and its supervisor's lock that it is alive."""

    def __init__(self, folder: HostFolder, launch: Launch) -> None:
        super().__init__(launch, folder.store)
        self.folder, self.home = folder, f"{folder.path}/supervisors/{launch.label}"
        self.others: list[SshRun] = []
        """The same job, on its other hosts."""

    def group(self) -> Group | None:
        script = f"cd {self.home} 2>/dev/null || exit 0; [ -f secret ] && echo wanted; flock -n lock true || echo alive"
        found = self.folder.host.run(script).split()
        if not found:
            return None
        return Group(
            wanted=1 if b"wanted" in found else 0,
            vms=[self.folder.host.login] if b"alive" in found else [],
            error="Its supervisor is not running; `train` starts it again.",
        )

    def install(self) -> None:
        """Starts the supervisor. It is safe to repeat: a second supervisor leaves at once."""
        said = self.folder.host.run("sh -s 2>&1", stdin=self.launch.variables["boot_script"].encode()).decode()
        for line in said.splitlines():
            if line.startswith("Warning: "):
                log.warning("%s", line.removeprefix("Warning: "))

    def remove(self) -> None:
        for other in self.others:
            other.remove()
        label = self.launch.label
        self.folder.host.run(
            f"cd {self.home} 2>/dev/null || exit 0; rm -f secret; sh ./disable >/dev/null 2>&1; "
            f'flock -n lock true || kill -9 "$(cat lock)"; systemctl stop {label} >/dev/null 2>&1; '
            f'docker rm --force {label} >/dev/null 2>&1; [ -z "$(docker ps --quiet --filter name=^{label}$)" ] '
            f'|| {{ echo "the container {label} will not stop" >&2; exit 1; }}; '
            f"rm -rf {self.home}; rm -f /etc/systemd/system/{label}.service"
        )
        self.folder.store.remove(self.launch.job)
        self.launch.ended, self.launch.variables = self.launch.ended or time.time(), {}
        self.folder.record(self.launch)
        log.info("Nothing of %s runs on %s now. %s", self.launch.name, self.folder.host.address, BILL)

    def log_in(self) -> None:
        raise SystemExit(subprocess.run(self.folder.host.command()).returncode)
