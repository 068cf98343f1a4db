import os
from pathlib import Path

import pytest

from spotfit.errors import SpotfitError
from spotfit.recipe import load_recipe
from spotfit.recipe.changes import public_settings
from spotfit.recipe.loader import shipped_recipes
from spotfit.recipe.sweeps import swept_recipes
from tests.support import data

CLEAN = "name: café\nmodel: tiny\ndata:\n  source: shards\n  trigger: no\n  key: 0010\ntrain:\n  lr: 1e-4\n"


def load(content=CLEAN, *overrides):
    data.files(".", {"sub/r.yaml": content})
    return load_recipe("sub/r.yaml", overrides)


@pytest.mark.parametrize("name", shipped_recipes())
def test_every_shipped_recipe_loads(name):
    assert load_recipe(name).output == os.path.abspath("runs")


def test_paths_are_relative_to_the_recipe_and_text_stays_text():
    recipe = load()
    assert recipe.data.source[0].path == os.path.abspath("sub/shards")
    assert (recipe.data.trigger, recipe.data.key, recipe.train.lr) == ("no", "0010", 1e-4)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        f"---\n\n{CLEAN}checkpoint:\n  # keep: 3\n",
    ],
)
def test_a_recipe_as_editors_save_it(saved):
    assert load(saved) == load()


def test_all_errors_come_at_once_with_suggestions():
    with pytest.raises(SpotfitError) as error:
        load(CLEAN + "  batchsize: 4\n  method: lorra\n  epochs: 0\nresolution: 512\n")
    assert str(error.value).count("sub/r.yaml: ") == 4
    for hint in ("Did you mean train.batch_size?", "Did you mean lora?", "Did you mean data.resolution?"):
        assert hint in str(error.value)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", "holds no `key: value`"),
        (CLEAN + "\tseed: 1\n", "line 9"),
        (CLEAN + "  lr: 1\n", "lr is set twice"),
        (CLEAN.replace("no\n", "{title}\n"), "Put it in quotes"),
        (CLEAN.replace("café", "../up"), "name must be"),
        (CLEAN.replace("1e-4", "nan"), "train.lr is nan"),
        ("a: &a [*a]\n", "nested without end"),
    ],
)
def test_a_wrong_recipe_says_where_and_why(content, said):
    with pytest.raises(SpotfitError, match=said):
        load(content)


def test_set_takes_templates_lists_and_null():
    recipe = load(CLEAN, "data.caption={title}, {tags}", "data.source=[a, s3://b/c]", "data.trigger=null")
    assert (recipe.data.caption, recipe.data.source[1].path, recipe.data.trigger) == (
        "{title}, {tags}",
        "s3://b/c",
        None,
    )


def test_the_default_is_spotfit_yaml_else_the_demo():
    assert load_recipe().name == "demo"
    Path("spotfit.yaml").write_text(CLEAN)
    assert load_recipe().name == "café"


def test_a_stored_recipe_holds_no_signature():
    recipe = load(CLEAN, "data.source=https://me:SECRET@host/a.tar?sig=SECRET", "data.metadata=https://host/t?k=SECRET")
    assert "SECRET" not in str(public_settings(recipe))


@pytest.mark.parametrize("source", ["shards", "[shards]", "{path: shards}", "[{path: shards}]"])
def test_set_reaches_the_only_source(source):
    (found,) = load(CLEAN.replace("shards", source), "data.source.trigger=false").data.source
    assert (found.path, found.trigger) == (os.path.abspath("sub/shards"), False)


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("data.source.trigger=false", "data.source lists several sources"),
        ("preview.width=512", "Did you mean preview.size?"),
        ("preview.resolution=512", "Did you mean preview.size?"),
        ("train.ema_decay=0.9", "Did you mean train.ema?"),
        ("train.ema=99", "a decay, such as 0.99"),
        ("data.holdout=10%", "a share, such as 0.1"),
        ("data.resolution=512,768", "a list such as [512, 1024]"),
        ("task=sdxl", "follows from `model`"),
    ],
)
def test_a_habit_from_another_trainer_gets_the_fix(setting, said):
    with pytest.raises(SpotfitError) as error:
        load(CLEAN.replace("shards", "[a, b]"), setting)
    assert said in str(error.value)


def test_an_empty_negative_prompt_is_none():
    assert load(CLEAN + "preview:\n  negative_prompt:\n") == load()


def test_a_list_is_one_value_of_a_sweep():
    recipes = swept_recipes("demo", [], ["data.resolution=[32, 64],48"])
    found = {recipe.name: recipe.data.resolutions for recipe in recipes}
    assert found == {"demo-resolution-32-64": [32, 64], "demo-resolution-48": [48]}
