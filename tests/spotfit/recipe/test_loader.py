import os
from pathlib import Path

import pytest

from spotfit.errors import SpotfitError
from spotfit.recipe import load_recipe
from spotfit.recipe.changes import public_settings
from spotfit.recipe.loader import shipped_recipes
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
