"""A launch's scale set, as the user's side and the VM each handle it."""

import asyncio
import time
from pathlib import Path
from urllib.error import HTTPError

import pytest
import requests

from infra.vm.azure import Provider as OnTheVm
from spotfit.backends.backend_records import Failure
from spotfit.backends.cloud.provider import utc_text
from spotfit.errors import SpotfitError, TransientError
from tests.support.gateway import TOKEN
from tests.support.gateway.azure_manager import READER, identity_token
from tests.support.gateway.azure_sets import AUTOSCALE, PREFIXES, SETS, TIMERS
from tests.support.logins.azure import Launched
from tests.support.vms import machine_of


@pytest.fixture
def live(gateway, monkeypatch):
    yield Launched(gateway, monkeypatch)
    assert not gateway.unknown


@pytest.fixture
def vm(live, gateway):
    own = live.provider.vm_settings(live.launch, "westus3", live.outputs)
    return OnTheVm(machine_of("azure", Path(), own, gateway=gateway.url))


@pytest.mark.parametrize("power", [None, "stopped", "deallocated"])
def test_a_vm_that_was_never_allocated_is_deleted_so_that_another_comes(live, power):
    live.sets.failed[live.label] = ("AllocationFailed", power)
    group = live.provider.group(*live.place)
    assert (group.wanted, group.vms) == (1, [])
    assert "AllocationFailed" in group.error
    assert "AllocationFailed" in live.provider.repair(*live.place)
    assert live.provider.group(*live.place).vms == ["127.0.0.1"]


@pytest.mark.parametrize("power", ["running", "starting"])
def test_a_vm_that_runs_is_kept_although_its_last_update_failed(live, power):
    live.sets.failed[live.label] = ("NetworkingInternalOperationError", power)
    assert live.provider.repair(*live.place) is None
    assert live.provider.group(*live.place).vms == ["127.0.0.1"]
    assert not live.sets.deleted


def test_the_reason_outlives_the_failed_vm_while_the_activity_log_lags(live, gateway):
    live.sets.is_log_late, gateway.errors["westus3"] = True, "AllocationFailed"
    assert live.provider.repair(*live.place)
    gateway.errors["westus3"] = "QuotaExceeded"
    assert "AllocationFailed" in live.provider.group(*live.place).error
    live.sets.is_log_late = False
    assert live.provider.classify(live.provider.group(*live.place).error) is Failure.QUOTA


def test_a_wait_with_no_reason_says_that_the_activity_log_lags(live, gateway):
    live.sets.is_log_late, gateway.errors["westus3"] = True, "QuotaExceeded"
    assert live.provider.group(*live.place).error is None  # autoscale has only just been asked
    live.group["start"] = utc_text(time.time() - 600)
    error = live.provider.group(*live.place).error
    assert "3 to 20 minutes" in error
    assert live.provider.classify(error) is None


@pytest.mark.parametrize(
    ("error", "failure"),
    [
        ("OperationNotAllowed: Operation could not be completed as it results in exceeding approved quota", "quota"),
        ("PublicIPCountLimitReached: Cannot create more than 10 public IP addresses", "quota"),
        (
            'creating "spotfit-quota-1": SkuNotAvailable: Following SKUs have failed for Capacity Restrictions',
            "capacity",
        ),
        ("ProvisioningState/failed/ZonalAllocationFailed: Allocation failed.", "capacity"),
        ("ProvisioningState/failed/OverconstrainedAllocationRequest", "capacity"),
        ("RequestDisallowedByPolicy: Resource 'spotfit-quota-1' was disallowed by policy.", "lasting"),
        ("PlatformImageNotFound: The platform image 'a:b:c:latest' is not available.", "lasting"),
        ("ProvisioningState/failed/MarketplacePurchaseEligibilityFailed", "lasting"),
        ("InternalExecutionError in spotfit-quota-1", None),
    ],
)
def test_errors_are_told_apart(live, error, failure):
    assert live.provider.classify(error) == (failure and Failure(failure))


def test_the_boot_log_is_the_serial_console(live, gateway):
    live.sets.console = "cloud-init: sh: python3: not found\r\n"
    assert live.provider.boot_log(*live.place).splitlines() == ["cloud-init: sh: python3: not found"]
    gateway.refusals["blob.storage"] = 403
    with pytest.raises(SpotfitError) as refused:
        live.provider.boot_log(*live.place)
    assert "SIGNATURE" not in str(refused.value)
    gateway.errors["westus3"] = "QuotaExceeded"
    assert live.provider.boot_log(*live.place) == ""


def test_a_refused_deletion_empties_the_set_and_can_be_repeated(live, gateway):
    live.sets.conflicts = 1
    with pytest.raises(TransientError, match="in progress"):
        live.provider.delete_group(*live.place)
    assert live.group["wanted"] == 0
    while live.provider.group(*live.place):
        live.provider.delete_group(*live.place)
    live.provider.delete_group(*live.place)
    assert not gateway.groups


def test_polling_spares_the_few_reads_that_one_set_is_allowed(live):
    assert live.provider.group(*live.place)
    assert not live.sets.reads
    live.sets.is_list_late = True
    assert live.provider.group(*live.place)


