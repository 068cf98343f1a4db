"""Whatever happens to scratch between two starts, the next one trains on the same data."""

import gzip
import shutil
from itertools import cycle
from pathlib import Path

import pytest

from spotfit.errors import TransientError
from spotfit.inputs.demo import demo_shards
from spotfit.inputs.shards import find_table
from spotfit.specs.task_spec import spec_of
from spotfit.storage.files import list_files
from spotfit.storage.transfers import download
from tests.support import data, runs, texts
from train.data.data_kind import kind_of
from train.data.shared_indexes import SharedIndexes
from train.diffusion.encoded_samples import EncodedSamples
from train.language.tiny_text import tiny_decoder


def flip(path):
    """Flips a bit in every 16 bytes, so that some flip lands in what is trained on."""
    content = bytearray(path.read_bytes())
    content[8::16] = bytes(byte ^ 1 for byte in content[8::16])
    path.write_bytes(content)


DAMAGE = {
    "removed": Path.unlink,
    "cut": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "flipped": flip,
}


def files_in(folder):
    return sorted(path for path in Path(folder).rglob("*") if path.is_file() and path.stat().st_size)


def staged(recipe):
    """Every sample's row of its index and its bytes, as a new start finds them."""
    table = find_table(recipe.data.metadata, {})
    kind = kind_of(recipe, Path("scratch").absolute(), table and table.file)
    dataset = kind.dataset(spec_of(recipe).data.shards(recipe.data.source))
    shards = dataset.stage(range(len(dataset.shards))).values()
    return [(shard.row(at), shard.read(shard.row(at))) for shard in shards for at in shard.usable]


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
@pytest.mark.parametrize("kind", ["pictures", "texts"])
def test_any_damaged_file_of_a_shard_or_a_table_is_made_again(kind, damage, web):
    data.tar("shards/0.tar", data.pairs("ab") | {"c.jpg.gz": gzip.compress(data.picture())})
    data.tar("shards/1.tar.gz", data.pairs("de"), "w:gz")
    data.files("shards", {"titles.csv": "id,title\n" + "".join(f"{key},about {key}\n" for key in "abcde")})
    texts.jsonl(texts.chats(5), "shards/rows.jsonl")
    web.serve("shards")
    if kind == "texts":
        recipe = runs.recipe("task=causal-lm", f"data.source={web.url}/rows.jsonl")
    else:
        source = f"data.source=[{web.url}/0.tar, shards/1.tar.gz]"
        recipe = runs.recipe(source, f"data.metadata={web.url}/titles.csv", "data.caption={title}")
    wanted = staged(recipe)
    assert len(wanted) == 5
    for path in files_in("scratch"):
        damage(path)
        if "tables" in path.parts:  # the table is read only to make an index
            shutil.rmtree("scratch/shards")
        assert staged(recipe) == wanted, path


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_index_from_another_node_is_made_again(damage):
    recipe = runs.recipe("task=causal-lm", f"data.source={texts.jsonl(texts.chats(5))}")

    def rows_on(scratch):
        dataset = runs.dataset(recipe, scratch)
        dataset.stager.shared = SharedIndexes(recipe.run_location, 0, 1)
        shard = dataset.stage([0])[0]
        return [shard.read(shard.row(at)) for at in shard.usable]

    wanted = rows_on("first")
    for number, path in enumerate(files_in("runs/run/index")):
        if (damage, path.suffix) != (flip, ".spill"):  # that is read by range, so only its size is checked
            damage(path)
            assert rows_on(f"new-{number}") == wanted, path


def test_a_whole_shard_is_neither_fetched_nor_indexed_again(web):
    data.shards("shards", [3])
    web.serve("shards")
    staged(recipe := runs.recipe(f"data.source={web.url}/000.tar"))
    times = [path.stat().st_mtime_ns for path in files_in("scratch") if path.name != "reserved"]
    staged(recipe)
    assert [path.stat().st_mtime_ns for path in files_in("scratch") if path.name != "reserved"] == times


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_download_with_no_checksum_is_continued_only_from_a_sound_part(is_damaged, web, monkeypatch):
    monkeypatch.setenv("SPOTFIT_PATIENCE", "0")
    data.shards("shards", [3])
    web.serve("shards")
    (file,) = list_files(f"{web.url}/000.tar", {})
    web.faults = ["cut"] + [503] * 50
    with pytest.raises(TransientError):
        download(file, Path("copy"))
    web.faults = []
    if is_damaged:
        flip(Path("copy.part"))
    download(file, Path("copy"))
    assert Path("copy").read_bytes() == web.files["/000.tar"]
    assert bool(web.requests[-1][2]) != is_damaged  # the range that was asked for


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_tiny_model_is_built_again(damage, monkeypatch):
    monkeypatch.setenv("SPOTFIT_CACHE", "cache")
    wanted = {path: path.read_bytes() for path in files_in(tiny_decoder())}
    for path in wanted:
        damage(path)
        assert {path: path.read_bytes() for path in files_in(tiny_decoder())} == wanted


def test_the_demos_damaged_data_is_drawn_again(monkeypatch):
    monkeypatch.setenv("SPOTFIT_CACHE", "cache")
    wanted = {path: path.read_bytes() for path in files_in(demo_shards())}
    for path, damage in zip(wanted, DAMAGE.values(), strict=False):
        damage(path)
        assert {path: path.read_bytes() for path in files_in(demo_shards())} == wanted


def test_damaged_encodings_are_computed_again(monkeypatch):
    data.shards("shards", [6])
    settings = ("data.cache=disk", "train.deterministic=true", "train.epochs=2")
    sound = runs.train(*settings, "name=sound")

    def damage_all(self):
        encodings = files_in(self.latent_cache.folder.parent)
        assert len(encodings) >= 12
        for path, damage in zip(encodings, cycle(DAMAGE.values())):
            damage(path)

    monkeypatch.setattr(EncodedSamples, "park_unneeded", damage_all)  # it is called at the end of an epoch
    runs.assert_same_run(runs.train(*settings), sound)
