"""`status`, `logs`, `pull`, `ssh`, `down` and `export`: one run, wherever it is."""

import contextlib
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from docker.errors import NotFound

from spotfit.backends.cloud.cloud_runs import CloudRun, reachable_estates, remove_everything, still_billing
from spotfit.backends.registry import CLOUDS
from spotfit.backends.slurm.login_node import LoginNode
from spotfit.backends.slurm.slurm_runs import SlurmRun
from spotfit.commands.request import CHEAPEST, SLURM, target_name
from spotfit.console import log
from spotfit.errors import SpotfitError
from spotfit.image.engine import EngineDown, connect, engine_errors
from spotfit.planning.measured import measured_in, remember
from spotfit.recipe import Recipe, load_recipe
from spotfit.remote.launch_records import poll_seconds
from spotfit.remote.remote_run import RemoteRun
from spotfit.remote.ssh_host import HostFolder, SshRun, addresses_in, node_name
from spotfit.report.history import History
from spotfit.report.page import REPORT_PAGE, report_page
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.job import run_id
from spotfit.runfolder.lookup import existing_run, remember_target, remembered_target
from spotfit.runfolder.pull import pull_run
from spotfit.runfolder.records import METRICS
from spotfit.storage.locations import scheme_of
from spotfit.storage.store import replacing
from spotfit.targets.local import STOP_SECONDS


@dataclass
class FoundRun:
    name: str
    location: str
    """Where the recipe puts it. A cloud or a box keeps it in a place of its own."""
    target: str | None = None
    remote: RemoteRun | None = None
    recipe: Recipe | None = None
    """The user's own, if it is this run's."""

    def folder(self) -> RunFolder:
        return existing_run(self.remote.launch.run_location if self.remote else self.location)

    def status(self) -> dict[str, Any]:
        if self.remote:
            return self.remote.describe()
        stored = self.folder().read_status()
        own = stored.model_dump() if stored else {"state": "interrupted", "step": 0}
        return {"name": self.name, "where": "this machine", **own, "location": self.location}

    def print_log(self, follow: bool) -> None:
        if self.remote:
            self.remote.print_log(follow=follow)
            return
        folder, shown = self.folder(), 0  # its messages went to its own terminal, which leaves the steps
        while True:
            is_running = self.status()["state"] == "running"
            text = folder.store.read(METRICS) or b""
            print(text[shown:].decode(), end="", flush=True)
            shown = len(text)
            if not (follow and is_running):
                return
            time.sleep(poll_seconds())

    def pull(self, out: str | None, everything: bool) -> Path:
        default = Path("runs", self.name) if scheme_of(self.location) else Path(self.location)
        folder = pull_run(self.folder(), Path(out).expanduser() if out else default, everything=everything)
        if self.remote and (measured := measured_in(RunFolder(str(folder)))) and self.recipe:
            remember(self.recipe, measured)
        if self.target:
            remember_target(self.location, self.target)
        return folder

    def log_in(self) -> None:
        if not self.remote:
            raise SpotfitError(f"{self.name} is not on a cloud or a box.\nName its target with --on.")
        self.remote.log_in()

    def down(self, now: bool) -> None:
        if self.remote:
            self.remote.down(save=not now)
            return
        if self.target not in (None, "native", "local"):
            log.info("%s has no run called %s.", self.target, self.name)
            return
        stored = self.folder().read_recipe()
        assert stored
        with contextlib.suppress(EngineDown), engine_errors(), contextlib.suppress(NotFound):
            connect().stop(f"spotfit-{run_id(stored[0])}", timeout=0 if now else STOP_SECONDS)
            log.info("Stopped the container of %s.", self.name)
            return
        log.info("%s has no container. A native run stops with Ctrl-C in its own terminal.", self.name)


def find_run(run: str | None, recipe_name: str | None, overrides: Sequence[str], on: str | None) -> FoundRun:
    """`run` is a name, or a run folder's path or address."""
    if run and (scheme_of(run) or "/" in run):
        location = run.rstrip("/") if scheme_of(run) else os.path.abspath(os.path.expanduser(run))
        return FoundRun(location.rpartition("/")[2], location)
    recipe = load_recipe(recipe_name, overrides)
    found = FoundRun(name := run or recipe.name, location := f"{recipe.output.rstrip('/')}/{name}")
    found.recipe = recipe if name == recipe.name else None
    found.target = target_name(on if on and on != CHEAPEST else remembered_target(location), recipe)
    found.target = None if found.target == CHEAPEST else found.target
    if found.target and found.target.startswith("ssh://"):
        sites = enumerate(map(HostFolder, addresses_in(found.target)))
        runs = [SshRun(site, each) for node, site in sites for each in site.launches(node_name(name, node))[-1:]]
        if runs:
            found.remote, runs[0].others = runs[0], runs[1:]
    elif found.target == SLURM:
        if launches := (login := LoginNode(recipe.slurm)).launches(name):
            found.remote = SlurmRun(login, launches[-1])
    elif found.target in CLOUDS or not (found.target or RunFolder(location).read_recipe()):
        for estate in reachable_estates(found.target)[0]:
            launches = estate.launches(name)
            if launches and not (found.remote and found.remote.launch.created > launches[-1].created):
                found.target, found.remote = estate.provider.name, CloudRun(estate, launches[-1])
    return found


def write_report(runs: Sequence[FoundRun], out: str | None) -> Path:
    folders = [run.folder() for run in runs]
    beside = folders[0].path / REPORT_PAGE if folders[0].path and len(runs) == 1 else None
    path = (
        Path(out).expanduser() if out else beside or Path("-vs-".join(run.name for run in runs)[:200] + "-report.html")
    )
    with replacing(path) as partial:
        partial.write_bytes(report_page([History(folder).read() for folder in folders]))
    return path


def _cloud_named(on: str | None) -> str | None:
    if (name := target_name(on, None)) and name not in CLOUDS:
        raise SpotfitError(f"--on is {name}, but --all is about a cloud account.\nName the run with --run.")
    return name


def billing(on: str | None) -> dict[str, Any]:
    estates, others = reachable_estates(_cloud_named(on))
    return {"billing": [each for estate in estates for each in still_billing(estate)], "not_logged_in": others}


def billing_text(found: dict[str, Any]) -> str:
    lines = [
        f"{each['cloud']} {each['region']}: {each['name']}: {each['what']}"
        + (f", ${each['price_per_hour']:.2f} an hour" if each["price_per_hour"] else "")
        for each in found["billing"]
    ]
    unchecked = [f"Not checked, for want of a login: {', '.join(found['not_logged_in'])}."] * bool(
        found["not_logged_in"]
    )
    nothing = ["Nothing of Spotfit's is billing."] * (len(found["not_logged_in"]) < len(CLOUDS))
    return "\n".join([*(lines or nothing), *unchecked])


def down_everything(on: str | None, yes: bool) -> None:
    if not (estates := reachable_estates(_cloud_named(on))[0]):
        raise SpotfitError("This machine is logged in to no cloud.\nLog in, and name the cloud with --on.")
    for estate in estates:
        remove_everything(estate, yes)