def test_a_lock_is_not_waited_out(live):
    live.sets.is_locked = True
    with pytest.raises(SpotfitError, match="locked") as refused:
        live.provider.delete_group(*live.place)
    assert not isinstance(refused.value, TransientError)
    assert live.group["wanted"] == 0


def test_the_set_goes_even_if_its_autoscale_setting_is_out_of_reach(live, gateway):
    gateway.azure.manager.withhold("user", f"{AUTOSCALE}/*")
    live.provider.delete_group(*live.place)
    assert live.label in live.sets.deleting


def test_what_outlives_the_set_is_listed_until_it_is_swept(live, gateway):
    del gateway.groups[live.label]
    live.sets.beside[PREFIXES]["theirs"] = {"region": "westus3"}
    assert {each[:2] for each in live.provider.leftovers([])} == {live.place}
    assert [each.what for each in live.provider.leftovers([])] == ["an address prefix", "a timer"]
    for _ in range(2):
        live.provider.sweep(*live.place)
    assert [label for labels in live.sets.beside.values() for label in labels] == ["theirs"]


def test_the_timer_stays_while_the_prefix_does(live, monkeypatch):
    monkeypatch.setattr("spotfit.backends.azure.scale_sets.PREFIX_SECONDS", 0)
    with pytest.raises(TransientError, match="in use"):
        live.provider.sweep(*live.place)
    assert live.label in live.sets.beside[TIMERS]


def test_the_vm_proves_its_right_by_a_write_that_changes_nothing(live, vm):
    vm.prove_right()
    profiles = live.sets.beside[AUTOSCALE][live.label]["written"]["properties"]["profiles"]
    assert [each["capacity"]["maximum"] for each in profiles] == ["0", "1"]
    assert profiles[1]["fixedDate"]["end"] == live.launch.variables["deadline"]
    assert (live.group["wanted"], live.sets.deleted, live.sets.deleting) == (1, {}, {})


@pytest.mark.parametrize("withheld", ["", f"{AUTOSCALE}/*", f"{SETS}/write", f"{SETS}/delete"])
def test_the_vm_ends_its_group_without_any_one_right(live, vm, gateway, withheld):
    gateway.azure.manager.withhold("vm", withheld)
    vm.prove_right()
    assert (live.group["wanted"], live.sets.deleting) == (1, {})
    first, second = vm.ways_to_end()
    try:
        first()
    except HTTPError:
        second()
    assert live.group["wanted"] == 0


def test_a_vm_with_no_way_to_end_learns_it_at_boot(vm, gateway):
    gateway.azure.manager.rights["vm"] = READER
    with pytest.raises(HTTPError, match="403"):
        vm.prove_right()


def test_the_container_takes_only_the_vms_identity(live, gateway, monkeypatch):
    """With any other in the chain, the SDK gives the metadata service one try of one second."""
    from azure.identity.aio import DefaultAzureCredential

    monkeypatch.delenv("AZURE_TOKEN_CREDENTIALS")
    monkeypatch.setenv("AZURE_POD_IDENTITY_AUTHORITY_HOST", f"{gateway.url}/169.254.169.254")
    for name, value in live.provider.container_env("westus3", live.outputs).items():
        monkeypatch.setenv(name, value)

    async def log_in():
        async with DefaultAzureCredential() as chain:
            assert [type(each).__name__ for each in chain.credentials] == ["ManagedIdentityCredential"]
            return (await chain.get_token("https://storage.azure.com/.default")).token

    assert asyncio.run(log_in()) == identity_token("vm", "https://storage.azure.com")


VM_TOKEN = identity_token("vm", "https://management.azure.com")


@pytest.mark.parametrize(
    ("method", "path", "token", "body", "status"),
    [
        ("GET", "SET?api-version=2024-07-01", TOKEN, None, 200),
        ("GET", "SET", TOKEN, None, 400),
        ("GET", "SET?api-version=2022-10-01", TOKEN, None, 400),
        ("GET", "SET?api-version=2024-07-01&expand=all", TOKEN, None, 400),
        ("GET", "SET?api-version=2024-07-01", identity_token("vm", "https://vault.azure.net"), None, 401),
        ("GET", "SET/virtualMachines?api-version=2024-07-01", VM_TOKEN, None, 403),
        ("PUT", "SET/anything?api-version=2024-07-01", TOKEN, {}, 404),
        ("GET", "SET/delete?api-version=2024-07-01", TOKEN, None, 404),
        ("POST", "SET/delete?api-version=2024-07-01", TOKEN, {"instance_ids": ["0"]}, 400),
        ("POST", "SET/delete?api-version=2024-07-01", TOKEN, {"instanceIds": ["7"]}, 400),
    ],
)
def test_the_stand_in_refuses_what_azure_would(gateway, method, path, token, body, status):
    gateway.groups["one"] = {"wanted": 1, "region": "westus3", "instance": "any"}
    runs = f"{gateway.url}/management.azure.com/subscriptions/any/resourceGroups/spotfit-runs"
    url = path.replace("SET", f"{runs}/providers/{SETS}/one")
    assert requests.request(method, url, json=body, headers={"Authorization": f"Bearer {token}"}).status_code == status
