"""A launch in a cloud, and all of an account's launches together."""

import subprocess
import tempfile
import time
from ipaddress import IPv4Network
from typing import Any, NamedTuple

from spotfit.backends.cloud import ssh_access as access
from spotfit.backends.cloud.account import CloudAccount
from spotfit.backends.cloud.provider import Failure, Leftover, NotLoggedIn
from spotfit.backends.cloud.silent_vms import Silence
from spotfit.backends.registry import CLOUDS, provider_class
from spotfit.console import confirm, counted, duration_text, log
from spotfit.errors import SpotfitError, TransientError
from spotfit.image.remote_build import BUILDS
from spotfit.remote.launch_records import Group, Launch, poll_seconds
from spotfit.remote.protocol import Ending, Heartbeat
from spotfit.remote.remote_run import RemoteRun
from spotfit.storage.store import open_store

_SSH_RULES = {
    "aws": "aws_vpc_security_group_ingress_rule",
    "gcp": "google_compute_firewall",
    "azure": "azurerm_network_security_rule",
}
BOOT_LOG_LINES = 40


class NoVm(NamedTuple):
    failure: Failure
    reason: str


class CloudRun(RemoteRun):
    def __init__(self, estate: CloudAccount, launch: Launch) -> None:
        super().__init__(launch, open_store(estate.bucket))
        self.estate, self.silence = estate, Silence()

    def group(self) -> Group | None:
        return None if self.launch.ended else self.estate.provider.group(self.launch.label, self.launch.region)

    def wait_for_start(self, minutes: float) -> NoVm | None:
        """None once a VM has given a heartbeat and tried its right to end the group, or the launch has ended."""
        launch, provider = self.launch, self.estate.provider
        deadline, error, said, was_wanted = time.monotonic() + 60 * minutes, None, None, False
        log.info("Waiting up to %g minutes for a VM in %s.", minutes, launch.region)
        while True:
            group, vms = self.group(), self.control.vms()
            vm = vms[-1] if vms and vms[-1].launch == launch.number else None
            if vm and vm.right == "refused":
                raise SpotfitError(
                    f"The VM may not end its own group ({vm.right_error}), so it would bill until the deadline.\n"
                    f"Look for a policy that denies it the rights which docs/{provider.name}.md lists."
                )
            if vm and vm.right_error:
                log.warning("The VM could not confirm that it may end its own group: %s", vm.right_error)
            if (vm and vm.right != "proving") or self.control.ending(launch):
                return None
            if group and group.wanted:
                was_wanted = True
            elif was_wanted:  # as by `down` in another terminal, after which no other place may be tried
                raise TransientError(
                    f"{launch.name} was ended from elsewhere while it started.\n`train` starts it anew."
                )
            news = None
            if group and group.vms:
                news = "Waiting for the VM to try its rights." if vm else "Waiting for the VM's first heartbeat."
            elif group and group.error:
                error, news = group.error, f"{provider.name} says: {group.error}"
                if (failure := provider.classify(error)) in (Failure.QUOTA, Failure.LASTING):
                    return NoVm(failure, error)
            if not (group and group.vms) and time.monotonic() > deadline:
                return NoVm(Failure.CAPACITY, error or f"none within {minutes:g} minutes")
            if news and news != said:
                log.info("%s", said := news)
            self.tend(group, vms)
            time.sleep(poll_seconds())

    def tend(self, group: Group | None, vms: list[Heartbeat]) -> None:
        if group and group.wanted and not group.vms:
            self._repair()
        if self.silence.is_too_long(group, vms):
            self._show_boot_log()
            has_booted = any(vm.launch == self.launch.number for vm in vms)
            state, cause = ("interrupted", "silence") if has_booted else ("failed", "boot")
            reason = f"its VM gave no heartbeat for {duration_text(self.silence.limit)}"
            self.control.end(self.launch, Ending(state=state, cause=cause, reason=reason, time=time.time()))

    def _repair(self) -> None:
        try:
            if done := self.estate.provider.repair(self.launch.label, self.launch.region):
                log.info("%s", done)
        except SpotfitError as error:
            log.warning("The group could not be repaired: %s", str(error).splitlines()[0])

    def _show_boot_log(self) -> None:
        try:
            lines = self.estate.provider.boot_log(self.launch.label, self.launch.region).splitlines()
        except SpotfitError as error:
            lines = [f"It cannot be read: {error}"]
        log.warning("The VM is silent. The end of its boot log:\n%s", "\n".join(lines[-BOOT_LOG_LINES:]) or "(empty)")

    def describe(self) -> dict[str, Any]:
        described = super().describe()
        if described["phase"] == "waiting for capacity":
            self._repair()
        elif described["phase"] and (vms := self.control.vms()) and vms[-1].right == "refused":
            described["reason"] = "Its VM may not end its own group, so run `down` once it has finished."
        return described

    def remove(self) -> None:
        for launch in self.estate.launches(self.launch.name):
            if launch.number <= self.launch.number and not launch.ended:
                self.estate.remove(self.launch if launch.number == self.launch.number else launch)
        self.estate.remove_group(self.launch.label, self.launch.region)
        log.info("%s confirms that no VM of %s is left.", self.estate.provider.name, self.launch.name)

    def log_in(self) -> None:
        launch, group, vms = self.launch, self.group(), self.control.vms()
        if not (group and any(group.vms) and vms and vms[-1].host_key):
            raise SpotfitError(f"{launch.name} has no VM that has booted.\nSee `status --run {launch.name}`.")
        ranges, allowed = access.own_ranges(None), [IPv4Network(each) for each in launch.variables["ssh_from"]]
        if ranges and not any(IPv4Network(ranges[0]).subnet_of(each) for each in allowed):
            launch.variables["ssh_from"] = ranges
            self.estate.apply(launch, "apply", f"-target={_SSH_RULES[self.estate.provider.name]}.ssh")
            self.estate.record(launch)
        key, visitor = f"{access.public_key()}\n", f"{self.control.prefix}/visitor.pub"
        if key not in launch.variables["boot_script"] and self.control.store.read(visitor) != key.encode():
            self.control.store.write(visitor, key.encode())
            log.info("Waiting for the VM to take this machine's key.")
            time.sleep(4 * poll_seconds())
        address = next(filter(None, group.vms))
        with tempfile.NamedTemporaryFile("w") as known:  # the VM has published its host key through the bucket
            print(address, vms[-1].host_key, file=known, flush=True)
            options = [
                f"-oUserKnownHostsFile={known.name}",
                "-oStrictHostKeyChecking=yes",
                "-i",
                str(access.private_key()),
            ]
            raise SystemExit(subprocess.run(["ssh", *options, f"spotfit@{address}"]).returncode)


