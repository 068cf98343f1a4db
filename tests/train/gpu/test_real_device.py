"""On a real GPU. The whole run is skipped without diffusers."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

from spotfit.gpus import find_gpus
from spotfit.recipe.schema import Train
from tests.support import data, runs
from train.gpu.choices import choose
from train.gpu.device import set_up
from train.gpu.gpu_errors import is_out_of_memory
from train.gpu.probe import probe
from train.gpu.telemetry import GpuSampler
from train.language.attention_kernels import FLASH, KERNELS, MEMORY_EFFICIENT, Scoring, Spans
from train.language.decoder import Decoder
from train.language.kernel_trials import difference_from_loop, kernels_of
from train.language.packed_attention import Layer
from train.language.tiny_text import tiny_decoder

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


INDEX_OUT_OF_RANGE = """
import torch
from train.engine.worker_faults import outcome_of
try:
    torch.ones(4, device="cuda")[torch.tensor([9], device="cuda")].item()
except RuntimeError:
    print(outcome_of(RuntimeError("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED"), None).reason, flush=True)
"""


def test_the_device_itself_tells_what_a_library_has_failed_on():
    done = subprocess.run([sys.executable, "-c", INDEX_OUT_OF_RANGE], cwd=runs.ROOT, capture_output=True, text=True)
    assert "index out of range" in done.stdout, done.stderr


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


def device_for(kernel, dtype):
    own = own_device()
    if dtype == torch.bfloat16 != own.dtype or kernel not in kernels_of(device := replace(own, dtype=dtype)):
        pytest.skip(f"this GPU has no {kernel} attention in {dtype}")
    return device


@pytest.mark.parametrize("kernel", [FLASH, MEMORY_EFFICIENT])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("window", [None, 20])
@pytest.mark.parametrize(("heads", "key_heads", "width"), [(12, 12, 64), (28, 4, 128), (4, 1, 256), (8, 8, 100)])
def test_each_attention_kernel_gives_the_loops_outputs_and_gradients(kernel, dtype, window, heads, key_heads, width):
    layer = Layer(((heads, width), (key_heads, width), (key_heads, width)), Scoring(1, window))
    assert difference_from_loop(kernel, layer, device_for(kernel, dtype)) is None


def long_pack():
    inputs = [torch.randn(3000, heads, 64, device=PLACE).half().requires_grad_() for heads in (8, 2, 2)]
    return inputs, Spans.of([2048, 1, 951], PLACE)


@pytest.mark.parametrize("kernel", [FLASH, MEMORY_EFFICIENT])
def test_each_attention_kernel_repeats_its_gradients_in_deterministic_mode_and_never_waits(kernel):
    device_for(kernel, torch.float16)
    (inputs, spans), results = long_pack(), []
    torch.use_deterministic_algorithms(True)
    torch.cuda.set_sync_debug_mode("error")
    try:
        for _ in range(2):
            output = KERNELS[kernel](*inputs, spans, Scoring(0.125))
            results.append(torch.autograd.grad(output, inputs, inputs[0]))
    finally:
        torch.cuda.set_sync_debug_mode("default")
        torch.use_deterministic_algorithms(False)
    assert all(map(torch.equal, *results))


def test_flash_attention_drops_the_same_weights_in_both_passes():
    device_for(FLASH, torch.float16)
    (query, key, value), spans = long_pack()
    output = KERNELS[FLASH](query, key, value, spans, Scoring(0.125, dropout=0.5))
    (of_value,) = torch.autograd.grad(output, value, output)
    # The output is linear in the values, so these are equal only under one mask.
    assert (of_value.float() * value).sum().item() == pytest.approx(output.float().square().sum().item(), rel=0.02)


def test_a_language_model_attends_to_a_pack_in_one_call():
    net = AutoModelForCausalLM.from_pretrained(tiny_decoder()).to(PLACE)
    decoder = Decoder(net, device := own_device())
    assert decoder.find_route(2048, bool) == []
    assert decoder.route.kernel == kernels_of(device)[0]
