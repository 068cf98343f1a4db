"""Single steps on Google Cloud, by the user's side and by the VM, against the stand-in for its APIs."""

from pathlib import Path
from urllib.error import HTTPError

import pytest
import requests

from infra.vm import gcp as on_the_vm
from spotfit.backends.backend_records import Failure
from spotfit.backends.cloud.account import CloudAccount
from spotfit.backends.gcp.gcp_backend import GcpBackend
from spotfit.backends.gcp.gcp_provider import Gcp
from spotfit.errors import SpotfitError, TransientError
from tests.support.gateway import TOKEN
from tests.support.gateway.gcp import USER_TOKEN
from tests.support.gateway.gcp_compute import instance
from tests.support.logins.gcp import write_login
from tests.support.vms import machine_of

LABEL, REGION = WHICH = "spotfit-cats-1", "us-central1"
GROUP = f"projects/p/regions/{REGION}/instanceGroupManagers/{LABEL}"
A100 = next(machine for machine in GcpBackend.machines if machine.name == "a2-highgpu-1g")
NO_STOCK = "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS: The zone does not have enough resources available."


@pytest.fixture
def group(gateway):
    gateway.groups[LABEL] = {"wanted": 1, "region": REGION, "instance": A100.name}
    return gateway.groups[LABEL]


@pytest.fixture
def provider(gateway, monkeypatch):
    monkeypatch.setenv("SPOTFIT_POLL_SECONDS", "0.01")
    write_login(gateway, monkeypatch.setenv)
    yield Gcp.logged_in()
    assert not gateway.unknown


@pytest.fixture
def vm(gateway):
    return on_the_vm.Provider(machine_of("gcp", Path(), {"group": GROUP}, gateway=gateway.url))


def test_an_instance_that_a_stock_out_lists_for_a_moment_is_no_vm(provider, gateway, group):
    gateway.errors[REGION] = NO_STOCK
    for _ in ("STAGING", "STOPPING"):
        found = provider.group(*WHICH)
        assert (found.vms, provider.classify(found.error)) == ([], Failure.CAPACITY)


@pytest.mark.parametrize(
    ("error", "failure"),
    [
        ("QUOTA_EXCEEDED: Quota 'NVIDIA_A100_GPUS' exceeded.  Limit: 0.0 in region us-central1.", Failure.QUOTA),
        ("CONDITION_NOT_MET: Constraint constraints/compute.vmExternalIpAccess violated for project", Failure.LASTING),
        ("PERMISSIONS_ERROR: Required 'compute.images.useReadOnly' permission", Failure.LASTING),
        ("Error 404: The resource 'projects/p/global/images/family/none' was not found, notFound", Failure.LASTING),
        ("The cloudscheduler.googleapis.com API requires a quota project", None),
        ("INTERNAL_ERROR: Internal error. Please try again", None),
    ],
)
def test_an_error_is_classed_by_what_could_cure_it(error, failure):
    assert Gcp("p").classify(error) == failure


def test_a_base_stack_is_applied_again_only_for_what_is_late():
    assert Gcp("p").is_late("Error 400: Service account spotfit-vm@p.iam.gserviceaccount.com does\nnot exist.")
    assert not Gcp("p").is_late("Error 403: Permission 'iam.roles.create' denied")


def test_a_start_lets_repairs_change_the_zone_and_goes_on_if_that_is_refused(provider, gateway, group, caplog):
    provider.start(*WHICH)
    assert group["lifecycle"]["onRepair"] == {"allowChangingZone": "YES"}
    group["wanted"], gateway.gcp.compute.failing["patch"] = 0, "UNSUPPORTED_OPERATION"
    provider.start(*WHICH)
    assert group["wanted"] == 1
    assert "its own zone only" in caplog.text


def test_a_start_that_is_accepted_and_then_fails_says_why(provider, gateway, group):
    gateway.gcp.compute.failing["resize"] = "QUOTA_EXCEEDED"
    with pytest.raises(SpotfitError, match="QUOTA_EXCEEDED"):
        provider.start(*WHICH)


def test_the_boot_log_is_the_running_instances_console(provider, gateway, group):
    gateway.gcp.compute.console = "startup-script: python3: not found\n"
    assert provider.boot_log(*WHICH) == gateway.gcp.compute.console
    gateway.errors[REGION] = NO_STOCK
    assert provider.boot_log(*WHICH) == ""


def test_a_deletion_that_is_put_off_is_repeated(provider, gateway, group):
    gateway.gcp.compute.busy = 5
    CloudAccount(provider).remove_group(*WHICH)
    assert not gateway.groups


