"""The planner's choice of cloud and machine, against the clouds' stand-ins."""

import json

import pytest

from tests.support import data
from tests.support.clouds import Account

pytestmark = pytest.mark.servers
HEADER = "instance_name,location,price,cpu,memory,gpu_count,gpu_name,gpu_memory,spot"
AZURE = [HEADER, "Standard_NC24ads_A100_v4,westus3,2,24,220,1,A100,80,True"]
AZURE += ["Standard_NC8as_T4_v3,westus3,1,8,56,1,T4,16,True", "Standard_NC8as_T4_v3,westus3,4,8,56,1,T4,16,False"]
START = ("train", "--yes", "--detach")


@pytest.fixture
def two_sizes(azure):
    data.files("prices", {"azure.csv": "\n".join(AZURE)})
    azure.sets.remove("compute.gpu=none")
    return azure


def test_cheapest_takes_the_best_cloud_with_a_login_and_a_run_stays_there(two_sizes, gateway, request, monkeypatch):
    Account("gcp", gateway, request, monkeypatch)
    data.files("prices", {"aws.csv": f"{HEADER}\ng4dn.xlarge,us-east-1,0.01,4,16,1,T4,16,True"})
    two_sizes.cloud = "cheapest"
    said = two_sizes.invoke(*START, sets=["train.steps=100000000", "compute.budget_usd=2"]).stderr
    assert "The cheapest is azure" in said
    assert "gcp $" in said
    assert "compute.budget_usd would stop it at about" in said
    assert [group["instance"] for group in gateway.groups.values()] == ["Standard_NC8as_T4_v3"]
    data.files("prices", {"gcp.csv": f"{HEADER}\na2-highgpu-1g,us-central1-a,0.01,12,85,1,A100,40,True"})
    assert (
        "has begun on azure" in two_sizes.invoke(*START, sets=["train.steps=100000000", "compute.budget_usd=2"]).stderr
    )
    assert json.loads(two_sizes.invoke("status", "--json").stdout)["where"].startswith("azure")


@pytest.mark.parametrize("error", ["AllocationFailed", "QuotaExceeded"])
def test_it_moves_down_the_list_when_a_machine_cannot_be_had(two_sizes, gateway, error):
    gateway.errors["Standard_NC8as_T4_v3"] = error
    two_sizes.invoke(*START, sets=["compute.capacity_minutes=0.01"])
    assert [group["instance"] for group in gateway.groups.values()] == ["Standard_NC24ads_A100_v4"]


def test_plan_marks_what_the_quota_rules_out_and_train_passes_over_it(two_sizes, gateway):
    gateway.quotas = {"lowPriorityCores": 10}
    options = json.loads(two_sizes.invoke("plan", "--json").stdout)["options"]
    assert [(each["gpu"], each["has_quota"]) for each in options] == [("T4", True), ("A100-80", False)]
    assert "With no capacity" not in two_sizes.invoke(*START).stderr
