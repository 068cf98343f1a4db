"""Which of a backend's machines a recipe allows."""

import pytest

from spotfit.backends.backend_registry import BACKENDS, backend_class
from spotfit.backends.machine_kinds import smallest_machine
from spotfit.errors import SpotfitError
from spotfit.planning.cards import CARDS
from spotfit.recipe.schema import Compute


@pytest.mark.parametrize(
    ("cloud", "settings", "name"),
    [
        ("azure", {"gpu": "a100", "processes": 2}, "Standard_NC48ads_A100_v4"),
        ("azure", {"gpu": "standard_nc96ads_a100_v4"}, "Standard_NC96ads_A100_v4"),
        ("gcp", {"gpu": "A100-80GB"}, "a2-ultragpu-1g"),
        ("gcp", {"gpu": "A100-40"}, "a2-highgpu-1g"),
        ("aws", {"gpu": "T4"}, "g4dn.xlarge"),
    ],
)
def test_the_smallest_machine_that_matches_is_chosen(cloud, settings, name):
    assert smallest_machine(backend_class(cloud).machines, Compute(**settings)).name == name


def test_a_gpu_that_the_cloud_lacks_is_refused():
    with pytest.raises(SpotfitError, match="It has A100-80, H100-NVL, T4"):
        smallest_machine(backend_class("azure").machines, Compute(gpu="V100"))


@pytest.mark.parametrize("name", BACKENDS)
def test_each_backend_and_its_machines_bear_the_registrys_name_and_have_known_gpus(name):
    kind = backend_class(name)
    assert {kind.name, *(machine.cloud for machine in kind.machines)} == {name}
    assert {machine.gpu for machine in kind.machines} <= set(CARDS)
