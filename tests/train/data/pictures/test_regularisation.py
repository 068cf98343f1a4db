"""Regularisation pictures: a source with `trigger: false`, and a kohya project's `reg/`."""

import tarfile
from collections import Counter
from pathlib import Path

import pytest
from PIL import Image

from spotfit.errors import SpotfitError
from spotfit.remote.shipment import Shipment
from spotfit.specs.source_accounts import check_by_names
from spotfit.specs.task_spec import spec_of
from tests.support import data, runs
from tests.support.indexed_pictures import indexed, write
from tests.support.planned_pictures import loaded, recipe_for
from train.data.data_kind import kind_of
from train.launch.frozen_data import freeze

PROJECT = {"img/3_dog/a.png": data.picture(0), "reg/1_dog/a.png": data.picture(1), "reg/1_dog/b.png": data.picture(2)}
PROJECT["reg/1_dog/b.txt"] = "a [trigger] poodle"


@pytest.mark.parametrize(
    ("text", "source", "wanted"),
    [
        ("a dog", "", "a dog"),
        ("[trigger], a [TRIGGER] dog", "", "a dog"),
        (None, ", caption: 'a [trigger] dog'", "a dog"),
        (None, "", "<no caption for a regularisation picture>"),
    ],
)
def test_a_source_without_the_trigger_never_gets_it(text, source, wanted):
    write(["a.png"], {"a.txt": text} if text else {})
    assert indexed("data.trigger=ohwx").captions["a"].startswith(("ohwx", "a ohwx"))
    found = indexed("data.trigger=ohwx", f"data.source=[{{path: photos, trigger: false{source}}}]")
    assert (found.captions, found.warnings) == ({"a": wanted}, [])


def test_a_trigger_where_it_seems_unwanted_is_warned_of():
    write(["a.png"], {"a.txt": "ohwx dog"}, root="reg")
    assert indexed("data.trigger=ohwx", "data.source=reg").said("give it `trigger: false`")
    assert indexed("data.trigger=ohwx", "data.source=[{path: reg, trigger: false}]").said("spell out the trigger")


@pytest.mark.parametrize("form", ["folder", "zip", "packed", "shipped"])
def test_kohyas_reg_folder_is_trained_without_the_trigger(form):
    samples = loaded(recipe_for(form, PROJECT, "data.trigger=ohwx"))
    assert Counter(sample.caption for sample in samples) == {"ohwx, dog": 3, "dog": 1, "a poodle": 1}


def test_the_balance_is_told():
    data.files("photos", PROJECT)
    assert indexed("data.trigger=ohwx").said("an epoch holds 2 of them beside 3 others")


@pytest.mark.parametrize("form", ["folder", "zip"])
def test_a_run_that_began_without_them_keeps_its_samples(form):
    recipe = recipe_for(form, PROJECT)
    shards = spec_of(recipe).data.shards(recipe.data.source, skips_regularisation=True)
    (staged,) = kind_of(recipe, Path("scratch").absolute()).dataset(shards).stage([0]).values()
    assert staged.rows["key"].to_pylist() == ["img/3_dog/a"]


def test_such_a_run_keeps_the_name_of_its_upload():
    data.files("photos", {"img/3_dog/a.png": "1", "img/3_dog/a_mask.png": "2", "reg/1_dog/a.png": "3"})
    shipment = Shipment(runs.recipe("data.source=photos"), "/there", "/scratch", skips_regularisation=True)
    assert shipment.parcels[0].key == "uploads/2935fd691331b5766b3d9414161bfa2b"


def test_previews_take_no_prompt_from_them():
    many = {f"reg/9_dog/{number}.png": data.picture(number) for number in range(9)}
    recipe = recipe_for("folder", many | {"img/1_dog/a.png": data.picture()}, "data.trigger=ohwx")
    dataset = runs.dataset(recipe)
    frozen = freeze(dataset.grouping, dataset, dataset.open(0, 0, dataset.windows(0)), None)
    assert frozen.preview_prompts == ["ohwx, dog"]


def test_a_packed_project_has_the_same_members_in_every_sample():
    photo = data.encoded(Image.new("RGB", (64, 64), "white"), "JPEG")
    files = {"img/3_dog/a.png": data.picture(0), "img/3_dog/a_mask.jpg": photo, "reg/1_dog/b.jpg": photo}
    recipe = recipe_for("packed", files, "data.trigger=ohwx", "data.masks=true")
    with tarfile.open(next(Path("shards").glob("*.tar"))) as tar:
        kinds = Counter(name.partition(".")[2] for name in tar.getnames())
    assert kinds == dict.fromkeys(["png", "mask.png", "txt", "repeats", "spotfit"], 2)
    seen = Counter((sample.caption, sample.mask is not None) for sample in loaded(recipe))
    assert seen == {("ohwx, dog", True): 3, ("dog", False): 1}


def test_a_holdout_with_only_one_photo_of_the_subject_is_refused_by_the_names():
    def check(files):
        recipe = recipe_for("folder", files, "data.holdout=0.1")
        check_by_names(recipe.data, spec_of(recipe).data.shards(recipe.data.source))

    with pytest.raises(SpotfitError, match="leaves no picture to score"):
        check(PROJECT)
    check({"img/3_dog/b.png": data.picture(3)})
