import pytest
from gpuhunt._internal.constraints import KNOWN_NVIDIA_GPUS
from gpuhunt.providers.azure import get_gpu_name_memory

from spotfit.backends.machines import MACHINES, choose_machine
from spotfit.backends.prices import hourly_price
from spotfit.commands.plan import make_plan
from spotfit.planning.cards import CARDS, card_in
from spotfit.recipe.schema import Compute
from tests.support import data

FLAGS = "method optimizer precision seq_len micro_batch checkpointing tokens gpus machines"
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
        "instance_name,location,price,cpu,memory,gpu_count,gpu_name,gpu_memory,spot",
        f"{machine.name},here1,2.5,{machine.vcpus},64,{machine.gpus},{name},{memory},True",
        f"{machine.name},here1,9,{machine.vcpus},64,{machine.gpus},V100,16,True",  # an n1 takes other GPUs too
    ]
    monkeypatch.setenv("GPUHUNT_CATALOG_DIR", str(data.files(tmp_path, {f"{machine.cloud}.csv": "\n".join(rows)})))
    assert hourly_price(machine, "here1", spot=True) == 2.5
    assert 0.93 * memory <= CARDS[machine.gpu].memory_gib <= memory


@pytest.mark.parametrize("name", ["H100", "h100-nvl"])
def test_azures_h100_is_found_by_either_name(name):
    machine = choose_machine("azure", Compute(gpu=name))
    assert CARDS[machine.gpu] == card_in("NVIDIA H100 NVL")
    flags = dict.fromkeys(FLAGS.split())
    plan = make_plan(None, [], "azure", **flags, params="1B", gpu=name, offline=True)
    assert machine.name in [option["instance"] for option in plan["options"]]
