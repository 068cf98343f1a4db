"""A launch on Azure: a scale set and its autoscale setting, with an address prefix and a timer beside them."""

import contextlib
import time
from typing import Any

import requests

from spotfit.backends.azure.azure_api import RESOURCES, Api
from spotfit.backends.cloud.provider import Leftover, utc_text
from spotfit.errors import SpotfitError, TransientError
from spotfit.remote.launch_records import Group, poll_seconds
from spotfit.storage.files import HTTP_TIMEOUT
from spotfit.storage.rest import Refused, routed
from spotfit.storage.retry import with_retries

RUNS = "spotfit-runs"
SETS, AUTOSCALE = "Microsoft.Compute/virtualMachineScaleSets", "Microsoft.Insights/autoscalesettings"
PREFIXES, TIMERS = "Microsoft.Network/publicIPPrefixes", "Microsoft.Logic/workflows"
NETWORK, LOGIC = "2024-05-01", "2019-05-01"  # versions of the APIs
BILLING_BESIDE = {PREFIXES.lower(): "an address prefix", TIMERS.lower(): "a timer"}
PREFIX_SECONDS = 300
ASKING_SECONDS = 180  # by then autoscale should have asked for the VM
LOG_SECONDS = 3600
LOG_LAGS = (
    "no reason is known yet. The activity log runs 3 to 20 minutes behind, so a quota or a policy may be the cause, "
    "and not capacity"
)


