"""Only what the user typed as a pattern is one."""

from pathlib import Path

import pytest

from spotfit.errors import SpotfitError
from spotfit.inputs.shards import find_table
from spotfit.recipe import load_recipe
from spotfit.specs.task_spec import spec_of
from spotfit.storage.store import open_store
from spotfit.targets.container_mounts import read_paths
from tests.support import data

ODD_NAMES = ["Cats [v2]", "{a,b}", "{000..001}", "lone {", "a*", "a?", "-$HOME 100%20 'x\" a::b, #2"]
DECOYS = ["Cats v", "a", "b", "ab", "000", "001"]  # what those would match


def found(project, source, *overrides):
    data.files(project, {"r.yaml": "model: tiny"})
    recipe = load_recipe(f"./{project}/r.yaml", [f"data.source={source}", *overrides])
    return recipe, spec_of(recipe).data.shards(recipe.data.source)


@pytest.mark.parametrize("project", ODD_NAMES)
@pytest.mark.parametrize("source", ["shards", "shards/*.tar", "shards/{000..001}.tar", "**/00[01].tar", "~/s*/*.tar"])
def test_the_projects_folder_and_the_home_are_never_patterns(project, source, monkeypatch):
    for folder in (project, *DECOYS):
        data.files(folder, {"shards/000.tar": "", "shards/001.tar": "", "table.csv": ""})
    monkeypatch.setenv("HOME", str(here := Path(project).absolute()))
    recipe, shards = found(project, source, "data.metadata=*.csv")
    assert [shard.name for shard in shards] == [f"{here}/shards/000.tar", f"{here}/shards/001.tar"]
    assert find_table(recipe.data.metadata, {}).name == f"{here}/table.csv"
    assert set(read_paths(recipe, None)) <= {here, here / "shards"}


@pytest.mark.parametrize("project", ODD_NAMES)
def test_a_missing_source_is_not_looked_for_in_the_projects_neighbours(project):
    for folder in DECOYS:
        data.files(folder, {"shards/000.tar": ""})
    with pytest.raises(SpotfitError, match="does not exist") as error:
        found(project, "shards")
    assert f"{project}/shards" in str(error.value)


def test_the_keys_of_globbed_pictures_do_not_depend_on_the_projects_name():
    data.files("Cats [v2]/photos [old]", data.pairs("ab"))
    _, (shard,) = found("Cats [v2]", "photos [old]/*.jpg")
    assert [(sample.key, sample.caption) for sample in shard.pictures] == [("a", "a.txt"), ("b", "b.txt")]


def test_a_glob_that_matches_a_folder_and_its_files_takes_each_once():
    data.files("photos", data.pairs("ab"))
    _, (shard,) = found(".", "photos/**")
    assert [sample.key for sample in shard.pictures] == ["a", "b"]


@pytest.mark.parametrize(("source", "wanted"), [("texts", ["train"]), ("texts/*", ["test", "train"])])
def test_a_folder_of_text_gives_its_train_split_whatever_it_lies_in(source, wanted):
    data.files("Cats [v2]/texts", {"train.jsonl": "", "test.jsonl": ""})
    _, shards = found("Cats [v2]", source, "task=causal-lm")
    assert [Path(shard.name).stem for shard in shards] == wanted


def test_a_folder_of_a_hub_dataset_is_literal_where_it_exists(web):
    data.files("hub", {"v[2]/0.tar": "x", "v2/0.tar": "x"})
    web.publish("datasets/me/cats", "hub")
    _, shards = found(".", "hf://datasets/me/cats/v[2]/*.tar")
    assert [shard.name for shard in shards] == ["hf://datasets/me/cats/v[2]/0.tar"]


@pytest.mark.servers
def test_names_in_a_bucket_are_literal_where_they_exist(bucket):
    for decoy in DECOYS:
        open_store(bucket).write(f"{decoy}/0.tar", b"decoy")
    for name in ODD_NAMES:
        store, local = open_store(f"{bucket}/{name}"), data.files(name, {"0.tar": name}).absolute()
        store.upload(local / "0.tar", "0.tar")
        store.upload(local / "0.tar", f"more/{name}.tar")
        store.download(f"more/{name}.tar", local / name)
        assert (store.names(), (local / name).read_text()) == (["0.tar", f"more/{name}.tar"], name)
        assert [shard.name for shard in found(".", f"{store.location}/more/{name}.tar")[1]] == [
            f"{store.location}/more/{name}.tar"
        ]
        store.remove("more")
        for source in ("", "/*.tar", "/{0..0}.tar"):
            assert [shard.name for shard in found(".", store.location + source)[1]] == [f"{store.location}/0.tar"]
        store.remove("0.tar")
    assert open_store(bucket).names() == sorted(f"{decoy}/0.tar" for decoy in DECOYS)
