"""What a start's trials find out about a model, on tiny models of the popular architectures."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForImageTextToText

from spotfit.errors import SpotfitError
from tests.support.architectures import ARCHITECTURES, PACKED, RECURRENT, cpu_in, random_model, stock_loss
from tests.support.multimodal import MULTIMODAL, multimodal_model
from train.language.decoder import Decoder, Route
from train.language.lean_layers import use_lean_layers

ROWS = [np.random.default_rng(length).integers(2, 250, length) for length in (5, 30, 12)]
TARGETS = [np.arange(len(row)) > len(row) // 3 for row in ROWS]
LEAK = "This model cannot be packed, so it trains more slowly: its samples would see each other."
HALVES = [torch.bfloat16, torch.float16]


def probed(net, dtype):
    decoder = Decoder(net, cpu_in(dtype))
    return decoder, decoder.find_route(2048, bool)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("family", [*ARCHITECTURES, *MULTIMODAL])
def test_the_loss_is_transformers_own_and_a_neighbour_changes_nothing(family, dtype):
    if family in MULTIMODAL:
        net = AutoModelForImageTextToText.from_pretrained(multimodal_model(family), dtype=dtype)
    else:
        net = random_model(family, dtype).eval()
    with torch.no_grad():
        wanted = stock_loss(net, ROWS, TARGETS, output_router_logits=True).item()
    use_lean_layers(net)
    decoder, warnings = probed(net, dtype)
    packs = family in (*PACKED, *MULTIMODAL) and family not in ("qwen3_5", "qwen3_5_moe", "qwen4", "llama4")
    assert decoder.route == Route(packs=packs, chunks_logits=True)
    assert family not in RECURRENT or warnings == [LEAK]
    assert decoder.find_router("auto") == []
    net.eval()  # no dropout, while the decoder still trains

    embedded = []
    net.get_input_embeddings().register_forward_hook(lambda _, __, output: embedded.append(output))
    total = decoder.loss(ROWS, TARGETS, [1, 1, 1])
    if decoder.router:
        total = total + decoder.router.weight * decoder.router_losses @ torch.tensor([*map(sum, TARGETS)]).float()
    assert total.item() == pytest.approx(wanted, rel=1e-5 if dtype == torch.float32 else 0.01)

    (gradient,) = torch.autograd.grad(decoder.loss(ROWS, TARGETS, [0, 1, 0]), embedded[-1])
    reached = gradient.flatten(0, 1).any(1).nonzero()[:, 0]
    start = len(ROWS[0]) - (not decoder.router) if decoder.route.packs else gradient.shape[1]
    assert reached.tolist() == list(range(start, start + len(ROWS[1]) - 1))


@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize("family", ["qwen3_next", "granitemoehybrid", "lfm2_moe"])
def test_a_leak_that_is_fainter_than_rounding_is_found_in_a_frozen_model(family, dtype):
    net = random_model(family, dtype, initializer_range=0.02).requires_grad_(False)
    assert probed(net, dtype)[1] == [LEAK]


def test_a_leak_whose_plain_gradient_underflows_in_fp16_is_found():
    net = random_model("mixtral", torch.float16)

    def leaking(_, __, states):
        return states + states.cumsum(1) * 1e-5 * 1e-5

    net.model.layers[0].post_attention_layernorm.register_forward_hook(leaking)
    assert probed(net, torch.float16)[1] == [LEAK]


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_experts_are_packed_and_the_trials_leave_nothing_behind(dtype):
    net = random_model("qwen3_moe", dtype)
    random_state = torch.get_rng_state()
    decoder, warnings = probed(net, dtype)
    assert (decoder.route.packs, warnings) == (True, [])
    assert torch.equal(torch.get_rng_state(), random_state)
    assert all(each.grad is None for each in net.parameters())
    assert not any(each._forward_hooks or each._forward_pre_hooks for each in net.modules())


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_experts_that_look_ahead_by_less_than_rounding_are_not_causal(dtype):
    net = random_model("mixtral", dtype)
    net.model.norm.register_forward_hook(lambda _, __, states: states + 0.002 * states.flip(1))
    with pytest.raises(SpotfitError, match="not causal"):
        probed(net, dtype)


def test_a_model_whose_gradients_show_nothing_trains_unpacked():
    net = random_model("llama")
    net.model.layers[0].register_forward_hook(lambda _, __, states: states.detach() + 0 * states)
    decoder, (warning,) = probed(net, torch.float32)
    assert not decoder.route.packs
    assert "gradients are zero" in warning


def test_a_model_that_numbers_its_tokens_itself_is_not_packed():
    net = random_model("gpt2", torch.bfloat16)
    net.transformer.wpe.weight.data *= 0.05
    net.transformer.wpe.register_forward_pre_hook(lambda _, inputs: torch.arange(inputs[0].shape[1])[None])
    (warning,) = probed(net, torch.bfloat16)[1]
    assert "positions would change" in warning


def test_llama_4s_attention_is_not_scaled_by_a_neighbours_length():
    sizes = {"num_key_value_heads": 2, "head_dim": 8, "num_local_experts": 2, "intermediate_size_mlp": 32}
    net = random_model("llama4_text", **sizes, no_rope_layers=[1, 0], floor_scale=32, attn_scale=1.0)
    wanted = stock_loss(net, ROWS, TARGETS).item()
    decoder, _ = probed(net, torch.float32)
    assert decoder.loss(ROWS, TARGETS, [1, 1, 1]).item() == pytest.approx(wanted, rel=1e-5)
    assert decoder.route.chunks_logits


@pytest.mark.parametrize("change", [lambda logits: logits * 1.02, lambda logits: torch.tanh(logits / 30) * 30])
def test_logits_are_not_chunked_if_the_model_scales_or_caps_them_in_a_way_of_its_own(change):
    def changed(_, __, output):
        output.logits = change(output.logits)

    (net := random_model("llama", torch.bfloat16)).register_forward_hook(changed)
    decoder, (warning,) = probed(net, torch.bfloat16)
    assert decoder.route == Route(packs=True)
    assert "computes logits for every token" in warning
