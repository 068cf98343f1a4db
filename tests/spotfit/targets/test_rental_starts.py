"""What counts as a start, and what is tried when there is none. The code is the same on every cloud."""

import os
from functools import partial

import pytest
import requests

from spotfit.backends.rented_run import RentedRun
from spotfit.errors import SpotfitError, TransientError
from tests.support.gateway.requests import TofuError

pytestmark = pytest.mark.servers


def regions_tried(account):
    applies = (call["variables"] for call in account.gateway.tofu_runs if call["arguments"][0] == "apply")
    return [variables["region"] for variables in applies if "boot_script" in variables]


def test_a_vm_that_never_gives_a_heartbeat_is_no_start_and_is_ended(gcp, monkeypatch):
    monkeypatch.setenv("SPOTFIT_SILENT_SECONDS", "0.5")
    gcp.beats = False
    with pytest.raises(SpotfitError, match=r"failed \(boot\).*no heartbeat"):
        gcp.train()
    assert (gcp.gateway.groups, gcp.gateway.secrets, regions_tried(gcp)) == ({}, {}, ["us-central1"])
    assert gcp.run().describe()["state"] == "failed"


def test_a_vm_that_falls_silent_is_ended_by_the_train_that_follows_it(gcp, monkeypatch):
    gcp.train()
    monkeypatch.setenv("SPOTFIT_SILENT_SECONDS", "0.5")
    with pytest.raises(TransientError, match="no heartbeat"):
        gcp.run().follow()
    assert not gcp.gateway.groups


def test_a_vm_that_may_not_end_its_group_is_taken_back(gcp, monkeypatch):
    monkeypatch.setattr(gcp, "beat", partial(gcp.beat, right="refused", right_error="403"))
    with pytest.raises(SpotfitError, match="may not end its own group"):
        gcp.train()
    assert not gcp.gateway.groups


def test_a_start_that_is_taken_down_from_elsewhere_rents_nothing_more(gcp, monkeypatch):
    gcp.beats = False
    monkeypatch.setattr(RentedRun, "tend", lambda run, *_: gcp.gateway.groups.clear())
    with pytest.raises(TransientError, match="ended from elsewhere"):
        gcp.train("compute.capacity_minutes=0.02")
    assert regions_tried(gcp) == ["us-central1"]


def test_a_lasting_error_from_the_group_is_neither_waited_out_nor_tried_elsewhere(gcp):
    gcp.gateway.errors["us-central1"] = "CONDITION_NOT_MET: Constraint compute.vmExternalIpAccess violated"
    with pytest.raises(SpotfitError, match=r"will not start the VM.*vmExternalIpAccess"):
        gcp.train("compute.capacity_minutes=0.02")
    assert (gcp.gateway.groups, regions_tried(gcp)) == ({}, ["us-central1"])


def test_one_regions_quota_error_leaves_the_next_region_to_be_tried(gcp):
    gcp.gateway.errors["us-central1"] = "QUOTA_EXCEEDED"
    gcp.train()
    assert [group["region"] for group in gcp.gateway.groups.values()] == ["us-east1"]


@pytest.mark.parametrize(
    ("error", "tried"),
    [("Error: ZONE_RESOURCE_POOL_EXHAUSTED", ["us-central1", "us-east1"]), ("Error: never seen", ["us-central1"])],
)
def test_a_failed_apply_moves_on_only_if_another_place_could_do_better(gcp, monkeypatch, error, tried):
    works = gcp.gateway.gcp.tofu

    def tofu(arguments, variables):
        if arguments[0] == "apply" and "boot_script" in variables:
            raise TofuError(error)
        return works(arguments, variables)

    monkeypatch.setattr(gcp.gateway.gcp, "tofu", tofu)
    with pytest.raises(SpotfitError, match=error):
        gcp.train()
    assert (regions_tried(gcp), gcp.gateway.secrets) == (tried, {})


def test_the_serving_bucket_is_checked_before_renting_and_granted_for_writing(gcp):
    with pytest.raises(SpotfitError, match=r"compute\.serving: gs://absent/models"):
        gcp.train("compute.serving=gs://absent/models")
    assert not gcp.gateway.tofu_runs
    requests.post(f"{os.environ['STORAGE_EMULATOR_HOST']}/storage/v1/b?project=x", json={"name": "mine"})
    gcp.train("compute.serving=gs://mine/models")
    assert gcp.gateway.tofu_runs[0]["variables"]["writes"] == ["mine"]
