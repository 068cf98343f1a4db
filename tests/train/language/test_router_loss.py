"""`train.router_loss`, held to transformers' own loss for each row alone."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.support import runs
from tests.support.architectures import ARCHITECTURES, cpu_in, random_model, stock_loss
from tests.support.forked_workers import train_forked
from tests.support.texts import LANGUAGE, chats, column, jsonl, small_model
from train.language.decoder import Decoder

WEIGHT = 0.5
SETTINGS = (*LANGUAGE, "model=small", "preview.steps=0", "train.steps=2")


def save_model(family, is_logged=True):
    return small_model(family, **ARCHITECTURES[family], router_aux_loss_coef=WEIGHT, output_router_logits=is_logged)


@pytest.fixture(autouse=True)
def rows():
    jsonl(chats(5))  # in batches of 4, the second leaves a process idle


def assert_alike(run, wanted):
    for name in ("loss", "router_loss", "grad_norm"):
        assert column(run, name) == pytest.approx(column(wanted, name), rel=1e-4)


def stock_mean(folder, **settings):
    rows = runs.lines("seen/samples.jsonl")
    masks, model = [np.array(row["mask"], bool) for row in rows], AutoModelForCausalLM.from_pretrained(folder)
    (
        mean := stock_loss(model, [row["input_ids"] for row in rows], masks, **settings) / sum(map(np.sum, masks))
    ).backward()
    return mean.item(), torch.nn.utils.get_total_norm([each.grad for each in model.parameters()]).item()


@pytest.mark.parametrize(("family", "is_logged"), [("mixtral", True), ("gpt_oss", False)], ids=["packed", "padded"])
def test_the_loss_and_gradient_are_transformers_own_and_the_validation_loss_is_plain(family, is_logged, caplog):
    save_model(family, is_logged)
    run = runs.train(*SETTINGS, "train.steps=1", "train.batch_size=5", "data.validation=rows.jsonl")
    runs.inspected(*SETTINGS)
    (total, norm), (plain, plain_norm) = (
        stock_mean("small", output_router_logits=True),
        stock_mean("small", output_router_logits=False),
    )
    assert norm != pytest.approx(plain_norm, rel=1e-3)
    assert column(run, "loss") + column(run, "grad_norm") == pytest.approx(
        [total if is_logged else plain, norm], rel=1e-4
    )
    assert column(run, "router_loss") == pytest.approx([(total - plain) / WEIGHT], rel=1e-4)
    assert column(run, "eval_loss") == pytest.approx(
        [stock_mean(run / "model", output_router_logits=False)[0]], rel=1e-4
    )
    assert "weights its router's loss by 0.5" in caplog.text


def test_its_gradient_reaches_every_router():
    decoder = Decoder(net := random_model("qwen3_moe"), cpu_in(torch.float32))
    decoder.find_router("auto")
    decoder.loss([row := np.arange(2, 9)], [row > 4], [1])
    decoder.router_losses.sum().backward()
    assert all(layer.mlp.gate.weight.grad.any() for layer in net.model.layers)


def test_micro_batches_and_checkpointing_change_only_rounding():
    save_model("qwen3_next")
    saving = runs.train(*SETTINGS, "name=saving", "train.micro_batch=1", "train.activation_checkpointing=true")
    assert_alike(saving, runs.train(*SETTINGS))


def test_a_number_replaces_the_models_own_weight_and_zero_turns_it_off(caplog):
    save_model("mixtral")
    off, double = (runs.train(*SETTINGS, f"name=by-{each}", f"train.router_loss={each}") for each in (0, 2))
    assert column(off, "router_loss") == [None, None]
    assert column(double, "loss")[0] == pytest.approx(column(off, "loss")[0] + 2 * column(double, "router_loss")[0])
    assert "router_loss has no effect" not in caplog.text


@pytest.mark.parametrize(
    ("family", "settings"),
    [("llama", {}), ("deepseek_v3", {}), ("jamba", {"num_experts": 1}), ("granitemoehybrid", {"num_local_experts": 0})],
)
def test_a_weight_for_a_model_with_no_such_loss_is_told(family, settings):
    decoder = Decoder(random_model(family, **settings), cpu_in(torch.float32))
    assert decoder.find_router("auto") == []
    (warning,) = decoder.find_router(0.01)
    assert warning.startswith("train.router_loss has no effect")
    assert decoder.router is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("mixtral", ("train.sharding=none",)),
        ("mixtral", ("train.sharding=full", "train.activation_checkpointing=true")),
        ("qwen3_next", ("train.sharding=full", "train.method=lora")),
    ],
)
def test_two_processes_change_only_rounding(family, settings):
    save_model(family)
    two = train_forked(*SETTINGS, *settings, "name=two", "compute.processes=2")
    assert_alike(two, runs.train(*SETTINGS, *settings, "train.sharding=none"))


def test_a_router_of_another_form_is_left_out_with_a_warning():
    net = random_model("doge", is_moe=True, num_experts=16, num_experts_per_tok=2)
    (warning,) = Decoder(net, cpu_in(torch.float32)).find_router("auto")
    assert "trains without its router's loss" in warning
