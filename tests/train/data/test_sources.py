"""Remote sources, and the disk that caches them."""

import os
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spotfit.errors import SpotfitError, TransientError
from spotfit.storage.store import open_store
from tests.support import data, runs
from tests.support.runs import captions_seen, inspected
from train.data.batch_loader import Loader
from train.data.batch_plan import Position
from train.data.pictures.picture_samples import PictureReader


def loader(*overrides):
    recipe = runs.recipe(*overrides)
    return Loader(runs.dataset(recipe), PictureReader(recipe.data))


@pytest.mark.parametrize("faults", [["cut", "cut"], [503, 500], ["cut", "ignore range"], [429]])
def test_a_download_outlasts_faults(web, faults):
    data.shards("shards", [5])
    web.serve("shards")
    web.faults = list(faults)
    assert inspected(f"data.source={web.url}/000.tar").usable == 5
    assert not web.faults
    if "cut" in faults:
        assert web.requests[2][2] == f"bytes={len(web.files['/000.tar']) // 2}-"


def test_a_server_that_stays_down_is_a_transient_fault_and_shows_no_signature(web, monkeypatch):
    monkeypatch.setenv("SPOTFIT_PATIENCE", "0.3")
    data.shards("shards", [1])
    web.serve("shards")
    web.faults = [503] * 50
    with pytest.raises(TransientError, match="does not answer") as error:
        inspected(f"data.source={web.url}/000.tar?sig=SECRET")
    assert "SECRET" not in str(error.value)


def test_the_hubs_rate_limit_is_waited_out_and_its_checksum_is_checked(web, monkeypatch, caplog):
    monkeypatch.setenv("SPOTFIT_PATIENCE", "0")
    data.shards("hub/train", [3])
    data.shards("hub/test", [9])
    web.publish("datasets/me/cats", "hub")
    web.faults = [429, "corrupt"]
    assert inspected("data.source=hf://datasets/me/cats").usable == 3
    assert "rate-limited. Waiting 1 s" in caplog.text
    assert sum("/resolve/" in path for path in web.downloads()) == 3


def test_a_download_that_never_matches_its_checksum_is_refused(web):
    data.shards("hub", [3])
    web.publish("datasets/me/cats", "hub")
    web.faults = ["corrupt"] * 3
    with pytest.raises(SpotfitError, match="checksum"):
        inspected("data.source=hf://datasets/me/cats/*.tar")


def test_parquet_on_the_hub(web):
    os.makedirs("hub/data")
    rows = [{"image": {"bytes": data.picture(), "path": "a.jpg"}, "caption": "a cat"}]
    pq.write_table(pa.Table.from_pylist(rows), "hub/data/train-00000-of-00001.parquet")
    web.publish("datasets/me/cats", "hub")
    inspected("data.source=hf://datasets/me/cats")
    assert captions_seen() == {"0": "a cat"}


def test_a_gated_dataset_names_the_login(web):
    data.shards("hub", [1])
    web.publish("datasets/me/cats", "hub")
    web.gated.add("datasets/me/cats")
    with pytest.raises(SpotfitError, match="hf auth login"):
        inspected("data.source=hf://datasets/me/cats")


@pytest.mark.servers
@pytest.mark.parametrize("pattern", ["data", "data/*.tar", "data/{000..001}.tar"])
def test_shards_and_table_in_an_object_store(bucket, pattern):
    ids = data.shards("shards", [2, 3])
    store = open_store(bucket)
    for shard in Path("shards").iterdir():
        store.upload(shard, f"data/{shard.name}")
    store.write("data-other/000.tar", b"not wanted")
    store.write("t.csv", ("id,title\n" + "".join(f"{key},t{key}\n" for _, key in ids)).encode())
    inspected(f"data.source={bucket}/{pattern}", f"data.metadata={bucket}/t.csv", "data.caption={title}")
    assert captions_seen() == {key: f"t{key}" for _, key in ids}


def test_an_epoch_over_ten_times_the_disk_cache(web):
    ids = data.shards("shards", [20] * 80)
    web.serve("shards")
    capacity = sum(map(len, web.files.values())) // 10

    def on_disk():
        sizes = []
        for folder, _, names in os.walk("scratch/shards"):
            for name in names:
                try:
                    sizes.append(os.path.getsize(f"{folder}/{name}"))
                except FileNotFoundError:
                    continue
        return sum(sizes)

    seen, peak, downloads_at_start = [], 0, None
    for batch in loader(f"data.source={web.url}/{{000..079}}.tar", f"data.disk_gb={capacity / 1e9}").batches(
        Position(), 1
    ):
        downloads_at_start = downloads_at_start or len(web.downloads())
        seen += [sample.id.key for sample in batch.samples]
        peak = max(peak, on_disk())
    assert sorted(seen) == sorted(key for _, key in ids)
    assert capacity / 2 < peak <= capacity
    assert len(web.downloads()) == 80
    assert downloads_at_start <= 6


def test_the_next_window_arrives_while_this_one_trains(web):
    data.shards("shards", [200, 200, 200])
    web.serve("shards")
    batches = loader(f"data.source={web.url}/{{000..002}}.tar", "data.window=1").batches(Position(), 1)
    next(batches)
    runs.wait_for(lambda: len(web.downloads()) == 2, seconds=20)
    batches.close()


def test_a_resume_reads_only_the_shards_that_it_needs(web):
    data.shards("shards", [4] * 30)
    web.serve("shards")
    batches = list(loader(f"data.source={web.url}/{{000..029}}.tar", "data.window=2").batches(Position(9, 14, 1), 10))
    assert len(batches) == 1
    assert len(web.downloads()) == 2


def test_sources_have_their_own_repeats_caption_and_weight():
    data.tar("a.tar", data.pairs("ab"))
    data.files("own", {"3_sks dog/c.jpg": data.picture(), "d.jpg": data.picture()})
    sources = "data.source=[a.tar, {path: own, repeats: 2, caption: a pet, weight: 0.5}]"
    samples = [sample for batch in loader(sources).batches(Position(), 1) for sample in batch.samples]
    assert Counter((sample.caption, sample.weight) for sample in samples) == {
        ("picture a", 1): 1,
        ("picture b", 1): 1,
        ("sks dog", 0.5): 6,
        ("a pet", 0.5): 2,
    }
    assert len({sample.seed for sample in samples}) == 10


def test_large_remote_data_is_sampled_and_the_figures_say_so(web, monkeypatch):
    data.shards("shards", [5] * 12)
    web.serve("shards")
    monkeypatch.setattr("train.data.data_inspection.MOST_REMOTE_BYTES", 3 * len(web.files["/000.tar"]))
    found = inspected(source := f"data.source={web.url}/{{000..011}}.tar")
    assert (found.estimated, found.shards_read, found.usable, len(web.downloads())) == (True, 3, 60, 3)
    assert "estimates" in Path("sheet.html").read_text()
    assert not inspected(source, everything=True).estimated
