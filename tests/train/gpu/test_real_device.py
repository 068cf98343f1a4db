"""On a real GPU. The first three need only torch, accelerate, the user's side and the test tools."""

from pathlib import Path

import pytest
import torch

from spotfit.gpus import find_gpus
from spotfit.recipe.schema import Train
from tests.support import data, runs
from train.gpu.choices import choose
from train.gpu.device import set_up
from train.gpu.gpu_errors import is_out_of_memory
from train.gpu.probe import probe
from train.gpu.telemetry import GpuSampler

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not find_gpus(), reason="no NVIDIA GPU is visible")]
PLACE = torch.device("cuda", 0)


def own_device():
    choices = choose(Train(), find_gpus()[:1])
    return set_up(runs.new_accelerator(choices.precision, on_gpu=True), choices, deterministic=False)


def test_the_chosen_precision_and_attention_run():
    assert probe()["error"] is None
    device = own_device()
    query = torch.randn(2, 4, 128, 64, device=PLACE, requires_grad=True)
    with device.autocast():
        output = torch.nn.functional.scaled_dot_product_attention(query, query, query)
    output.float().sum().backward()
    assert output.dtype == device.dtype
    assert query.grad.isfinite().all()


def test_running_out_of_memory_is_recognised():
    with pytest.raises(RuntimeError) as error:
        torch.empty(1 << 42, dtype=torch.uint8, device=PLACE)
    assert is_out_of_memory(error.value)


def test_telemetry_sees_the_memory_that_torch_holds():
    held = torch.ones(1 << 30, dtype=torch.uint8, device=PLACE)
    sampler = GpuSampler(str(torch.cuda.get_device_properties(PLACE).uuid))
    sampler.stopped.set()
    assert sampler.since_last_step()["gpu_memory_gb"] > held.nbytes / 1e9


@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_a_deterministic_run_resumes_to_the_same_weights(precision):
    pytest.importorskip("diffusers")
    runs.write_recipe()
    data.shards("shards", [9, 4], ((32, 32), (64, 24)))
    settings = ["compute.gpu=any", "train.deterministic=true", f"train.precision={precision}"]
    for name, steps in (("run", 3), ("run", 9), ("unbroken", 9)):
        runs.invoke("train", "--on", "native", sets=[*settings, f"name={name}", f"train.steps={steps}"])
    runs.assert_same_run(Path("runs/run"), Path("runs/unbroken"))
    assert "gpu_utilization" in runs.lines("runs/run/metrics.jsonl")[-1]


def test_packed_attention_in_one_kernel_gives_each_samples_own_gradients():
    pytest.importorskip("transformers")
    from train.language.packed_attention import Pack, packed_attention

    if (device := own_device()).dtype != torch.bfloat16:
        pytest.skip("this GPU has no flash attention")
    inputs, gradients = [torch.randn(1, heads, 90, 64, device=PLACE, requires_grad=True) for heads in (8, 2, 2)], []
    for in_one_kernel in (True, False):
        with device.autocast():
            pack = Pack.of([7, 60, 23], PLACE, in_one_kernel)
            output, _ = packed_attention(None, *inputs, None, pack=pack, sliding_window=16)
        gradients.append(torch.autograd.grad(output.float().square().sum(), inputs))
    for fused, plain in zip(*gradients, strict=True):
        assert (fused - plain).norm() < 0.03 * plain.norm()
