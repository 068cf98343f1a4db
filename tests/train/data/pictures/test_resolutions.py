"""Several resolutions in a run, and flips."""

from collections import Counter

import numpy as np
import pytest

from spotfit.errors import SpotfitError
from spotfit.recipe import Recipe
from tests.support import data, runs
from tests.support.planned_pictures import loaded, recipe_for

FILES = {f"2_wall/{side}.png": data.picture(side, (side, side)) for side in (20, 40, 64)}
SEVERAL = "data.resolution=[48, 64, 32]"


def test_a_list_is_stored_as_its_largest_and_the_rest():
    recipe = runs.recipe(SEVERAL)
    assert (recipe.data.resolution, recipe.data.smaller_resolutions) == (64, [32, 48])
    assert Recipe.model_validate(recipe.model_dump(mode="json")) == recipe
    assert runs.recipe("data.resolution=[32]") == runs.recipe()


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("data.resolution=[30, 64]", "data.resolution is 30, but must be a multiple of 16"),
        ("data.resolution=[big]", "data.resolution is big"),
        ("data.smaller_resolutions=48", "List them all in data.resolution"),
    ],
)
def test_a_bad_resolution_is_named(setting, said):
    with pytest.raises(SpotfitError, match=said):
        runs.recipe(setting)


def test_an_epoch_holds_each_size_but_scales_a_picture_up_only_once():
    samples = loaded(recipe_for("folder", FILES, SEVERAL))
    sizes = {20: [32], 40: [32, 48], 64: [32, 48, 64]}
    wanted = {(f"2_wall/{own}", (side, side)): 2 for own in sizes for side in sizes[own]}
    assert Counter((each.id.key, each.size) for each in samples) == wanted
    assert len({each.seed for each in samples}) == 12
    found = runs.inspected("data.source=photos", SEVERAL)
    assert (found.usable, found.scaled_up, found.buckets) == (3, 2, {"32x32": 3, "48x48": 2, "64x64": 1})
    assert "not trained at those above it (2 pictures: 2_wall/20, 2_wall/40)" in "".join(found.warnings)


def test_a_flip_mirrors_half_of_the_samples_and_moves_no_other_draw():
    settings = ("data.crop=random", "data.buckets=false", "data.caption_dropout=0.5")
    files = {"100_wall/a.png": data.picture(size=(64, 32))}
    plain, flipped = (loaded(recipe_for("folder", files, *settings, f"data.flip={on}")) for on in (False, True))
    assert 35 < sum(each.is_flipped for each in flipped) < 65
    for before, after in zip(plain, flipped, strict=True):
        left = before.framing.corner[0]
        assert (after.seed, after.drops_caption) == (before.seed, before.drops_caption)
        assert np.array_equal(after.pixels(), before.pixels()[:, :: -1 if after.is_flipped else 1])
        assert after.framing == ((64, 32), (32 - left if after.is_flipped else left, 0))
        assert (after.picture_id != before.picture_id) == after.is_flipped
