"""Pretrained models from the Hub, on Debian's `fortunes`. Only `real_model` and pip reach beyond loopback."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from benchmarks.debian import FORTUNES, TOPICS, fortunes
from tests.conftest import OUTSIDE
from tests.support import data, runs
from tests.support.texts import chat, column, jsonl

pytestmark = [pytest.mark.models, pytest.mark.timeout(1500)]
CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Italy": "Rome", "Spain": "Madrid", "Egypt": "Cairo", "Peru": "Lima"}


def real_model(name, required=True):
    """`required` is false for a model that a mirror of the Hub may not carry."""
    code = "import sys, huggingface_hub as hub; print(hub.snapshot_download(sys.argv[1], allow_patterns=sys.argv[2:]))"
    command = [sys.executable, "-c", code, name, "*.json", "*.txt", "model.safetensors"]
    done = subprocess.run(command, env=OUTSIDE, capture_output=True, text=True)
    if done.returncode and not os.environ.get("REQUIRE_SERVERS"):
        pytest.skip(f"{name} cannot be downloaded")
    if done.returncode and not required and re.search(r"Client error '40[34] ", done.stderr):
        pytest.skip(f"this mirror of the Hub does not carry {name}")
    assert not done.returncode, done.stderr
    return done.stdout.strip()


@pytest.fixture
def topics():
    if not FORTUNES.is_dir() and not os.environ.get("REQUIRE_SERVERS"):
        pytest.skip("the fortunes are not there; .ci/servers fetches them")
    return [{"text": text, "label": topic} for text, topic in fortunes()]


def kill_and_resume(*settings):
    runs.write_recipe()
    process = runs.start_training("train", sets=[*settings, "checkpoint.every_steps=2"], until_step=1)
    runs.wait_for(lambda: list(Path("runs/run/checkpoints").glob("*/manifest.json")))
    for each in [*psutil.Process(process.pid).children(recursive=True), process]:
        each.kill()
    process.communicate()
    assert runs.status("runs/run")["state"] == "running"
    run = runs.train(*settings)
    assert runs.status(run)["resumed_from"] > 0
    runs.assert_same_run(run, runs.train(*settings, "name=unbroken"))
    return run


def test_distilgpt2_learns_a_reply_format_stops_by_itself_and_survives_a_kill():
    jsonl([{"prompt": f"Capital of {land}?", "completion": f" ANSWER: {city}!"} for land, city in CAPITALS.items()])
    run = kill_and_resume(
        *("task=causal-lm", "data.source=rows.jsonl", "preview.steps=0"),
        *("train.method=lora", "train.lr=3e-3", "train.batch_size=2", "train.steps=20"),
        f"model={real_model('distilbert/distilgpt2')}",
    )
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(run / "model"), AutoModelForCausalLM.from_pretrained(run / "model")
    asked = tokenizer("Capital of Germany?", return_tensors="pt")
    reply = model.float().generate(**asked, max_new_tokens=30)[0, asked.input_ids.shape[1] :]
    assert re.fullmatch(r" ANSWER: \w+!<\|endoftext\|>", tokenizer.decode(reply))


def test_smollm2_learns_a_reply_format_in_its_chat_template():
    system = {"system": "Be brief."}
    jsonl([system | chat(f"Capital of {land}?", f"ANSWER: {city}!") for land, city in CAPITALS.items()])
    jsonl([system | chat("Capital of Germany?", "ANSWER: Berlin!")], "held.jsonl")
    run = runs.train(
        *("task=causal-lm", "data.source=rows.jsonl", "data.validation=held.jsonl", "preview.steps=0"),
        *("train.method=lora", "train.lr=2e-3", "train.batch_size=2", "train.steps=12"),
        f"model={real_model('HuggingFaceTB/SmolLM2-135M-Instruct', required=False)}",
    )
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(run / "model"), AutoModelForCausalLM.from_pretrained(run / "model")
    question = [{"role": "system", "content": "Be brief."}, *chat("Capital of Germany?")["messages"]]
    asked = tokenizer.apply_chat_template(question, add_generation_prompt=True, return_tensors="pt")
    reply = model.float().generate(**asked, max_new_tokens=30)[0, asked.input_ids.shape[1] :]
    assert tokenizer.decode(reply) == "ANSWER: Berlin!<|im_end|>"


DISTILBERT = (
    *("task=text-classification", "data.source=rows.jsonl", "train.lr=1e-4", "data.max_length=48"),
    "checkpoint.snapshot_every=0",  # each would score the held-out rows, and write the whole model
)


def test_distilbert_reaches_90_percent_in_one_epoch(topics):
    from transformers import pipeline

    jsonl(topics)
    model = f"model={real_model('distilbert/distilbert-base-uncased')}"
    run = runs.train(*DISTILBERT, model, "data.holdout=0.2", "train.batch_size=16", "train.schedule=linear")
    assert column(run, "accuracy")[-1] >= 0.9
    assert list(json.loads((run / "model/evaluation.json").read_text())["classes"]) == sorted(TOPICS)
    assert pipeline("text-classification", str(run / "model"))("Bake the cake with butter.")[0]["label"] == "food"


def test_distilbert_survives_a_kill(topics):
    jsonl(topics[:24])
    kill_and_resume(*DISTILBERT, f"model={real_model('distilbert/distilbert-base-uncased')}")


def test_the_flair_example_runs_on_its_own_older_transformers(topics, monkeypatch):
    lines = [f"__label__{row['label']} {' '.join(row['text'].split()[:12])}\n" for row in topics]
    parts = {"train": lines[:48], "dev": lines[48:56], "test": lines[56:64]}
    data.files("corpus", {f"{name}.txt": "".join(part) for name, part in parts.items()})
    settings = [f"model={real_model('distilbert/distilbert-base-uncased')}", "script.args=--epochs 1"]
    monkeypatch.setenv("SPOTFIT_CACHE", os.path.abspath("cache"))
    # pip would compile thousands of modules that the script never imports.
    installing = OUTSIDE | {"SPOTFIT_CACHE": os.path.abspath("cache"), "PIP_COMPILE": "0"}
    runs.invoke("init", "--recipe", "flair", "build", "--on=native", env=installing)
    assert list(Path("cache/environments").glob("script-*/lib/*/site-packages/transformers-4.*"))
    runs.invoke("train", sets=settings)
    assert Path("runs/my-flair/model/epoch-001.pt").exists()
    assert column(Path("runs/my-flair"), "step") == [1]
