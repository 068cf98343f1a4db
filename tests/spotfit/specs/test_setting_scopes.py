"""Settings that have no effect are named, and no others."""

import pytest

from spotfit.recipe.changes import public_recipe
from spotfit.recipe.loader import load_recipe, shipped_recipes
from spotfit.recipe.messages import all_keys, section_at
from spotfit.specs.setting_scopes import KEYS, scope_of
from spotfit.specs.task_spec import spec_of

LORA, LANGUAGE, CLASSIFIER, SCRIPT = "sd3-lora", "lm-7b-lora", "classifier", "script"


def idle(name, *settings):
    recipe = load_recipe(name, settings)
    return spec_of(recipe).idle_settings(recipe)


def test_every_key_says_which_tasks_read_it():
    keys = {key for key, _ in all_keys()}
    assert [key for key in keys if section_at(key.split(".")) is None and not scope_of(key)] == []
    listed = [key for group in KEYS.values() for key in group]
    assert set(listed) <= keys - {"data", "data.source", "data.validation"}
    assert len(listed) == len(set(listed))


@pytest.mark.parametrize("name", shipped_recipes())
def test_a_shipped_recipe_has_no_idle_setting_even_as_it_is_stored(name):
    assert idle(name) == []
    stored = public_recipe(load_recipe(name))
    assert spec_of(stored).idle_settings(stored) == []


@pytest.mark.parametrize(
    ("name", "settings", "sentence"),
    [
        (
            LANGUAGE,
            ["data.trigger=ohwx", "data.resolution=512", "data.source=[{path: a, caption: b}, {path: c, caption: d}]"],
            "data.source.caption, data.trigger and data.resolution have no effect with `task: causal-lm`. "
            "They are for pictures.",
        ),
        (LORA, ["data.max_length=77"], "data.max_length has no effect with `task: text-to-image`. It is for text."),
        (
            LORA,
            ["train.epochs=3"],
            "train.epochs has no effect, since train.steps is set, and decides the run's length.",
        ),
        (LANGUAGE, ["train.method=full"], "train.lora.alpha has no effect, since train.method is full."),
    ],
)
def test_the_sentence_names_the_keys_and_the_reason(name, settings, sentence):
    assert idle(name, *settings) == [sentence]


@pytest.mark.parametrize(
    ("name", "setting", "others"),
    [
        (LORA, "train.lora.merge=true", []),
        (LORA, "preview.tokens=9", []),
        (LORA, "script.file=mine.py", []),
        (LORA, "sd3.base=owner/name", []),
        (LORA, "data.tags.keep_first=1", []),
        (LORA, "data.key=name", ["data.source=shards/*.tar.gz"]),
        (LORA, "data.validation_samples=9", []),
        (LORA, "data.cache=ram", ["data.crop=random", "data.tags.shuffle=true"]),
        (LANGUAGE, "data.labels=[a, b]", []),
        (LANGUAGE, "data.blocklist=[a]", []),
        (LANGUAGE, "data.cache=ram", []),
        (LANGUAGE, "data.text=a", ["data.prompt=b", "data.completion=c"]),
        (LANGUAGE, "sd3.t5=false", []),
        (LANGUAGE, "preview.steps=5", []),
        (LANGUAGE, "preview.prompts=[a]", ["preview.steps=0"]),
        (CLASSIFIER, "data.chat_template={{ messages }}", []),
        (CLASSIFIER, "data.cache=ram", []),
        (CLASSIFIER, "preview.prompts=[a]", []),
        (SCRIPT, "train.lr=0.1", []),
        (SCRIPT, "data.holdout=0.1", []),
    ],
)
def test_an_idle_key_is_named(name, setting, others):
    (sentence,) = idle(name, setting, *others)
    assert sentence.startswith(f"{setting.partition('=')[0]} has no effect")


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        (LORA, ["data.tags.keep_first=1", "data.tags.dropout=0.1", "data.cache=ram"]),
        (LORA, ["data.key=name", "data.source=a.parquet"]),
        (LORA, ["data.key=name", "data.source=a.tar", "data.metadata=a.csv"]),
        (LORA, ["model=./mine.safetensors", "sd3.base=owner/name"]),
        (LORA, ["sd3.t5=false", "sd3.t5_length=77"]),  # the length of the zeros that stand in for T5
        (LANGUAGE, ["preview.steps=0", "data.validation_samples=9", "data.resolution=1024"]),
        (CLASSIFIER, ["train.method=head", "data.cache=ram", "data.text_pair=b"]),
        (SCRIPT, ["train.precision=fp32", "train.steps=9", "checkpoint.keep=5", "log.wandb=mine", "data.source=a"]),
    ],
)
def test_a_key_that_has_an_effect_is_not_named(name, settings):
    assert idle(name, *settings) == []


@pytest.mark.parametrize(
    ("setting", "warnings"), [("preview.size=2048", 1), ("preview.size=1024x1536", 0), ("data.trigger=false", 1)]
)
def test_a_setting_that_may_not_do_what_is_meant_is_warned_of(setting, warnings):
    assert [each.split()[0] for each in idle(LORA, setting)] == [setting.partition("=")[0]] * warnings