class ScaleSets:
    """The scale sets in the resource group of runs. Each part of a launch has the launch's label as its name."""

    def __init__(self, api: Api) -> None:
        self.api = api
        self.last_errors: dict[str, str] = {}
        """By label. A failed VM takes its error with it, long before the activity log has that."""

    def id_of(self, kind: str, label: str) -> str:
        return f"{self.api.subscription}/resourceGroups/{RUNS}/providers/{kind}/{label}"

    def _sets(self) -> list[Any]:
        sets = self.api.compute.virtual_machine_scale_sets
        return self.api.by_sdk("Listing the scale sets", lambda: list(sets.list(RUNS))) or []

    def _set(self, label: str) -> Any:
        """The set, or None. It comes from the list if it can, since one set may be read only 12 times a minute."""
        if listed := [each for each in self._sets() if each.name == label]:
            return listed[0]
        return self.api.by_sdk(f"Reading {label}", lambda: self.api.compute.virtual_machine_scale_sets.get(RUNS, label))

    def _autoscale(self, label: str) -> Any:
        settings = self.api.monitor.autoscale_settings
        return self.api.by_sdk(f"Reading the autoscale setting of {label}", lambda: settings.get(RUNS, label))

    def _vms(self, label: str) -> list[Any]:
        vms = self.api.compute.virtual_machine_scale_set_vms
        listed = self.api.by_sdk(
            f"Listing the VMs of {label}", lambda: list(vms.list(RUNS, label, expand="instanceView"))
        )
        return listed or []

    def labels(self) -> dict[str, str]:
        return {each.name: each.location for each in self._sets() if "spotfit" in (each.tags or {})}

    def group(self, label: str) -> Group | None:
        if (scale_set := self._set(label)) is None:
            return None
        state = Group(0 if _is_deleting(scale_set) else _wanted(self._autoscale(label)))
        for vm in self._vms(label):
            if _is_unallocated(vm):
                state.error = self.last_errors[label] = _error_of(vm)
            elif _power(vm) not in (None, "deallocated"):  # stopped bills too
                state.vms.append(self._public_address(label))
        if state.vms:
            self.last_errors.pop(label, None)
        elif state.wanted and not state.error:
            created = scale_set.time_created
            is_overdue = created and time.time() - created.timestamp() > ASKING_SECONDS
            state.error = (
                self._logged_failure(label) or self.last_errors.get(label) or (LOG_LAGS if is_overdue else None)
            )
        return state

    def _public_address(self, label: str) -> str:
        addresses = self.api.listed(f"{self.id_of(SETS, label)}/publicipaddresses", "2018-10-01")
        return addresses[0]["properties"].get("ipAddress", "") if addresses else ""

    def _logged_failure(self, label: str) -> str | None:
        """The last refusal of a VM in the activity log. Autoscale asks for the VM, so nothing else reports one."""
        since = utc_text(time.time() - LOG_SECONDS)
        condition = f"eventTimestamp ge '{since}' and resourceUri eq '{self.id_of(SETS, label)}'"
        events = self.api.by_sdk(
            "Reading the activity log", lambda: list(self.api.monitor.activity_logs.list(condition))
        )
        failures = [
            event
            for event in events or ()
            if event.status.value == "Failed" and event.operation_name.value.lower() == f"{SETS}/write".lower()
        ]
        if not failures:
            return None
        return (max(failures, key=lambda event: event.event_timestamp).properties or {}).get("statusMessage", "")[:600]

    def repair(self, label: str) -> str | None:
        """Deletes the VMs that Azure failed to allocate, which keep autoscale from asking again."""
        if not (failed := [vm for vm in self._vms(label) if _is_unallocated(vm)]):
            return None
        error = self.last_errors[label] = _error_of(failed[-1])
        sets, ids = self.api.compute.virtual_machine_scale_sets, {"instanceIds": [vm.instance_id for vm in failed]}
        try:
            self.api.by_sdk(
                "Deleting a failed VM", lambda: sets.begin_delete_instances(RUNS, label, ids, polling=False)
            )
        except Refused as refusal:
            if refusal.status in (400, 409):  # the timer has come first
                return None
            raise
        return f"Deleted a VM that Azure failed to make, so that it tries again. {error}"

    def boot_log(self, label: str) -> str:
        if not (vms := [vm for vm in self._vms(label) if _power(vm)]):
            return ""
        retrieve = self.api.compute.virtual_machine_scale_set_vms.retrieve_boot_diagnostics_data
        found = self.api.by_sdk(
            "Reading the boot log",
            lambda: retrieve(RUNS, label, vms[-1].instance_id, sas_uri_expiration_time_in_minutes=5),
        )
        url = found.serial_console_log_blob_uri if found else None
        if not url:
            return ""

        def download() -> bytes:
            reply = requests.get(routed(url), timeout=HTTP_TIMEOUT)
            if reply.status_code == 404:  # nothing has been written yet
                return b""
            reply.raise_for_status()
            return reply.content

        return with_retries(url, download).rstrip(b"\0").decode(errors="replace")

    def delete(self, label: str) -> None:
        """Deletes the set. Its autoscale setting stays for `sweep`: that holds the deadline, should the set stay."""
        scale_set = self._set(label)
        if scale_set is None or _is_deleting(scale_set):  # Azure throttles repeated deletions
            return
        with contextlib.suppress(Refused):
            self._empty(label)
        sets = self.api.compute.virtual_machine_scale_sets
        try:
            self.api.by_sdk(
                f"Deleting {label}", lambda: sets.begin_delete(RUNS, label, force_deletion=True, polling=False)
            )
        except Refused as refusal:
            cause = str(refusal).splitlines()[0]
            if "ScopeLocked" in cause:
                raise SpotfitError(f"{cause}\nRemove the lock from {RUNS}, then run `down` again.") from None
            if refusal.status == 409:
                raise TransientError(f"{cause}\nRun `down` again.") from None
            raise

    def _empty(self, label: str) -> None:
        """Has autoscale ask for no VM, which stops the bill even if the deletion is refused."""
        setting = self._autoscale(label)
        if _wanted(setting):
            for profile in setting.profiles:
                profile.capacity.minimum = profile.capacity.default = profile.capacity.maximum = "0"
            settings = self.api.monitor.autoscale_settings
            self.api.by_sdk(f"Emptying {label}", lambda: settings.create_or_update(RUNS, label, setting))

    def sweep(self, label: str) -> None:
        """Deletes the parts beside a set that is gone. The timer goes last, since it would finish this by itself."""
        self._delete_prefix(label)
        settings = self.api.monitor.autoscale_settings
        self.api.by_sdk(f"Deleting the autoscale setting of {label}", lambda: settings.delete(RUNS, label))
        if self._has(TIMERS, label, LOGIC):
            self.api.request("DELETE", self.id_of(TIMERS, label), LOGIC, allow=(404,))

    def _has(self, kind: str, label: str, version: str) -> bool:
        # 409: the subscription has never used this provider.
        return self.api.request("GET", self.id_of(kind, label), version, allow=(404, 409)) is not None

    def _delete_prefix(self, label: str) -> None:
        """Deletes the prefix of public addresses, and waits until it is gone."""
        deadline, is_accepted, cause = time.monotonic() + PREFIX_SECONDS, False, "Azure has not yet deleted it."
        while self._has(PREFIXES, label, NETWORK):
            try:
                if not is_accepted:
                    self.api.request("DELETE", self.id_of(PREFIXES, label), NETWORK, allow=(404,))
                    is_accepted = True
                    continue
            except Refused as refusal:
                if refusal.status not in (400, 409):  # the set's addresses are released after the set is gone
                    raise
                cause = str(refusal).splitlines()[0]
            if time.monotonic() >= deadline:
                raise TransientError(f"The address prefix of {label} still bills. {cause}\nRun `down` again.")
            time.sleep(poll_seconds())

    def leftovers(self) -> list[Leftover]:
        resources = self.api.listed(f"{self.api.subscription}/resourceGroups/{RUNS}/resources", RESOURCES)
        return [
            Leftover(each["name"], each["location"], what)
            for each in resources
            if (what := BILLING_BESIDE.get(each["type"].lower())) and "spotfit" in (each.get("tags") or {})
        ]


def _is_deleting(scale_set: Any) -> bool:
    return scale_set.provisioning_state == "Deleting"


def _wanted(setting: Any) -> int:
    """How many VMs an autoscale setting asks for."""
    return max((int(profile.capacity.minimum) for profile in setting.profiles), default=0) if setting else 0


def _statuses(vm: Any) -> list[Any]:
    return (vm.instance_view and vm.instance_view.statuses) or []


def _power(vm: Any) -> str | None:
    """The VM's power state, such as `running`. None if it has never had one."""
    return next((each.code.partition("/")[2] for each in _statuses(vm) if each.code.startswith("PowerState/")), None)


def _is_unallocated(vm: Any) -> bool:
    """Whether Azure failed to make this VM. Such a one stays in the set, and autoscale counts it.

    A VM that trains also reads as failed after a failed update, so its power state decides.
    """
    return vm.provisioning_state == "Failed" and _power(vm) not in ("running", "starting")


def _error_of(vm: Any) -> str:
    failures = (each for each in _statuses(vm) if "/failed" in each.code)
    return next((f"{each.code.rpartition('failed/')[2]}: {each.message}" for each in failures), "Provisioning failed.")
