import copy

import pytest
import torch
import torch._dynamo.testing
from bitsandbytes.functional import dequantize_4bit, quantize_4bit
from diffusers import SD3Transformer2DModel

from spotfit.errors import SpotfitError
from spotfit.recipe.schema import Lora
from tests.support import data, runs
from train.diffusion import diffusion_task
from train.diffusion.families.sd3.tiny_sd3 import tiny_model
from train.diffusion.quantized_base import QuantizedLinear, quantize_base
from train.engine.compiled_blocks import compile_blocks
from train.gpu.device import Device
from train.models.kernels import speed_up
from train.models.lora import wrap_layers

CPU = Device(torch.device("cpu"), torch.float32, True)
INPUTS, OUTPUTS = 72, 40
LORA = ("train.method=lora", "train.lora.rank=4", "train.lr=1e-2", "train.steps=2")


def rounded(weight, kind):
    if kind == "fp8":
        scales = weight.abs().amax(1, keepdim=True).clamp(min=1e-30) / 448
        return (weight / scales).to(torch.float8_e4m3fn).float() * scales
    return dequantize_4bit(*quantize_4bit(weight, quant_type=kind))


def plain_and_quantized(kind):
    """Two adapted blocks that should agree: the first has the rounded weights, in full width."""
    torch.manual_seed(0)
    plain = torch.nn.Sequential(torch.nn.Linear(INPUTS, OUTPUTS), torch.nn.Linear(OUTPUTS, 8)).requires_grad_(False)
    plain[0].weight[0] = 0
    plain[0].weight[1] *= 1e-3  # its scale is below what fp16 holds
    wrap_layers(plain, Lora(rank=2), ["0"], init_lora_weights=False)
    quantize_base(quantized := copy.deepcopy(plain), [quantized], kind, CPU)
    speed_up(quantized, CPU)
    for layer in (plain[0].base_layer, plain[1]):
        layer.weight.copy_(rounded(layer.weight, kind))
    return plain, quantized


def passed_through(model, dtype=torch.float32):
    """The output and gradients, and the shapes of what was kept for the backward pass."""
    inputs, kept = torch.randn(2, 3, INPUTS, generator=torch.Generator().manual_seed(1)).requires_grad_(), []
    with (
        torch.autograd.graph.saved_tensors_hooks(lambda each: kept.append(each) or each, lambda each: each),
        torch.autocast("cpu", dtype, enabled=dtype != torch.float32),
    ):
        output = model(inputs).float()
    trained = [each for each in model.parameters() if each.requires_grad]
    gradients = torch.autograd.grad(output.square().sum(), [inputs, *trained])
    return (output, *gradients), [each.numel() for each in kept if each.is_floating_point()]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("kind", ["fp8", "nf4", "fp4"])
def test_a_layer_acts_as_its_rounded_weight_and_keeps_no_wide_copy(kind, dtype):
    plain, quantized = plain_and_quantized(kind)
    (wanted, kept_plainly), (found, kept) = passed_through(plain), passed_through(quantized, dtype)
    for ours, theirs in zip(found, wanted, strict=True):
        assert (ours - theirs).norm() <= max(1e-5, 4 * torch.finfo(dtype).eps) * theirs.norm()
    assert INPUTS * OUTPUTS in kept_plainly
    assert INPUTS * OUTPUTS not in kept
    assert quantized[0].base_layer.weight.nbytes == INPUTS * OUTPUTS // (1 if kind == "fp8" else 2)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["fp8", "nf4"])
def test_compiled_blocks_share_a_graph_and_keep_no_wide_copy(kind):
    runs.ready_to_compile()
    (plain, first), (_, second) = plain_and_quantized(kind), plain_and_quantized(kind)
    counter = torch._dynamo.testing.CompileCounterWithBackend("aot_eager_decomp_partition")
    compile_blocks([first, second], backend=counter)
    for block in (first, second):
        found, kept = passed_through(block)
        torch.testing.assert_close(found, passed_through(plain)[0], rtol=1e-4, atol=1e-4)
        assert INPUTS * OUTPUTS not in kept
    assert counter.frame_count == 1


def test_the_denoiser_is_never_cast_whole_and_only_its_blocks_are_quantized(monkeypatch):
    data.shards("shards", [4], ((32, 32),))
    seen = []

    def watched(denoiser, *others):
        seen.extend([denoiser, denoiser.transformer_blocks[0].ff.net[2].weight.dtype])
        quantize_base(denoiser, *others)

    monkeypatch.setattr(diffusion_task, "quantize_base", watched)
    runs.train(*LORA, "train.steps=1", "train.lora.quantize=fp8", "train.precision=bf16")
    denoiser, loaded_as = seen
    assert loaded_as == SD3Transformer2DModel.from_pretrained(tiny_model() / "transformer").dtype == torch.float32
    for name, layer in denoiser.named_modules():
        if isinstance(layer, torch.nn.Linear) and "lora_" not in name:
            assert isinstance(layer, QuantizedLinear) == name.startswith("transformer_blocks.")
            assert layer.bias.dtype == torch.bfloat16


@pytest.mark.parametrize("kind", ["fp8", "nf4"])
def test_a_quantized_run_resumes_exactly_whatever_it_has_drawn_or_recomputed(kind):
    data.shards("shards", [8], ((32, 32),))
    settings = (*LORA, f"train.lora.quantize={kind}", "checkpoint.every_steps=1")
    unbroken = runs.train(*settings, "name=unbroken")
    settings += ("preview.steps=1", "preview.prompts=[red]", "train.activation_checkpointing=true")
    runs.train_until_evicted(1, *settings)
    runs.assert_same_run(runs.train(*settings), unbroken)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (("train.method=full",), "train.lora.quantize is for the frozen weights under `method: lora`"),
        (("train.sharding=full",), "quantized weights cannot be sharded"),
        (("task=causal-lm",), "train.lora.quantize is fp8, which is for diffusion models. Set it to nf4."),
    ],
)
def test_what_cannot_be_quantized_is_refused(settings, message):
    with pytest.raises(SpotfitError, match=message):
        runs.recipe("train.method=lora", "train.lora.quantize=fp8", *settings)
