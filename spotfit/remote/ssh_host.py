"""Spotfit's folder and launches on a box that is reached by SSH."""

import subprocess
import time

from spotfit.console import log
from spotfit.errors import SpotfitError
from spotfit.remote.launch_records import Group, Launch, read_launches
from spotfit.remote.remote_run import RemoteRun
from spotfit.storage.ssh import SshHost
from spotfit.storage.store import open_store

BILL = "Spotfit cannot stop this box's bill. If you rent it, end it yourself once the run has ended."


def addresses_in(target: str) -> list[str]:
    return [f"ssh://{each.strip().removeprefix('ssh://')}" for each in target.split(",")]


def node_name(run: str, node: int) -> str:
    """Hosts may share their folder, so each but the first keeps its records under a name that no run can have."""
    return f"{run}@{node}" if node else run


class HostFolder:
    """Spotfit's folder on a box: the address's path, else ~/spotfit."""

    def __init__(self, address: str) -> None:
        self.box = SshHost(address)
        self.folder = (
            self.box.path or self.box.run('printf %s "$HOME"', as_root=False).decode().rstrip("/") + "/spotfit"
        )
        if not all(character.isalnum() or character in "/._-" for character in self.folder):
            raise SpotfitError(
                f"{self.folder} cannot go in a unit file.\nName a plain folder, as in {self.box.address}/srv/spotfit."
            )
        self.store = open_store(self.box.address + self.folder)

    def launches(self, name: str) -> list[Launch]:
        return read_launches(self.store, name)

    def record(self, launch: Launch) -> None:
        self.store.write(launch.file, launch.model_dump_json().encode())


class SshRun(RemoteRun):
    def __init__(self, site: HostFolder, launch: Launch) -> None:
        super().__init__(launch, site.store)
        self.site, self.home = site, f"{site.folder}/supervisors/{launch.label}"
        self.others: list[SshRun] = []
        """The same job, on its other hosts."""

    def group(self) -> Group | None:
        script = f"cd {self.home} 2>/dev/null || exit 0; [ -f secret ] && echo wanted; flock -n lock true || echo alive"
        found = self.site.box.run(script).split()
        stopped = "Its supervisor is not running; `train` starts it again."
        return Group(found.count(b"wanted"), [self.site.box.login] * found.count(b"alive"), stopped) if found else None

    def install(self) -> None:
        """It is safe to repeat: a second supervisor leaves at once."""
        said = self.site.box.run("sh -s 2>&1", stdin=self.launch.variables["boot_script"].encode()).decode()
        for line in said.splitlines():
            if line.startswith("Warning: "):
                log.warning("%s", line.removeprefix("Warning: "))

    def remove(self) -> None:
        for other in self.others:
            other.remove()
        label = self.launch.label
        self.site.box.run(
            f"cd {self.home} 2>/dev/null || exit 0; rm -f secret; sh ./disable >/dev/null 2>&1; "
            f'flock -n lock true || kill -9 "$(cat lock)"; systemctl stop {label} >/dev/null 2>&1; '
            f'docker rm --force {label} >/dev/null 2>&1; [ -z "$(docker ps --quiet --filter name=^{label}$)" ] '
            f'|| {{ echo "the container {label} will not stop" >&2; exit 1; }}; '
            f"rm -rf {self.home}; rm -f /etc/systemd/system/{label}.service"
        )
        self.site.store.remove(self.launch.job)
        self.launch.ended, self.launch.variables = self.launch.ended or time.time(), {}
        self.site.record(self.launch)
        log.info("Nothing of %s runs on %s now. %s", self.launch.name, self.site.box.address, BILL)

    def log_in(self) -> None:
        raise SystemExit(subprocess.run(self.site.box.command()).returncode)
