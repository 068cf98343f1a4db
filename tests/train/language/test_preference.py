import json
import math
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.language import TRL
from spotfit.errors import SpotfitError
from tests.conftest import OUTSIDE
from tests.support import runs
from tests.support.forked_workers import train_forked
from tests.support.texts import LANGUAGE, column, jsonl, small_model
from train.engine.task import Loss
from train.gpu.device import Device
from train.language.decoder import Decoder
from train.language.packed_attention import PACKED
from train.language.route_probe import Route
from train.language.tiny_text import tiny_decoder

LORA = ("train.method=lora", "train.lr=0.02")
GROUPED = {"num_key_value_heads": 2, "head_dim": 8}


def text_pairs(count=6):
    return [
        {"prompt": f"Is {n} so? " * (n + 1), "chosen": "Yes" + "!" * n, "rejected": "no, never"} for n in range(count)
    ]


def chat_pairs(count=6):
    roles = {"prompt": "user", "chosen": "assistant", "rejected": "assistant"}
    return [{key: [{"role": roles[key], "content": text}] for key, text in row.items()} for row in text_pairs(count)]


@pytest.fixture(autouse=True)
def rows():
    jsonl(text_pairs())


def settings(*others):
    return (*LANGUAGE, "task=preference", "train.warmup_steps=0", *others)


def train(*others):
    return runs.train(*settings(*others))


def stock_chances(folder, rows):
    """For each row and side, the log chance of the reply's tokens and their number, by transformers' own pass."""
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder).eval(), AutoTokenizer.from_pretrained(folder)
    found = []
    for row in rows:
        for reply in (row["chosen"], row["rejected"]):
            ids, start = tokenizer.encode(row["prompt"] + reply + "<|end|>"), len(tokenizer.encode(row["prompt"]))
            with torch.no_grad():
                loss = model(torch.tensor([ids]), labels=torch.tensor([[-100] * start + ids[start:]])).loss
            found.append((-loss * (len(ids) - start), len(ids) - start))
    return torch.tensor(found).view(-1, 2, 2).unbind(2)


@pytest.mark.parametrize(
    ("family", "shape", "method"),
    [
        ("llama", GROUPED, LORA),
        ("mixtral", GROUPED, ("train.method=lora", "train.lora.embeddings=true")),
        ("gpt2", {}, ("train.method=full",)),  # it has dropout
        ("mistral", GROUPED | {"sliding_window": 8}, ("train.method=full", "train.activation_checkpointing=true")),
        ("lfm2", {"num_key_value_heads": 2, "layer_types": ["conv", "full_attention"]}, LORA),  # it cannot be packed
    ],
)
def test_dpo_compares_the_model_with_its_start(family, shape, method):
    base = small_model(family, **shape)
    own = (f"model={base}", *method, "train.batch_size=6", "preference.beta=0.3", "data.validation=rows.jsonl")
    run = train(*own, "train.steps=2", "checkpoint.snapshot_every=1")
    (stepped,) = sorted(run.glob("snapshots/*"))[:1]
    rewards = 0.3 * (stock_chances(stepped, text_pairs())[0] - stock_chances(base, text_pairs())[0])
    lead = rewards[:, 0] - rewards[:, 1]
    first, second = runs.lines(run / "metrics.jsonl")
    assert first["loss"] == pytest.approx(math.log(2), abs=1e-5)
    for prefix, line in (("", second), ("eval_", first)):
        assert line[f"{prefix}loss"] == pytest.approx(-torch.nn.functional.logsigmoid(lead).mean().item(), abs=1e-4)
        assert line[f"{prefix}reward_margin"] == pytest.approx(lead.mean().item(), rel=1e-3)
        assert line[f"{prefix}reward_chosen"] == pytest.approx(rewards[:, 0].mean().item(), rel=1e-3)
        assert line[f"{prefix}reward_accuracy"] == 1


@pytest.mark.parametrize("family", ["mistral", "mixtral"])
def test_a_pairs_prompt_is_computed_once_with_the_same_gradients(family):
    net = AutoModelForCausalLM.from_pretrained(small_model(family, **GROUPED, sliding_window=8))
    (decoder := Decoder(net, Device(torch.device("cpu"), torch.float32, True))).find_route(2048, bool)
    decoder.find_router("auto")
    prompt, seen, found = np.arange(10, 30), [], []
    rows = [np.append(prompt, reply) for reply in ([3, 4, 5], [6, 7], [8, 9], [8, 9, 3, 4])]
    net.get_input_embeddings().register_forward_hook(lambda _, ids, __: seen.append(ids[0].numel()))
    for route, attention in ((decoder.route, PACKED), (Route(), decoder.own_attention)):
        decoder.route, decoder.config._attn_implementation = route, attention
        chances = decoder.log_chances(rows, [np.arange(len(row)) >= 20 for row in rows])
        loss = decoder.with_router_loss(Loss(chances @ torch.tensor([1.0, -2, 3, -4]), 2), [900] * 4).total
        found.append(torch.cat([each.flatten() for each in torch.autograd.grad(loss, list(net.parameters()))]))
    assert seen[0] <= 2 * len(prompt) + 9
    assert (found[0] - found[1]).norm() < 1e-5 * found[1].norm()


