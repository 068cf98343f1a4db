"""The timer's steps, as OpenTofu renders them, run against the stand-in with the rights that the base stack gives."""

import json
import shutil
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.support import runs
from tests.support.gateway.azure_sets import AUTOSCALE, PREFIXES, TIMERS
from tests.support.gateway.azure_workflows import Run
from tests.support.logins.azure import Launched

pytestmark = pytest.mark.servers


class Timed(Launched):
    def __init__(self, gateway, monkeypatch):
        super().__init__(gateway, monkeypatch)
        self.gateway = gateway
        for name in ("tending.tf", "variables.tf"):
            shutil.copy(runs.ROOT / "infra/azure/run" / name, name)
        Path("terraform.tfvars.json").write_text(json.dumps(self.launch.variables))
        shown = subprocess.check_output(["tofu", "console"], input="jsonencode(local.tending)", text=True)
        self.steps = json.loads(json.loads(shown))

    def fire(self, times=1, hours_later=0):
        now = datetime.now(UTC) + timedelta(hours=hours_later)
        for _ in range(times):
            if self.label in self.sets.beside[TIMERS]:
                Run(self.gateway, {self.outputs["timer_identity"]: "timer"}, now).actions({"tend": self.steps})

    def left(self):
        return [
            kind for kind, labels in ({"set": self.gateway.groups} | self.sets.beside).items() if self.label in labels
        ]


@pytest.fixture
def timed(gateway, monkeypatch, real_tofu):
    yield Timed(gateway, monkeypatch)
    assert not gateway.unknown


def test_it_deletes_only_a_vm_that_failed_and_does_not_run(timed):
    timed.fire()
    for power in ("running", "starting"):
        timed.sets.failed[timed.label] = ("NetworkingInternalOperationError", power)
        timed.fire()
    assert not timed.sets.deleted
    for power in (None, "stopped"):
        timed.sets.failed[timed.label] = ("AllocationFailed", power)
        timed.fire()
        assert timed.provider.group(*timed.place).vms == ["127.0.0.1"]
    assert timed.left() == ["set", AUTOSCALE, PREFIXES, TIMERS]


@pytest.mark.parametrize("ending", ["emptied", "deleted", "deadline"])
def test_once_the_launch_is_over_it_leaves_nothing_that_bills(timed, gateway, ending):
    if ending == "emptied":
        timed.group["wanted"] = timed.launch.variables["wanted"] = 0
    if ending == "deleted":
        del gateway.groups[timed.label]
    timed.fire(5, hours_later=100 if ending == "deadline" else 0)
    assert timed.left() == []


def test_it_waits_for_an_apply_and_clears_one_that_was_cut_off_at_the_deadline(timed, gateway):
    del gateway.groups[timed.label], timed.sets.beside[AUTOSCALE][timed.label]
    timed.fire(3)
    assert timed.left() == [PREFIXES, TIMERS]
    timed.fire(3, hours_later=100)
    assert timed.left() == []


@pytest.mark.parametrize("status", [403, 429, 500])
def test_an_outage_is_not_taken_for_an_ending(timed, gateway, status):
    for unread in ("autoscalesettings", "virtualMachineScaleSets"):
        gateway.refusals = {f"GET .*{unread}": status}
        timed.fire()
    assert (timed.group["wanted"], timed.sets.deleting, len(timed.left())) == (1, {}, 4)


def test_it_outlasts_a_prefix_that_cannot_yet_be_deleted(timed, gateway):
    gateway.refusals["DELETE .*publicIPPrefixes"] = 409
    timed.fire(5, hours_later=100)
    assert timed.left() == [AUTOSCALE, PREFIXES, TIMERS]
