"""What each task has trained arrives whole, holds nothing private, and loads by its card's own code."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from huggingface_hub import ModelCard
from safetensors.torch import load, load_file
from transformers import AutoModelForCausalLM, pipeline

from spotfit.errors import SpotfitError
from tests.support import data, runs, texts
from tests.support.hub.publisher import NAME, card_of, publish, rendered, run_its_code
from tests.support.hub.stand_in import front_matter
from tests.support.multimodal import multimodal_model
from tests.support.runs import ROOT

BASE = "maker/small"
LICENSED = {"README.md": b"---\nlicense: other\nlicense_name: small-terms\nlicense_link: LICENSE.md\n---\n"}
BRIEFLY = ("train.steps=2", "train.lr=0.01", "train.warmup_steps=0")
IDS = torch.tensor([[5, 6, 7, 8]])


def assert_nothing_local(repo):
    places = (os.getcwd(), os.environ["SPOTFIT_CACHE"], "spotfit-scratch")
    assert [name for name, content in repo.files.items() if any(each.encode() in content for each in places)] == []


def assert_same_logits(model, folder):
    wanted = AutoModelForCausalLM.from_pretrained(folder)
    assert torch.allclose(model(IDS).logits, wanted(IDS).logits, atol=1e-5)


@pytest.fixture
def base(hub):
    texts.jsonl(texts.chats())
    hub.add(BASE, texts.small_model("llama"))
    return hub.add(BASE, LICENSED)


def test_an_adapter_and_then_its_merged_model_load_by_their_cards(hub, base, capsys):
    settings = (*texts.LANGUAGE, *BRIEFLY, f"model={BASE}", "train.method=lora", "data.holdout=0.3")
    run = runs.train(*settings)
    publish()
    assert capsys.readouterr().out == f"{hub.url}/{NAME}\n"
    repo, card = hub.repos[NAME], card_of(hub)
    assert repo.is_private and repo.commits == 2
    assert ModelCard(card).data.to_dict() == {
        "base_model": BASE,
        "base_model_relation": "adapter",
        "license": "other",
        "license_name": "small-terms",
        "license_link": f"{hub.url}/{BASE}/blob/main/LICENSE.md",
        "library_name": "peft",
        "pipeline_tag": "text-generation",
        "tags": ["spotfit", "lora"],
    }
    assert f"| `eval_loss` | {texts.column(run, 'eval_loss')[-1]:.4g} |" in card
    assert "| `train.lr` | `0.01` |" in card and "Count to" in card and base.sha in card
    assert_nothing_local(repo)
    names = run_its_code(card)
    assert_same_logits(names["model"], run / "model")
    assert not torch.allclose(names["model"](IDS).logits, AutoModelForCausalLM.from_pretrained("small")(IDS).logits)
    assert names["messages"]

    runs.train(*settings, "train.lora.merge=true")
    publish()
    assert [name for name in repo.files if "adapter" in name] == []  # transformers would load that in its place
    assert front_matter(card_of(hub))["base_model_relation"] == "finetune"
    assert_same_logits(run_its_code(card_of(hub))["model"], run / "model")


def test_an_adapter_on_a_local_model_names_no_path_and_guesses_no_licence(hub, base, caplog):
    run = runs.train(*texts.LANGUAGE, *BRIEFLY, "model=small", "train.method=lora")
    stored = (run / "model/adapter_config.json").read_text()
    publish()
    assert os.getcwd() in stored == (run / "model/adapter_config.json").read_text()
    assert_nothing_local(hub.repos[NAME])
    assert not {"base_model", "license"} & front_matter(card_of(hub)).keys()
    assert "is unknown" in card_of(hub) and "name it with --base" in caplog.text
    assert_same_logits(run_its_code(card_of(hub), ("path/to/the/base", "small"))["model"], run / "model")

    with pytest.raises(SpotfitError, match="--base: the Hub shows no model maker/smal"):
        publish(base="maker/smal")
    publish(base=BASE)
    assert json.loads(hub.repos[NAME].files["adapter_config.json"])["base_model_name_or_path"] == BASE
    assert front_matter(card_of(hub))["license_name"] == "small-terms"


def test_preferences_after_an_earlier_run_have_their_rewards_and_the_first_bases_licence(hub, base):
    settings = (*texts.LANGUAGE, *BRIEFLY, "preview.steps=0")
    first = runs.train(*settings, f"model={BASE}", "name=first")
    texts.jsonl([{"prompt": f"Is {number} so?", "chosen": "Yes.", "rejected": "Never."} for number in range(12)])
    run = runs.train(*settings, "task=preference", f"model={first}", "train.method=lora", "data.holdout=0.3")
    publish()
    keys = front_matter(card_of(hub))
    assert "dpo" in keys["tags"] and "| `preference.beta` | `0.1` |" in card_of(hub)
    for score in ("reward_margin", "eval_reward_accuracy"):
        assert f"| `{score}` | {texts.column(run, score)[-1]:.4g} |" in card_of(hub)
    assert keys["license_name"] == "small-terms"
    assert "base_model" not in keys, "this adapter does not belong on that model"
    assert "by way of an earlier fine-tune" in card_of(hub)
    assert_nothing_local(hub.repos[NAME])


@pytest.mark.parametrize("merge", [False, True])
def test_new_tokens_on_a_model_with_a_vision_tower_load_by_the_card(hub, merge):
    texts.jsonl([texts.chat("<call> now", "<call>")] * 4)
    hub.add(BASE, multimodal_model("mistral3"))
    lora = ("train.method=lora", f"train.lora.merge={merge}", "data.new_tokens=<call>")
    run = runs.train(*texts.LANGUAGE, *BRIEFLY, f"model={BASE}", *lora, "preview.tokens=8", "preview.prompts=Hello!")
    publish()
    names = run_its_code(card_of(hub), ("=64", "=8"))
    (preview,) = (json.loads(file.read_text()) for file in run.glob("samples/*.json"))
    assert names["tokenizer"].decode(names["output"][0]) == preview["prompt"] + preview["reply"]


def test_a_classifier_loads_by_its_card_and_its_labels_stay_text(hub):
    labels = {"ays": "/Arts/a|b", "bees": "<b>*x*</b>"}
    texts.jsonl([row | {"label": labels[row["label"]]} for row in texts.labelled()])
    run = runs.train(*texts.CLASSIFIER, *BRIEFLY, "data.holdout=0.4")
    publish(public=True)
    card = card_of(hub)
    assert not hub.repos[NAME].is_private
    assert front_matter(card)["pipeline_tag"] == "text-classification"
    assert f"| `accuracy` | {texts.column(run, 'accuracy')[-1]:.4g} |" in card
    for cell in ("/Arts/a|b", "&lt;b&gt;*x*&lt;/b&gt;"):
        assert f"<td><code>{cell}</code></td>" in rendered(card)
    assert_nothing_local(hub.repos[NAME])
    given = run_its_code(card)["classify"]("aaa")
    assert given == pipeline("text-classification", str(run / "model"), top_k=None)("aaa")
    assert {each["label"] for each in given[0]} == set(labels.values())


def test_a_picture_lora_loses_its_local_base_and_draws_by_its_card(hub):
    from train.diffusion.families.sd3.tiny_sd3 import tiny_model

    data.shards("shards", [4])
    hub.add(BASE, tiny_model())
    run = runs.train(*BRIEFLY, f"model={tiny_model()}", "train.method=lora", "data.trigger=ohwx", "preview.steps=1")
    publish(base=BASE)
    repo, card, keys = hub.repos[NAME], card_of(hub), front_matter(card_of(hub))
    assert (keys["instance_prompt"], keys["pipeline_tag"], keys["base_model"]) == ("ohwx", "text-to-image", BASE)
    assert [each["output"]["url"] in repo.files for each in keys["widget"]] == [True, True]
    assert_nothing_local(repo)
    for file in (run / "model").glob("*.safetensors"):
        assert os.environ["SPOTFIT_CACHE"].encode() in file.read_bytes()
        torch.testing.assert_close(load(repo.files[file.name]), load_file(file), rtol=0, atol=0)
    names = run_its_code(card)
    assert names["pipeline"].get_active_adapters() and names["picture"].size == (32, 32)


def test_a_snapshot_of_an_unfinished_pipeline_is_sent_with_its_frozen_parts(hub):
    data.shards("shards", [4])
    runs.train_until_evicted(1, "train.steps=2", "checkpoint.snapshot_every=1", "sd3.t5=false")
    with pytest.raises(SpotfitError, match=r"has not finished: its state is interrupted(.|\n)*--step latest"):
        publish()
    assert hub.repos == {}
    publish(step="latest")
    assert "had not finished" in card_of(hub)
    assert_nothing_local(hub.repos[NAME])
    assert run_its_code(card_of(hub), ("steps=20", "steps=1"))["picture"].size == (32, 32)


def test_a_run_of_the_first_release_is_published(hub):
    run = Path(shutil.copytree(ROOT / "tests/compatibility/format-1/runs/sd3", "runs/sd3"))
    publish(run, step="2")
    files = hub.repos["ada/sd3"].files
    assert files["sd3-comfyui.safetensors"] == (run / "snapshots/step-00000002/sd3-comfyui.safetensors").read_bytes()
    assert "previews/0.png" in files and b"/project" not in b"".join(files.values())
