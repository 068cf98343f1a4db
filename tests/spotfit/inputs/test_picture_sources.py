"""Which files of a source become its shards."""

import json
import os

import pytest

from spotfit.errors import SpotfitError
from spotfit.recipe.schema import Source
from spotfit.specs.data_specs import PictureFiles
from tests.support import data

CARD = """---
configs:
- config_name: large
  data_files: large/*.parquet
- config_name: small
  default: true
  data_files:
  - {split: train, path: small/a-*}
  - {split: test, path: [small/b-*]}
---
"""


def listed(files, source="set", key="data.source", **settings):
    data.files("set", files if isinstance(files, dict) else dict.fromkeys(files.split(), "x"))
    (listing,) = PictureFiles().listings([Source(path=os.path.abspath(source), **settings)], key=key)
    return listing


def used(listing):
    return " ".join(os.path.relpath(path, "set") for shard in listing.shards for path in shard.local_paths())


@pytest.mark.parametrize(
    ("files", "wanted", "named"),
    [
        ("README.md banner.png assets/x.png data/train-00000-of-00001.parquet", "data/train-00000-of-00001.parquet", 2),
        ("README.md train.parquet test.parquet", "train.parquet", 1),
        ("README.md images/a.png train.parquet", "images/a.png", 0),
        ("README.md a.png b.png old/backup.zip", "a.png b.png", 1),
        ("README.md a.png b.png meta/scores.parquet", "a.png b.png", 0),
        ("README.md banner.png rows.parquet", "rows.parquet", 1),
        ("README.md a.png b.png train.parquet", "a.png b.png", 0),
        ({"README.md": "![](a.png)", "a.png": "", "b.png": "", "train.parquet": ""}, "train.parquet", 2),
        ("a.png captions.parquet", "a.png", 0),
        ("a.png backup.zip", "a.png", 1),
        ("one.zip two.zip", "one.zip two.zip", 0),
        ("train/0.tar val/0.tar", "train/0.tar", 1),
        ("train-0.tar extra-0.tar", "extra-0.tar train-0.tar", 0),
        ("00000.tar 00000.parquet 00000_stats.json", "00000.tar", 0),
        ("0.tar a.png", "0.tar", 1),
    ],
)
def test_the_shards_or_the_pictures_that_are_meant(files, wanted, named):
    listing = listed(files)
    assert used(listing) == wanted
    assert sum(map(listing.remarks.count, listing.remarks)) == named


def test_a_card_names_its_default_configuration_and_splits():
    files = {"README.md": CARD} | dict.fromkeys(["large/a.parquet", "small/a-0.parquet", "small/b-0.parquet"], "x")
    listing = listed(files)
    assert (used(listing), listing.is_inferred) == ("small/a-0.parquet", True)
    assert "small is used, and others are left out (large)" in listing.remarks.sentences()[0]
    assert used(listed(files, key="data.validation")) == "small/b-0.parquet"


@pytest.mark.parametrize("card", ["# Cats", "---\nconfigs: [\n---", "---\nconfigs: 3\n---", "---\n- a\n---", CARD])
def test_a_card_that_names_no_files_changes_nothing(card):
    assert used(listed({"README.md": card, "a.png": "x"})) == "a.png"


def test_a_saved_dataset_gives_its_splits_files_and_not_its_caches():
    from datasets import Dataset, DatasetDict

    rows = Dataset.from_dict({"text": ["a", "b"]})
    DatasetDict(train=rows, test=rows).save_to_disk("set", num_shards={"train": 2, "test": 1})
    listing = listed({"train/cache-0123abcd.arrow": "x"})
    assert used(listing) == "train/data-00000-of-00002.arrow train/data-00001-of-00002.arrow"
    assert len(listing.remarks.sentences()) == 1

    os.remove("set/train/data-00001-of-00002.arrow")
    with pytest.raises(SpotfitError, match=r"lacks train/data-00001-of-00002\.arrow"):
        listed({})
    with pytest.raises(SpotfitError, match=r"state\.json is damaged"):
        listed({"train/state.json": json.dumps([])})


@pytest.mark.parametrize("source", ["set", "set/*/*.png", "set/**"])
def test_an_image_folders_table_comes_with_its_pictures_once_each(source):
    listing = listed("cats/a.png cats/metadata.jsonl", source)
    assert used(listing) == "cats/a.png"
    assert [table.folder for table in listing.shards[0].tables] == ["cats"]


@pytest.mark.parametrize(("settings", "repeats"), [({}, 10), ({"repeats": 10}, 1), ({"caption": "a cat"}, 1)])
def test_a_sources_own_settings_take_the_place_of_its_folders_name(settings, repeats):
    assert listed("10_cat/a.png", "set/10_cat", **settings).shards[0].pictures[0].repeats == repeats


def test_the_table_above_a_folder_of_bare_pictures_is_pointed_out():
    assert listed("images/a.png metadata.csv", "set/images").other_tables == [os.path.abspath("set/metadata.csv")]


def test_a_folder_with_no_pictures_says_what_it_holds():
    with pytest.raises(SpotfitError, match=r"(?s)holds no pictures.*RAW files.*a\.nef.*export them"):
        listed("a.nef")
