"""`data.holdout` for pictures."""

import pytest

from spotfit.errors import SpotfitError
from tests.support import data, runs
from tests.support.planned_pictures import loaded, recipe_for


def photos(count, folder="3_dog", first=0):
    return {f"{folder}/{number}.png": data.picture(number, (48, 48)) for number in range(first, first + count)}


def scored(recipe):
    return loaded(recipe, data=recipe.data.as_scored(), held_out=True)


@pytest.mark.parametrize(("count", "share", "wanted"), [(20, 0.1, 2), (20, 0.01, 1), (2, 0.5, 1), (9, 0.5, 4)])
def test_the_share_is_scored_once_and_never_trained(count, share, wanted):
    files = photos(count, "img/3_dog") | photos(5, "reg/1_dog", first=100)
    recipe = recipe_for("folder", files, f"data.validation={share}", "data.resolution=[32, 48]", "data.flip=true")
    held, trained = scored(recipe), {each.id.key for each in loaded(recipe, epochs=2)}
    assert [(each.size, each.is_flipped, each.id.key[:3]) for each in held] == [((48, 48), False, "img")] * wanted
    assert len(trained) == count + 5 - wanted and trained.isdisjoint(each.id.key for each in held)


def test_the_same_pictures_are_held_out_in_any_shards_and_with_any_seed():
    for name, picture in photos(10).items():
        data.tar(f"tars/{name[-5]}.tar", {name: picture})
    recipes = [recipe_for(form, photos(10), "data.holdout=0.2") for form in ("folder", "shipped")]
    recipes.append(
        runs.recipe("data.source=tars", "data.holdout=0.2", "data.trigger=t", "data.window=1", "train.seed=5")
    )
    (keys,) = {frozenset(each.id.key for each in scored(recipe)) for recipe in recipes}
    found = runs.inspected("data.source=photos", "data.holdout=0.2")
    assert (found.usable, found.held_out) == (10, 2)
    assert {line["key"] for line in runs.lines("seen/samples.jsonl") if line.get("held_out")} == keys


def test_copies_fall_on_one_side():
    copies = {name.replace("3_dog", "1_copy"): picture for name, picture in photos(5).items()}
    held = scored(recipe_for("folder", photos(5) | copies, "data.holdout=0.1"))
    assert len(held) == 2 and held[0].picture_id == held[1].picture_id


def test_large_data_is_held_out_by_chance(monkeypatch):
    monkeypatch.setattr("train.data.dataset.WINDOW_BYTES", 0)
    assert 10 < len(scored(recipe_for("folder", photos(100), "data.holdout=0.2"))) < 30


def test_a_small_source_beside_much_regularisation_still_gives_its_share(monkeypatch):
    monkeypatch.setattr("train.data.dataset.MAX_WINDOW", 2)
    data.files("photos", photos(10))
    data.shards("class", [1] * 4)
    sources = "data.source=[photos, {path: class, trigger: false}]"
    assert len(scored(runs.recipe(sources, "data.holdout=0.01"))) == 1


def test_nothing_to_score_is_refused():
    data.files("photos", photos(1))
    assert "no picture to score" in runs.inspected("data.source=photos", "data.holdout=0.1", glance=True).refusal
    with pytest.raises(SpotfitError, match="no picture to score"):
        runs.train("data.source=photos", "data.holdout=0.1")
