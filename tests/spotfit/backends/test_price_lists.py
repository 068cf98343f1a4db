"""Where prices come from, and that none is invented."""

import os
import threading

import pytest
from gpuhunt._internal.constraints import KNOWN_NVIDIA_GPUS
from gpuhunt.providers.azure import get_gpu_name_memory

from spotfit.backends import catalogue
from spotfit.backends.aws.aws_backend import AwsBackend
from spotfit.backends.azure.azure_backend import AzureBackend
from spotfit.backends.backend_registry import backend_class, backend_classes
from spotfit.backends.gcp.gcp_backend import GcpBackend
from spotfit.backends.machine_kinds import smallest_machine
from spotfit.backends.price_lists import bundled_offers, hourly_price, known_offers, todays_offers
from spotfit.commands.plan import find_plan
from spotfit.errors import SpotfitError
from spotfit.planning.cards import CARDS, card_in
from spotfit.planning.plan_flags import PlanFlags
from spotfit.planning.plan_text import plan_text
from spotfit.recipe.schema import Compute
from tests.support import data
from tests.support.clouds import CLOUDS

MACHINES = [machine for cloud in CLOUDS for machine in backend_class(cloud).machines]
HEADER = "instance_name,location,price,cpu,memory,gpu_count,gpu_name,gpu_memory,spot"
# What gpuhunt calls the GPU of each family, and its memory. Its code for these two clouds needs their SDKs.
FAMILIES = {
    "a2-highgpu": ("A100", 40),
    "a2-ultragpu": ("A100", 80),
    "a3-highgpu": ("H100", 80),
    "g2-standard": ("L4", 24),
    "n1-standard": ("T4", 16),
    "g6e.": ("L40S", 48),
    "g6.": ("L4", 24),
    "g5.": ("A10G", 24),
    "g4dn.": ("T4", 16),
    "p4d.": ("A100", 40),
    "p4de.": ("A100", 80),
    "p5.": ("H100", 80),
}


@pytest.mark.parametrize("machine", MACHINES, ids=lambda machine: machine.name)
def test_every_machine_has_a_price_and_its_memory_under_gpuhunts_name_for_its_gpu(machine, tmp_path, monkeypatch):
    if machine.cloud == "azure":
        name, memory = get_gpu_name_memory(machine.name)
    else:
        name, memory = next(gpu for family, gpu in FAMILIES.items() if machine.name.startswith(family))
    assert (name, memory) in {(each.name, each.memory) for each in KNOWN_NVIDIA_GPUS}
    rows = [
        HEADER,
        f"{machine.name},here1,2.5,{machine.vcpus},64,{machine.gpus},{name},{memory},True",
        f"{machine.name},here1,9,{machine.vcpus},64,{machine.gpus},V100,16,True",  # an n1 takes other GPUs too
    ]
    monkeypatch.setenv("GPUHUNT_CATALOG_DIR", str(data.files(tmp_path, {f"{machine.cloud}.csv": "\n".join(rows)})))
    assert hourly_price(machine, "here1", spot=True) == 2.5
    assert 0.93 * memory <= CARDS[machine.gpu].memory_gib <= memory


@pytest.mark.parametrize("name", ["H100", "h100-nvl"])
def test_azures_h100_is_found_by_either_name(name):
    machine = smallest_machine(AzureBackend.machines, Compute(gpu=name))
    assert CARDS[machine.gpu] == card_in("NVIDIA H100 NVL")
    plan = find_plan(None, [], "azure", PlanFlags(params="1B", gpu=name, offline=True))
    assert machine.name in [option.instance for option in plan.options]


def test_no_price_is_invented():
    with pytest.raises(SpotfitError, match="price_per_hour"):
        hourly_price(AwsBackend.machines[0], "us-east-1", True)


def test_every_bundled_price_has_its_source_and_date_and_their_use_is_said():
    for offer in (each for kind in backend_classes() for each in bundled_offers(kind)):
        assert not offer.is_own and offer.source and offer.date.startswith("20")
    assert "bundled table" in plan_text(find_plan(None, [], None, PlanFlags(params="1B")))


def test_the_catalogue_is_cached_and_has_a_time_limit(monkeypatch, tmp_path):
    monkeypatch.setenv("SPOTFIT_CACHE", str(tmp_path))
    rows = [f"g2-standard-8,us-east1-{zone},{price},8,32,1,L4,24,True" for zone, price in (("b", 2), ("c", 3))]
    data.files("list", {"gcp.csv": "\n".join([HEADER, *rows])})
    with monkeypatch.context() as patch:
        patch.setenv("GPUHUNT_CATALOG_DIR", os.path.abspath("list"))
        listed = GcpBackend.offers()
    with monkeypatch.context() as patch:
        patch.setattr(GcpBackend, "offers", lambda: listed)
        todays_offers(GcpBackend)
    monkeypatch.setattr("gpuhunt.Catalog.query", lambda *_, **__: threading.Event().wait(30))
    monkeypatch.setattr(catalogue, "CATALOGUE_SECONDS", 0.1)
    assert [(each.region, each.price_per_hour) for each in todays_offers(GcpBackend)] == [("us-east1", 3)]
    with pytest.raises(SpotfitError, match="out of reach"):
        todays_offers(AwsBackend)


def test_a_catalogue_that_is_out_of_reach_is_waited_for_only_once(monkeypatch, tmp_path):
    monkeypatch.setenv("SPOTFIT_CACHE", str(tmp_path))
    asked = []
    monkeypatch.setattr("gpuhunt.Catalog.query", lambda _, provider, **__: asked.append(provider) or [])
    known = known_offers([AzureBackend, GcpBackend, AwsBackend], offline=False)
    assert asked == ["azure"]
    assert {offer.cloud for offer in known.offers} == {"azure", "gcp", "aws"}
