"""The kernels that attend to a pack in one call, through stand-ins, and how a start chooses among them."""

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from spotfit.errors import SpotfitError
from tests.support import attention_stand_ins as stand_ins
from tests.support.architectures import cpu_in
from tests.support.attention_stand_ins import attention_kernels
from tests.support.texts import SHAPE
from train.gpu.device import Device
from train.language import kernel_trials
from train.language.attention_kernels import FLASH, KERNELS, LOOP, MEMORY_EFFICIENT, Scoring, Spans
from train.language.decoder import Decoder, Route
from train.language.kernel_trials import difference_from_loop, kernels_of
from train.language.packed_attention import Layer

CPU = torch.device("cpu")
ROWS = [np.random.default_rng(length).integers(2, 250, length) for length in (3, 30, 12)]
GROUPED = {"num_key_value_heads": 2, "head_dim": 8}


@pytest.fixture(autouse=True)
def short_trials(monkeypatch):
    monkeypatch.setattr(kernel_trials, "_LENGTHS", (1, 30, 7))


@pytest.mark.parametrize("kernel", [FLASH, MEMORY_EFFICIENT])
@pytest.mark.parametrize("window", [None, 4096])
@pytest.mark.parametrize("shapes", [((4, 16),) * 3, ((6, 16), (2, 16), (2, 16)), ((3, 20), (1, 20), (1, 20))])
def test_each_kernel_gives_the_loops_outputs_and_gradients(kernel, window, shapes):
    with attention_kernels():
        assert difference_from_loop(kernel, Layer(shapes, Scoring(1, window)), cpu_in(torch.float16)) is None


@pytest.mark.parametrize("kernel", [FLASH, MEMORY_EFFICIENT])
def test_rows_that_a_kernel_cannot_read_in_place_are_copied(kernel):
    query, key, value = torch.randn(9, 2, 3 * 8 + 1).half()[..., :24].split(8, 2)
    arguments = (query, key.mT.contiguous().mT, value, Spans.of([4, 5], CPU), Scoring(0.3))
    with attention_kernels():
        assert torch.allclose(KERNELS[kernel](*arguments), KERNELS[LOOP](*arguments), atol=0.01)


@pytest.mark.parametrize("kernel", [FLASH, MEMORY_EFFICIENT])
@pytest.mark.parametrize("window", [None, 100])
def test_both_passes_suit_torchs_own_rules_for_shapes_and_read_no_value(kernel, window):
    inputs = [torch.empty(812, heads, 100, dtype=torch.float16, device="meta").requires_grad_() for heads in (8, 2, 2)]
    output = KERNELS[kernel](*inputs, Spans.of([300, 512], torch.device("meta")), Scoring(0.1, window))
    gradients = torch.autograd.grad(output, inputs, torch.ones_like(output))
    assert [each.shape for each in (output, *gradients)] == [each.shape for each in (inputs[0], *inputs)]


def test_torchs_own_derivative_of_the_memory_efficient_kernel_forgets_the_window():
    windows, rows = [], torch.randn(1, 9, 2, 8, requires_grad=True)

    def backward(*arguments, scale, window_size=None):
        windows.append(window_size)
        return stand_ins.efficient_backward(*arguments, scale=scale)

    starts = Spans.of([9], CPU).starts
    with attention_kernels(efficient_backward=backward):
        forward = torch.ops.aten._efficient_attention_forward
        forward(rows, rows, rows, None, starts, starts, 9, 9, 0.0, 1, True, scale=1, window_size=3)[0].sum().backward()
    assert windows == [None]


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize(
    ("place", "dtype", "has_flash", "wanted"),
    [
        ("cuda", torch.bfloat16, True, [FLASH, MEMORY_EFFICIENT]),
        ("cuda", torch.float16, False, [MEMORY_EFFICIENT]),
        ("cuda", torch.float32, True, [MEMORY_EFFICIENT]),
        ("cpu", torch.bfloat16, True, []),
    ],
)
def test_every_gpu_has_a_kernel_for_a_whole_pack(place, dtype, has_flash, wanted, deterministic, monkeypatch):
    monkeypatch.setattr(torch.backends.cuda, "flash_sdp_enabled", lambda: has_flash)
    assert kernels_of(Device(torch.device(place), dtype, deterministic)) == wanted


def decoder_of(family="llama", dtype=torch.float16, **settings):
    torch.manual_seed(0)
    usual = {"vocab_size": 256, "bos_token_id": 1, "eos_token_id": 0, "pad_token_id": None, "initializer_range": 0.2}
    config = AutoConfig.for_model(family, **SHAPE | usual | settings)
    return Decoder(AutoModelForCausalLM.from_config(config), cpu_in(dtype))


@pytest.fixture
def offer(monkeypatch):
    return lambda *kernels: monkeypatch.setattr("train.language.decoder.kernels_of", lambda _: kernels)


