import json
from pathlib import Path

import pytest
import torch

from spotfit.backends.machine_choice import MachineChoice
from spotfit.errors import SpotfitError
from spotfit.recipe.schema import Lora
from spotfit.specs.cost_model import Setup
from spotfit.specs.model_lookup import find_model
from spotfit.specs.task_spec import spec_of
from spotfit.specs.text_checks import check_targets
from tests.support import runs
from tests.support.architectures import ARCHITECTURES, random_model
from tests.support.texts import CLASSIFIER, LANGUAGE, chats, jsonl
from train.language.lora_targets import chosen_targets
from train.language.model_survey import TABLE, table_text
from train.language.text_adapter import Adapter

MISTRAL3 = {"model_type": "mistral3", "text_config": {"model_type": "mistral"}}


def recipe_for(config, *settings, task=LANGUAGE):
    Path("model").mkdir(exist_ok=True)
    Path("model/config.json").write_text(json.dumps({"model_type": config} if isinstance(config, str) else config))
    return runs.recipe(*task, "model=./model", "train.method=lora", *settings)


@pytest.mark.slow
def test_the_table_is_that_of_the_installed_transformers():
    assert TABLE.read_text() == table_text(), "run: python -m train.language.model_survey"


@pytest.mark.parametrize(
    ("config", "task", "said"),
    [
        ("vit", LANGUAGE, r"\(vit\) cannot be loaded as a decoder"),
        ("bert", LANGUAGE, "as a decoder"),
        ("qwen2_audio", LANGUAGE, "as a decoder"),
        ({"model_type": "gemma3_text", "use_bidirectional_attention": True}, LANGUAGE, "as a decoder"),
        ({"model_type": "novel", "auto_map": {}}, LANGUAGE, "brings its own code"),
        (MISTRAL3, CLASSIFIER, "as a classifier"),
    ],
)
def test_a_model_that_the_trainer_cannot_load_is_refused_by_its_config(config, task, said):
    with pytest.raises(SpotfitError, match=said):
        find_model(recipe_for(config, task=task))


@pytest.mark.parametrize("check", [find_model, lambda recipe: spec_of(recipe).shape(recipe, offline=True)])
@pytest.mark.parametrize(
    ("config", "task", "target", "said"),
    [
        ("llama", LANGUAGE, "qproj", "Did you mean q_proj"),
        ("llama", LANGUAGE, "all_linear", "Did you mean all-linear"),
        ("llama", LANGUAGE, "self_atn.q_proj", "Did you mean self_attn.q_proj"),
        ("llama", LANGUAGE, "embed_tokens", "no layer embed_tokens"),
        ("phi3", LANGUAGE, "q_proj", "Did you mean qkv_proj"),
        (MISTRAL3, LANGUAGE, "w1", "no layer w1"),
        ("qwen3_vl", LANGUAGE, "linear_fc1", "its text part"),
        ("falcon_h1", LANGUAGE, "out_proj", "peft loads no"),
        ("distilbert", CLASSIFIER, "q_linear", "Did you mean q_lin"),
    ],
)
def test_a_wrong_target_is_refused_by_the_config(config, task, target, said, check):
    with pytest.raises(SpotfitError, match=said):
        check(recipe_for(config, f"train.lora.targets={target}", task=task))


def test_a_run_that_resumes_keeps_a_target_that_the_first_release_took():
    assert find_model(recipe_for("jamba", "train.lora.targets=dt_proj"), revision="frozen").kind == "folder"


@pytest.mark.parametrize("family", ARCHITECTURES)
def test_no_right_target_is_refused(family):
    with torch.device("meta"):
        model = random_model(family)
    layers, matrices = chosen_targets(model, Lora())
    check_targets(Lora(targets=["all-linear", "lm_head", *layers, *matrices]), model.config.to_dict())


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("qwen3_moe", ()),
        ("gpt_oss", ("train.lora.targets=all-linear", "train.lora.embeddings=true")),
        ("llama", ("data.new_tokens=[a,b]",)),
        ("gemma2", ("train.lora.embeddings=true",)),
    ],
)
def test_the_plan_counts_what_is_trained(family, settings):
    model = random_model(family).requires_grad_(False)
    recipe = recipe_for(model.config.to_dict(), *settings)
    adapter = Adapter(model, lora := recipe.train.lora)
    if settings:
        adapter.train_embeddings(None if lora.embeddings else [5, 6])
    trained = sum(each.numel() for each in model.parameters() if each.requires_grad)
    assert spec_of(recipe).shape(recipe).added_parameters(Setup(method="lora")) == trained


@pytest.mark.parametrize(("target", "counts"), [("q_proj", False), ("w2", True), ("mlp.experts", True)])
def test_the_plan_counts_experts_only_if_a_target_reaches_them(target, counts):
    recipe = recipe_for(random_model("mixtral").config.to_dict(), f"train.lora.targets={target}")
    assert bool(spec_of(recipe).shape(recipe).expert_sides) == counts


def test_a_run_of_the_first_release_is_not_sized_for_experts_that_it_does_not_adapt():
    recipe = recipe_for(random_model("mixtral").config.to_dict())
    new, stored = (MachineChoice.of(recipe, offline=True, as_first_read=each).workload for each in (False, True))
    assert new.shape.expert_sides > stored.shape.expert_sides == 0


def test_gemma_3n_is_refused_for_want_of_timm():
    assert "timm" not in (runs.ROOT / "requirements-dev.lock").read_text()
    with pytest.raises(SpotfitError, match="needs timm"):
        find_model(recipe_for({"model_type": "gemma3n"}))


def test_a_run_that_would_lose_an_earlier_adapters_embeddings_is_refused():
    jsonl(chats(2))
    runs.train(*LANGUAGE, "train.method=lora", "data.new_tokens=[ab]", "train.lora.embeddings=true", "preview.steps=0")
    for settings, said in (
        ((*LANGUAGE, "data.new_tokens=[cd,ab]"), "must begin with those that .* added: ab"),
        ((*LANGUAGE, "data.new_tokens=[ab,cd]", "train.method=lora"), "that would be lost"),
        ((*LANGUAGE, "train.method=lora", "train.lora.rank=8"), "is a LoRA of rank 16"),
        (CLASSIFIER, "Set train.lora.merge"),
    ):
        with pytest.raises(SpotfitError, match=said):
            find_model(runs.recipe(*settings, "model=runs/run", "name=further"))


@pytest.mark.parametrize(
    "config", [{"model_type": "gemma3n_text", "hidden_size_per_layer_input": 8}, {"model_type": "mllama"}]
)
def test_embeddings_that_cannot_grow_take_only_tokens_that_they_have(config):
    recipe = recipe_for(config, "data.new_tokens=[spare]")
    Path("model/tokenizer.json").write_text(json.dumps({"model": {"vocab": {"spare": 0}}}))
    find_model(recipe)
    with pytest.raises(SpotfitError, match="cannot grow"):
        find_model(recipe_for(config, "data.new_tokens=[other]"))
