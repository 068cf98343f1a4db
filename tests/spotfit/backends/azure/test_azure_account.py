"""What is asked of an Azure subscription before anything is rented."""

import sys

import pytest

from spotfit.backends.azure.azure_backend import AzureBackend
from spotfit.backends.azure.azure_provider import Azure
from spotfit.backends.machine_kinds import smallest_machine
from spotfit.backends.proposals import has_quota
from spotfit.errors import SpotfitError
from spotfit.recipe.schema import Compute
from tests.support.gateway.azure_manager import CONTRIBUTOR, READER
from tests.support.logins.azure import Launched

A100 = smallest_machine(AzureBackend.machines, Compute())
ACCESS_ADMINISTRATOR = [{"actions": ["*/read", "Microsoft.Authorization/*", "Microsoft.Support/*"], "notActions": []}]


@pytest.fixture
def live(gateway, monkeypatch):
    yield Launched(gateway, monkeypatch)
    assert not gateway.unknown


@pytest.mark.parametrize(
    ("empty", "as_spot", "on_demand"),
    [("cores", True, False), ("standard NCADSA100v4 Family", True, False), ("lowPriorityCores", False, True)],
)
def test_spot_needs_only_the_spot_quota(live, gateway, empty, as_spot, on_demand):
    gateway.quotas[empty] = 0
    backend = AzureBackend(live.provider)
    assert [has_quota(backend, A100, "westus3", spot) for spot in (True, False)] == [as_spot, on_demand]


def test_a_free_trial_is_told_that_it_cannot_rent_spot(live, gateway):
    gateway.azure.subscription.offer = "FreeTrial_2014-09-01"
    with pytest.raises(SpotfitError, match="pay-as-you-go"):
        live.provider.quotas(A100, "westus3", True)


def test_a_size_is_offered_only_where_the_subscription_may_have_it(live, gateway):
    gateway.azure.subscription.restrictions = {"westus3": "Location", "eastus2": "Zone"}
    gateway.azure.subscription.without_spot = {"southcentralus"}

    def regions(machine, spot):
        return [region for region in (*Azure.regions, "westus9") if live.provider.zones(machine, region, spot)]

    assert regions(A100, spot=True) == ["eastus2"]
    assert regions(A100, spot=False) == ["eastus2", "southcentralus"]
    assert regions(smallest_machine(AzureBackend.machines, Compute(processes=8)), spot=False) == []


def test_compute_is_registered_before_its_quota_is_read(live, gateway):
    gateway.azure.subscription.providers["microsoft.compute"] = "NotRegistered"
    with pytest.raises(SpotfitError, match="is registered"):
        live.provider.quotas(A100, "westus3", True)
    for _ in range(2):
        live.provider.prepare()
        assert live.provider.quotas(A100, "westus3", True)[0].limit == 48
    assert len([line for line in gateway.requests if line.endswith("/register")]) == 1


def test_all_that_is_missing_is_listed_at_once_and_nothing_is_changed(live, gateway, monkeypatch):
    assert live.provider.missing() == []
    subscription, gateway.azure.manager.rights["user"] = gateway.azure.subscription, READER
    subscription.state, subscription.offer = "Disabled", "AzureForStudents_2018-01-01"
    subscription.providers |= dict.fromkeys(("microsoft.compute", "microsoft.logic"), "NotRegistered")
    monkeypatch.setitem(sys.modules, "azure.mgmt.monitor", None)
    lacks = {each.name: each for each in Azure.logged_in().missing()}
    assert {name: each.is_binding for name, each in lacks.items()} == {
        "azure libraries": True,
        "subscription": True,
        "offer": True,
        "rights": True,
        "providers": False,
    }
    assert "Microsoft.Compute, Microsoft.Logic" in lacks["providers"].message
    assert all(len(each.message.splitlines()) == 2 for each in lacks.values())
    assert {line.split()[0] for line in gateway.requests} == {"GET"}


def test_a_contributor_needs_the_right_to_give_roles_too(live, gateway):
    gateway.azure.manager.rights["user"] = CONTRIBUTOR
    (lack,) = live.provider.missing()
    assert "roleAssignments/write" in lack.message
    assert "Microsoft.Compute" not in lack.message
    gateway.azure.manager.rights["user"] = CONTRIBUTOR + ACCESS_ADMINISTRATOR
    assert live.provider.missing() == []


def test_a_check_that_is_refused_does_not_hide_the_others(live, gateway):
    gateway.refusals["/permissions"], gateway.azure.subscription.state = 403, "Disabled"
    assert {each.name: each.is_binding for each in live.provider.missing()} == {"subscription": True, "rights": False}


def test_the_needs_name_the_quota_and_ask_nothing(gateway):
    spot, on_demand = ("\n".join(Azure(Azure.example_account).needs(A100, spot)) for spot in (True, False))
    assert "24 Total Regional Spot vCPUs" in spot
    assert "24 StandardNCADSA100v4Family vCPUs" in on_demand
    assert "Spot" not in on_demand
    assert "Owner" in spot
    assert not gateway.requests


def test_a_launch_of_the_same_name_does_not_meet_its_deleted_secret(live, gateway, monkeypatch):
    monkeypatch.setattr("spotfit.backends.azure.azure_api.ROLE_SECONDS", 0)
    for launch in (live.launch, live.describe()):
        assert launch.label == live.label
        live.provider.put_secret(launch.secret_name, "westus3", "{}")
        live.provider.delete_secret(launch.secret_name, "westus3")
    assert len(gateway.azure.deleted_secrets) == 2


def test_the_t4_has_a_small_os_disk_since_its_scratch_is_the_temporary_disk(live):
    assert live.describe("T4").variables["disk_gb"] == 128
