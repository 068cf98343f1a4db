import pytest

from spotfit.recipe.schema import Data
from train.data.pictures.captions import Captioner, caption_for_epoch
from train.data.pictures.picture_records import Record


def caption(text=None, row=(), **settings):
    return Captioner(Data(source="x", **settings)).caption(Record("key", caption=text), dict(row), None, {})


def test_a_template_only_looks_fields_up():
    row = {"title": "{secret} $HOME"}
    assert caption(row=row, caption="{{{title}}} {title.__class__} {title!r}") == "{{secret} $HOME}"


def test_an_empty_field_leaves_no_stray_comma():
    assert caption(row={"a": "", "b": "x", "c": None, "d": "y"}, caption="{a}, {b}, {c}, {d}") == "x, y"


@pytest.mark.parametrize(
    ("text", "wanted"), [(None, "sks"), ("a cat", "sks, a cat"), ("sks cat", "sks cat"), ("skse", "sks, skse")]
)
def test_the_trigger_goes_first_once(text, wanted):
    assert caption(text, trigger="sks") == wanted


def test_tags_are_shuffled_and_dropped_by_seed_behind_those_that_stay():
    tags = Data(source="x", tags={"shuffle": True, "dropout": 0.25, "keep_first": 1}).tags
    marked = caption(row={"title": "T", "tags": "a_a1 b c d e"}, caption="{title}, {tags}", tags=tags, trigger="sks")
    drawn = [caption_for_epoch(marked, tags, seed).split(", ") for seed in range(400)]
    assert drawn == [caption_for_epoch(marked, tags, seed).split(", ") for seed in range(400)]
    assert all(each[:3] == ["sks", "T", "a a1"] and set(each[3:]) <= set("bcde") for each in drawn)
    assert sum(len(each) - 3 for each in drawn) / 1600 == pytest.approx(0.75, abs=0.04)
    assert len({tuple(each) for each in drawn if len(each) == 7}) > 20