def gradients_of(decoder):
    loss = decoder.loss(ROWS, [np.arange(len(row)) > 0 for row in ROWS], [1, 1, 1])
    return torch.cat([each.flatten() for each in torch.autograd.grad(loss, list(decoder.parameters()))])


@pytest.mark.parametrize(
    ("kernel", "dtype"), [(FLASH, torch.float16), (MEMORY_EFFICIENT, torch.float16), (MEMORY_EFFICIENT, torch.float32)]
)
def test_a_model_with_a_window_and_grouped_heads_trains_alike_in_one_call(kernel, dtype, offer):
    offer(kernel)
    decoder = decoder_of("mistral", dtype, **GROUPED, sliding_window=8)
    with attention_kernels():
        assert decoder.find_route(2048, bool) == []
        own = gradients_of(decoder)
    assert f"{kernel} attention in one call" in str(decoder.route)
    decoder.route, decoder.config._attn_implementation = Route(), decoder.own_attention
    assert (own - gradients_of(decoder)).norm() < 0.01 * own.norm()


def without_window(*arguments, window_size_left, **options):
    return stand_ins.flash_backward(*arguments, window_size_left=-1, **options)


def failing_with(text):
    def fail(*_, **__):
        raise RuntimeError(text)

    return fail


@pytest.mark.parametrize(
    ("family", "settings", "changes", "kernel", "causes"),
    [
        ("llama", {"attention_dropout": 0.1}, {}, FLASH, []),
        ("llama", {"head_dim": 264}, {}, MEMORY_EFFICIENT, ["head dimension at most 256"]),
        ("llama", {"head_dim": 264, "attention_dropout": 0.1}, {}, LOOP, ["at most 256", "no dropout"]),
        ("gemma2", GROUPED, {}, LOOP, ["cannot cap the scores"] * 2),
        ("mistral", GROUPED, {"flash_backward": without_window}, MEMORY_EFFICIENT, ["gradients differ"]),
        (
            "llama",
            {},
            {"flash_backward": failing_with("CUDA error: no kernel image is available for execution on the device")},
            MEMORY_EFFICIENT,
            ["no kernel image"],
        ),
    ],
)
def test_each_fall_back_from_a_kernel_is_a_warning_with_its_cause(family, settings, changes, kernel, causes, offer):
    offer(FLASH, MEMORY_EFFICIENT)
    decoder = decoder_of(family, **settings)
    with attention_kernels(**changes):
        warnings = decoder.find_route(2048, bool)
        assert gradients_of(decoder).isfinite().all()
    assert decoder.route == Route(True, kernel, True)
    assert all(cause in warning for cause, warning in zip(causes, warnings, strict=True))


def test_a_kernel_that_fails_in_another_process_is_given_up_in_this_one(offer):
    offer(FLASH, MEMORY_EFFICIENT)
    decoder, votes = decoder_of(), iter([*[True] * 4, False, True, True])
    with attention_kernels():
        (warning,) = decoder.find_route(2048, lambda own: own and next(votes))
    assert decoder.route.kernel == MEMORY_EFFICIENT
    assert "Flash attention" in warning
    assert "another process" in warning


@pytest.mark.parametrize(
    "text",
    [
        "CUDA error: an illegal memory access was encountered",
        "CUDA error: device-side assert triggered",
        "CUDA error: uncorrectable ECC error encountered",
        "CUDA out of memory. Tried to allocate 2.00 MiB",
    ],
)
@pytest.mark.parametrize("kernel", [LOOP, FLASH])
def test_a_fault_of_the_device_in_a_trial_is_not_taken_for_a_refusal(text, kernel, offer, monkeypatch):
    offer(FLASH)
    monkeypatch.setitem(KERNELS, kernel, failing_with(text))
    with pytest.raises(RuntimeError, match=text):
        decoder_of().find_route(2048, bool)


def test_a_model_that_cannot_be_packed_says_why():
    decoder = decoder_of("lfm2", torch.float32, num_key_value_heads=2, layer_types=["conv", "full_attention"])
    (warning,) = decoder.find_route(2048, bool)
    assert warning == "This model cannot be packed, so it trains more slowly: its samples would see each other."


def test_an_overflow_in_fp16_is_named_and_its_fix_works():
    decoder = decoder_of()
    decoder.net.model.layers[0].mlp.down_proj.weight.data *= 1e5
    with pytest.raises(SpotfitError, match=r"(?s)overflows in fp16.*fp32"):
        decoder.find_route(2048, bool)
    assert Decoder(decoder.net, cpu_in(torch.float32)).find_route(2048, bool) == []


def test_damaged_weights_are_not_called_an_overflow():
    decoder = decoder_of(dtype=torch.float32)
    decoder.net.model.norm.weight.data[0] = torch.nan
    with pytest.raises(SpotfitError, match="damaged"):
        decoder.find_route(2048, bool)