def test_simpo_needs_no_reference(monkeypatch):
    monkeypatch.delattr("train.language.preference_task.Reference")
    run = train("preference.loss=simpo", "preference.margin=0.7", "train.batch_size=6")
    chances, lengths = stock_chances(tiny_decoder(), text_pairs())
    chosen, rejected = (2 * chances / lengths).unbind(1)
    wanted = -torch.nn.functional.logsigmoid(chosen - rejected - 0.7).mean().item()
    assert column(run, "loss") == pytest.approx([wanted], rel=1e-5)


def test_the_reference_scores_each_pair_once(monkeypatch):
    scored, real = [], Decoder.log_chances

    def counted(self, rows, *others):
        if not torch.is_grad_enabled():
            scored.extend(rows)
        return real(self, rows, *others)

    monkeypatch.setattr(Decoder, "log_chances", counted)
    cached = train(*LORA, "train.epochs=3")
    assert len(scored) == 2 * 6
    runs.assert_same_run(train(*LORA, "train.epochs=3", "data.cache=none", "name=uncached"), cached)
    assert len(scored) == 2 * 6 * 4


@pytest.mark.parametrize("method", [(*LORA, "train.lora.dropout=0.1"), ("train.method=full", "train.ema=true")])
def test_a_resumed_run_is_bit_equal(method):
    own = (*method, "train.epochs=3", "checkpoint.every_steps=3")
    runs.train_until_evicted(3, *settings(*own))
    runs.assert_same_run(train(*own), train(*own, "name=unbroken"))


def test_a_run_that_continues_an_adapter_has_that_for_its_reference():
    jsonl([{"prompt": "Is it so? ", "completion": "no, never"}], "replies.jsonl")
    earlier = runs.train(*LANGUAGE, *LORA, "data.source=replies.jsonl", "train.steps=3", "name=supervised")
    losses = column(train(*LORA, f"model={earlier}", "train.steps=2"), "loss")
    assert losses[0] == pytest.approx(math.log(2), abs=1e-5)
    assert losses[1] < 0.6


def test_micro_batches_change_only_rounding():
    whole, apart = (train(f"name={size}", f"train.micro_batch={size}", "train.steps=3", *LORA) for size in (4, 1))
    for name in ("loss", "grad_norm"):
        assert column(apart, name) == pytest.approx(column(whole, name), rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("sharding", ["none", "full"])
def test_two_processes_train_as_one_does_though_one_has_nothing_to_score(sharding):
    jsonl(text_pairs(5))
    own = ("train.epochs=2", "train.micro_batch=1", "data.validation=rows.jsonl", "checkpoint.snapshot_every=1")
    two, one = (
        train_forked(*settings(*own, "compute.processes=2", f"train.sharding={sharding}")),
        train(*own, "name=one"),
    )
    for name in ("loss", "grad_norm", "eval_loss", "eval_reward_margin"):
        assert column(two, name) == pytest.approx(column(one, name), rel=1e-3)


def test_a_pair_that_the_cut_leaves_alike_is_skipped():
    jsonl([*text_pairs(2), {"prompt": "Say", "chosen": " a" * 30 + "b", "rejected": " a" * 30 + "c"}])
    found = runs.inspected(*settings("data.max_length=40"))
    assert list(runs.reasons(found).values()) == ["its two replies give the same tokens within data.max_length"]


def test_rows_with_one_reply_are_sent_to_the_other_task():
    jsonl([{"prompt": "Two and two?", "completion": "Four."}])
    with pytest.raises(SpotfitError, match=r"data\.chosen(.|\n)*`task: causal-lm`"):
        train()


def test_a_holdout_that_takes_the_only_prompt_is_refused():
    jsonl([row | {"prompt": "?"} for row in text_pairs()])
    with pytest.raises(SpotfitError, match=r"data\.holdout takes every row"):
        train("data.holdout=0.2")


@pytest.mark.models
def test_losses_and_gradients_are_trls():
    from benchmarks.processes import python_with

    cases = {"texts": ("dpo", text_pairs()), "chats": ("dpo", chat_pairs()), "simpo": ("simpo", text_pairs())}
    Path("cases.json").write_text(json.dumps(cases))
    python = python_with("trl", [TRL], OUTSIDE)
    subprocess.run([python, "-P", runs.ROOT / "tests/support/trl_losses.py", tiny_decoder()], check=True)
    for name, (loss, rows) in cases.items():
        own = (f"name={name}", f"data.source={jsonl(rows, f'{name}.jsonl')}", f"preference.loss={loss}")
        run = train(*own, "preference.beta=0.5", "train.batch_size=6", "train.steps=3", "train.weight_decay=0")
        theirs = json.loads(Path(f"{name}.json").read_text())
        for figure in ("loss", "grad_norm", "reward_margin"):
            assert column(run, figure) == pytest.approx(theirs[figure], rel=1e-3, abs=1e-5)
