"""All that a shard becomes in scratch counts against `data.disk_gb`, and no file unpacks without end."""

import bz2
import gzip
import json
import lzma
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spotfit.errors import SpotfitError
from tests.support import data, runs
from tests.support.runs import inspected

TEXT = "task=causal-lm"
ONE_MB = "data.disk_gb=0.001"
ROW = json.dumps({"text": "cat " * 250}).encode() + b"\n"
COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lambda content: lzma.compress(content, preset=0),
    "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
    "lz4": lambda content: pa.compress(content, "lz4", asbytes=True),
}


def assert_refused(said, *settings):
    with pytest.raises(SpotfitError, match=said):
        inspected(*settings)
    assert sum(path.stat().st_size for path in Path("scratch").rglob("*") if path.is_file()) == 0


@pytest.mark.parametrize("kind", COMPRESSORS)
def test_a_compressed_table_is_held_to_the_disk(kind):
    Path(f"rows.jsonl.{kind}").write_bytes(COMPRESSORS[kind](ROW * 1100))
    assert_refused(f"rows.jsonl.{kind} unpacks to over .*data.disk_gb", TEXT, f"data.source=rows.jsonl.{kind}", ONE_MB)


def test_so_are_a_download_an_index_and_parquet(web):
    data.files("served", {"rows.jsonl.gz": gzip.compress(ROW * 1100)})
    web.serve("served")
    Path("bad.jsonl.gz").write_bytes(gzip.compress(ROW + b"7\n" * 30_000))
    pq.write_table(pa.table({"text": ["cat " * 250] * 1100}), "rows.parquet")
    for source in (f"{web.url}/rows.jsonl.gz", "bad.jsonl.gz", "rows.parquet"):
        assert_refused("data.disk_gb", TEXT, f"data.source={source}", ONE_MB)


def test_so_are_pictures_however_they_are_packed():
    padded = data.picture() + bytes(400_000)
    data.tar("whole.tar.gz", {f"{key}.jpg": padded for key in "abc"}, "w:gz")
    data.tar("members.tar", {f"{key}.jpg.gz": gzip.compress(padded) for key in "abc"})
    pq.write_table(pa.table({"image": [padded] * 3}), "rows.parquet")
    for source in ("whole.tar.gz", "members.tar", "rows.parquet"):
        assert_refused("data.disk_gb", f"data.source={source}", ONE_MB)


def test_a_window_must_fit_as_a_whole_even_if_its_shards_are_staged_already():
    data.files("rows", {f"{number}.jsonl.gz": gzip.compress(ROW * 300) for number in range(4)})
    settings = (TEXT, "data.source=rows")
    runs.dataset(runs.recipe(*settings)).stage(range(4))
    for scratch in ("scratch", "empty"):
        dataset = runs.dataset(runs.recipe(*settings, ONE_MB), scratch)
        with pytest.raises(SpotfitError, match=r"shuffled with it .*\n.*data\.window"):
            dataset.stage(range(4))
        assert len(dataset.stage(range(3))) == 3


def test_older_shards_make_room_while_one_is_unpacked():
    data.files("rows", {f"{number}.jsonl.gz": gzip.compress(ROW * 600) for number in range(2)})
    dataset = runs.dataset(runs.recipe(TEXT, "data.source=rows", ONE_MB))
    for number in range(2):
        dataset.stage([number])
    assert len(list(Path("scratch/shards").iterdir())) == 1


def test_a_stream_is_limited_even_if_little_of_it_is_kept(monkeypatch):
    monkeypatch.setattr("train.data.formats.compression.MAX_UNPACKED_BYTES", 2 << 20)
    Path("rows.jsonl.gz").write_bytes(gzip.compress(ROW + (b" " * 999 + b"\n") * 3000))
    assert_refused("rows.jsonl.gz unpacks to over", TEXT, "data.source=rows.jsonl.gz")
    data.shards("shards", [1])
    Path("titles.csv.gz").write_bytes(gzip.compress(b"id,title\n" + (b"a," + b"x" * 999 + b"\n") * 3000))
    assert_refused("titles.csv.gz unpacks to over", "data.metadata=titles.csv.gz")


def test_an_endless_paragraph_is_skipped(monkeypatch):
    monkeypatch.setattr("train.data.texts.text_rows.MAX_TABLE_LINE_BYTES", 1 << 20)
    Path("book.txt").write_text("Short.\n\n" + ("cat " * 250 + "\n") * 1100 + "\nThe end.\n")
    found = inspected(TEXT, "data.source=book.txt")
    assert (found.usable, runs.reasons(found)) == (2, {"line 3": "over 1 MiB"})
