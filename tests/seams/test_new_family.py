"""A family of diffusion models is a class on each side and one line in the registry."""

import pytest
import torch

from spotfit.specs.families import family_registry
from spotfit.specs.families.sd3_spec import Sd3Spec
from tests.support import data, runs
from train.diffusion.families.sd3.sd3_family import Sd3
from train.diffusion.flow_matching import FlowMatching


class FarTarget(FlowMatching):
    def noised(self, latents, noise, times):
        return super().noised(latents, noise, times)._replace(target=torch.full_like(latents, 100))


class Toy(Sd3):
    lora_targets = ("proj_out",)

    def __init__(self, pipeline, recipe, device):
        super().__init__(pipeline, recipe, device)
        self.objective = FarTarget(pipeline)


class ToySpec(Sd3Spec):
    tiny_name = "tiny-toy"
    trainer = f"{__name__}:Toy"


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(family_registry.FAMILIES, "toy", f"{__name__}:ToySpec")
    family_registry.all_families.cache_clear()
    yield
    family_registry.all_families.cache_clear()


def test_the_model_decides_the_family_and_with_it_the_objective_and_the_adapted_layers():
    from safetensors.torch import load_file

    data.shards("shards", [4])
    run = runs.train("model=tiny-toy", "train.method=lora")
    assert runs.lines(run / "metrics.jsonl")[0]["loss"] == pytest.approx(100**2, rel=0.05)
    adapter = load_file(run / "model/pytorch_lora_weights.safetensors")
    assert set(adapter) == {"transformer.proj_out.lora_A.weight", "transformer.proj_out.lora_B.weight"}