def test_a_group_that_may_not_be_deleted_is_emptied(provider, gateway, group):
    gateway.gcp.user_lacks.add("compute.instanceGroupManagers.delete")
    with pytest.raises(SpotfitError, match=r"Required 'compute\.instanceGroupManagers\.delete'") as caught:
        provider.delete_group(*WHICH)
    assert not isinstance(caught.value, TransientError)
    assert group["wanted"] == 0


def test_an_instance_that_has_outlived_its_group_is_not_gone_until_it_is_deleted(provider, gateway):
    labels = {"spotfit-launch": LABEL}
    gateway.gcp.compute.instances["left"] = instance("left", A100.name, f"{REGION}-a", labels, "TERMINATED")
    assert provider.group(*WHICH)
    provider.delete_group(*WHICH)
    assert not provider.group(*WHICH)


@pytest.mark.parametrize("wanted", [0, 1])
def test_the_vm_proves_its_right_and_changes_nothing(vm, gateway, group, wanted):
    group["wanted"] = wanted
    vm.prove_right()
    assert group["wanted"] == wanted
    gateway.gcp.vm_rights.remove("compute.instanceGroupManagers.update")
    with pytest.raises(HTTPError, match="403"):
        vm.prove_right()


@pytest.mark.parametrize("fault", ["no right", "a failed operation"])
def test_a_vm_that_cannot_resize_its_group_deletes_it(vm, gateway, group, fault):
    if fault == "no right":
        gateway.gcp.vm_rights.remove("compute.instanceGroupManagers.update")
    else:
        gateway.gcp.compute.failing["resize"] = "INTERNAL_ERROR"
    first, second = vm.ways_to_end()
    with pytest.raises(OSError, match=r"403|INTERNAL_ERROR"):
        first()
    second()
    assert not gateway.groups


def test_all_that_a_project_lacks_is_listed_at_once_and_nothing_is_changed(provider, gateway):
    assert provider.missing() == []
    gateway.gcp.services.has_billing = False
    gateway.gcp.apis_off |= {"cloudscheduler", "secretmanager"}
    gateway.gcp.user_lacks |= {"iam.roles.create", "iam.serviceAccounts.actAs"}
    billing, apis, rights = provider.missing()
    assert [lack.is_binding for lack in (billing, apis, rights)] == [True, False, True]
    assert "enable cloudscheduler.googleapis.com secretmanager.googleapis.com" in apis.message
    assert rights.message.endswith("or roles/iam.roleAdmin, roles/iam.serviceAccountUser.")
    assert "secretmanager" in gateway.gcp.apis_off


def test_what_cannot_be_checked_is_said_and_hides_nothing_else(provider, gateway):
    gateway.gcp.apis_off |= {"cloudbilling", "compute"}
    billing, apis = provider.missing()
    assert ("could not be checked" in billing.message, billing.is_binding) == (True, False)
    assert "compute.googleapis.com" in apis.message


def test_a_new_projects_apis_are_turned_on_before_its_quota_is_read(provider, gateway):
    gateway.gcp.apis_off |= {"compute", "cloudresourcemanager"}
    assert provider.labels([]) == {}
    provider.prepare()
    assert [quota.name for quota in provider.quotas(A100, REGION, spot=True)] == [
        "PREEMPTIBLE_NVIDIA_A100_GPUS",
        "GPUS_ALL_REGIONS",
    ]
    assert all(
        any(quota.name in line for line in provider.needs(A100, True)) for quota in provider.quotas(A100, REGION, True)
    )


@pytest.mark.servers
def test_the_base_can_be_made_again_in_the_month_after_it_was_removed(gcp):
    account = CloudAccount(Gcp.logged_in())
    account.ensure_base(REGION, [], [])
    account.remove_base()
    assert account.ensure_base(REGION, [], []).outputs


@pytest.mark.parametrize(
    ("method", "path", "body", "token", "status"),
    [
        ("GET", f"compute.googleapis.com/compute/v2/{GROUP}", None, USER_TOKEN, 404),
        ("PUT", f"compute.googleapis.com/compute/v1/{GROUP}", None, USER_TOKEN, 404),
        ("POST", f"compute.googleapis.com/compute/v1/{GROUP}/resize?count=0", None, USER_TOKEN, 400),
        ("PATCH", f"compute.googleapis.com/compute/v1/{GROUP}", {"size": 0}, USER_TOKEN, 400),
        ("GET", f"compute.googleapis.com/compute/v1/{GROUP}", None, "another", 401),
        ("DELETE", "secretmanager.googleapis.com/v1/projects/p/secrets/s", None, TOKEN, 403),
        ("GET", "serviceusage.googleapis.com/v1/projects/p/services:batchGet", None, USER_TOKEN, 403),
    ],
)
def test_the_stand_in_refuses_what_google_would(gateway, group, method, path, body, token, status):
    reply = requests.request(method, f"{gateway.url}/{path}", json=body, headers={"Authorization": f"Bearer {token}"})
    assert reply.status_code == status