def reachable_estates(named: str | None) -> tuple[list[CloudAccount], list[str]]:
    """Those that this machine is logged in to, and the clouds that it is not."""
    estates, others = [], []
    for cloud in [named] if named else CLOUDS:
        try:
            estates.append(CloudAccount(provider_class(cloud).logged_in()))
        except NotLoggedIn:
            if named:
                raise
            others.append(cloud)
    return estates, others


def _tagged_groups(estate: CloudAccount) -> dict[str, str]:
    return estate.provider.labels(estate.regions) if estate.base else {}


def _leftovers(estate: CloudAccount) -> list[Leftover]:
    return estate.provider.leftovers(estate.regions) if estate.base else []


def still_billing(estate: CloudAccount) -> list[dict[str, Any]]:
    """By the cloud's own word, so a group that no record knows of shows too."""
    provider, launches, found = estate.provider, {launch.label: launch for launch in estate.launches()}, []
    groups = _tagged_groups(estate)
    for label, region in groups.items():
        group, launch = provider.group(label, region) or Group(0), launches.get(label)
        idle = "waiting for a VM" if group.wanted else "an empty group, which `down` removes"
        price = launch.price_per_hour * len(group.vms) if launch else None
        what = counted(len(group.vms), "VM") if group.vms else idle
        found.append(
            {"name": launch.name if launch else label, "region": region, "what": what, "price_per_hour": price}
        )
    for label, region, what in _leftovers(estate):
        if label not in groups:
            name = launches[label].name if label in launches else label
            found.append({"name": name, "region": region, "what": what, "price_per_hour": None})
    if estate.base:
        what = f"the bucket {estate.bucket}" + " and the registry" * bool(estate.base.regions)
        found.append({"name": "base", "region": estate.base.home, "what": what, "price_per_hour": None})
    return [{"cloud": provider.name, **each} for each in found]


def remove_everything(estate: CloudAccount, yes: bool) -> None:
    launches, groups = [launch for launch in estate.launches() if not launch.ended], _tagged_groups(estate)
    groups |= {each.label: each.region for each in _leftovers(estate)}
    if not (estate.base and (launches or groups or estate.base.regions)):
        log.info("Spotfit has nothing to remove on %s.", estate.provider.name)
        return
    count = counted(len({*groups, *(launch.label for launch in launches)}), "run")
    confirm(f"On {estate.provider.name}, end {count} now, and remove the images, registry, network and identity?", yes)
    for label, region in groups.items():
        estate.remove_group(label, region)
    for launch in launches:
        estate.remove(launch)
    open_store(estate.bucket).remove(BUILDS)
    estate.remove_base()
    log.info("Only the buckets are left. %s holds the results, and bills for their storage.", estate.bucket)
