"""Azure's ways, as the commands meet them."""

import threading

import pytest

from spotfit.errors import SpotfitError
from tests.support import runs

pytestmark = pytest.mark.servers


def test_status_and_follow_each_clear_a_replacement_that_was_never_allocated(azure):
    azure.train()
    run, sets = azure.run(), azure.gateway.azure.sets
    sets.failed[run.launch.label] = ("AllocationFailed", "stopped")
    assert "AllocationFailed" in run.describe()["reason"]
    assert run.group().vms

    def end_once_cleared():
        try:
            runs.wait_for(lambda: not sets.failed, 30)
        finally:
            azure.gateway.groups[run.launch.label]["wanted"] = 0

    sets.failed[run.launch.label] = ("AllocationFailed", None)
    threading.Thread(target=end_once_cleared).start()
    with pytest.raises(SpotfitError, match="interrupted"):
        run.follow()
    assert sets.deleted[run.launch.label] == 2


def test_a_new_subscription_with_no_family_quota_gets_its_vm_in_the_second_region(azure, caplog):
    cloud = azure.gateway.azure
    cloud.subscription.providers = dict.fromkeys(cloud.subscription.providers, "NotRegistered")
    cloud.late_roles, azure.gateway.quotas = 1, {"standard NCADSA100v4 Family": 0, "cores": 10}
    azure.gateway.errors["westus3"] = "SkuNotAvailable"
    azure.train()
    assert "StandardNCADSA100v4Family" in caplog.text
    assert [group["region"] for group in azure.gateway.groups.values()] == ["eastus2"]
    assert [list(labels) for labels in cloud.sets.beside.values()] == [list(azure.gateway.groups)] * 3
    assert not azure.gateway.unknown


def test_a_policy_is_not_waited_out(azure):
    azure.gateway.errors["westus3"] = "RequestDisallowedByPolicy"
    with pytest.raises(SpotfitError, match=r"RequestDisallowedByPolicy.*\nWaiting would not cure"):
        azure.train()
    assert not azure.gateway.groups


def test_a_silent_vm_is_ended_with_its_console_shown(azure, monkeypatch, caplog):
    monkeypatch.setenv("SPOTFIT_SILENT_SECONDS", "0.5")
    azure.beats, azure.gateway.azure.sets.console = False, "Kernel panic"
    azure.gateway.azure.sets.conflicts = 2
    with pytest.raises(SpotfitError, match="no heartbeat"):
        azure.train()
    assert "Kernel panic" in caplog.text
    assert not azure.gateway.groups


def test_a_prefix_whose_set_is_gone_is_listed_and_removed(azure):
    azure.train()
    backend = azure.run().backend
    azure.gateway.groups.clear()
    assert any("address prefix" in charge.what for charge in backend.billing())
    backend.remove_everything(yes=True)
    assert [charge.name for charge in backend.billing()] == ["base"]
