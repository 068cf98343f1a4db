import json
import os

import pytest

from spotfit.inputs.text_files import list_texts
from spotfit.remote.shipment import Shipment
from spotfit.storage.store import Folder
from tests.support import data, runs

CARD = """---
configs:
- {config_name: en, data_files: [{split: train, path: en/a.*}, {split: test, path: en/b.*}]}
- {config_name: fr, data_files: fr/*}
---"""
STATE = json.dumps({"_data_files": [{"filename": "data-0.arrow"}]})
CONTENTS = {"README.md": CARD, "train/state.json": STATE, "test/state.json": STATE}
PART = "-00000-of-00001.parquet"


def listed(location, key="data.source"):
    listing = list_texts(os.path.abspath(location), {}, key)
    return [os.path.relpath(shard.name, "rows") for shard in listing.shards], " ".join(listing.remarks.sentences())


def folder(names):
    data.files("rows", {name: CONTENTS.get(name, "x") for name in names.split()})


@pytest.mark.parametrize(
    ("used", "named", "litter"),
    [
        ("a.jsonl b.jsonl", "", "README.md LICENSE dataset_info.json .gitattributes load.py cache-1f.arrow"),
        ("state.csv", "notes.md a.png", ""),
        ("train.csv", "test.csv sample_submission.csv all.zip", ""),
        ("train.csv", "test/a.csv", ""),
        ("data.train", "data.valid data.test", ""),
        ("reviews.csv", "test.csv", ""),
        ("reviews.csv", "reviews_test.csv", ""),
        ("ml.jsonl unit_test_writing.jsonl web-dev.jsonl", "", ""),
        ("a.txt b.txt night-train.txt", "", ""),
        (f"data/train{PART}", f"data/test{PART} raw/train.csv", ""),
        (f"data/train_sft{PART}", f"data/test_sft{PART}", "LICENSE"),
        (f"data/en{PART} data/fr{PART}", f"data/test{PART}", "LICENSE"),
        ("a.jsonl", "a.csv a.jsonl.gz", ""),
        ("json/a.json", "csv/a.csv", ""),
        ("a.xlsx", "", "~$a.xlsx"),
        ("a.csv", "notes.xlsx", ""),
        ("a.zip", "", ""),
        ("en/a.csv", "en/b.csv fr extra.csv", "README.md fr/a.csv"),
        ("train/data-0.arrow", "test/data-0.arrow", "train/state.json test/state.json train/cache-1.arrow"),
    ],
)
def test_every_file_is_used_or_named_or_litter(used, named, litter):
    folder(f"{used} {named.replace(' fr ', ' ')} {litter}")
    names, said = listed("rows")
    assert names == used.split()
    assert all(name in said for name in named.split())
    assert bool(said) == bool(named)
    assert not any(name in said for name in litter.split())


@pytest.mark.parametrize(
    ("names", "scored"),
    [
        ("train.csv eval.csv test.csv", "eval.csv"),
        ("train.csv dev.csv test/a.csv", "dev.csv"),
        ("train.csv test.csv", "test.csv"),
        ("README.md en/a.csv en/b.csv", "en/b.csv"),
    ],
)
def test_validation_takes_its_own_split(names, scored):
    folder(names)
    assert listed("rows", "data.validation")[0] == [scored]


@pytest.mark.parametrize(
    ("names", "location", "said"),
    [
        ("en/train.csv fr/train.csv", "rows", "configurations"),
        ("a.csv b.jsonl", "rows", "several formats"),
        ("train.csv train.jsonl", "rows/*", "several formats"),
    ],
)
def test_files_that_may_hold_the_same_rows_are_warned_of(names, location, said):
    folder(names)
    used, warnings = listed(location)
    assert used == names.split()
    assert said in warnings


def test_another_machine_reads_the_files_that_were_chosen_here():
    folder("test.csv b.xlsx c.zip d.dat")
    root = os.path.abspath("store")
    recipe = runs.recipe("task=causal-lm", "data.source='rows/{test.csv,b.xlsx,c.zip,d.dat}'")
    (shipment := Shipment(recipe, root, root)).send(Folder(root))
    names, said = listed(shipment.recipe.data.source[0].path)
    assert ([name.rpartition("-")[2] for name in names], said) == (["test.csv", "b.xlsx", "c.zip", "d.dat"], "")


@pytest.mark.parametrize(
    ("configs", "used"),
    [
        ("{config_name: default, data_files: '**'}", "en/test.csv en/train.csv fr/train.csv"),
        ("{config_name: fr, data_dir: fr}, {config_name: default, data_dir: en}", "en/train.csv"),
    ],
)
def test_a_cards_patterns_and_folders_take_only_data(configs, used):
    folder("dataset_infos.json en/test.csv en/train.csv fr/train.csv")
    data.files("rows", {"README.md": f"---\nconfigs: [{configs}]\n---"})
    assert listed("rows")[0] == used.split()
