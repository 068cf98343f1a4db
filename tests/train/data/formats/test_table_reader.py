"""One reader serves both ways in: a table of `data.metadata`, and a file of text."""

import bz2
import gzip
import io
import json
import lzma
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spotfit.errors import SpotfitError
from spotfit.inputs.shards import FolderTable, Shard
from spotfit.recipe.schema import Data
from spotfit.storage.files import local_file
from tests.support import data
from tests.support.tables import workbook
from train.data.formats import table_reader
from train.data.formats.table_format import Table
from train.data.pictures.metadata import Metadata
from train.data.pictures.metadata_rows import TableRequest
from train.data.pictures.table_keys import parse_name, path_number
from train.data.stager import Stager
from train.data.texts.text_index import TextIndexer
from train.data.texts.text_samples import read_example

WANTED = [("Café, or tea?", "007"), ('"Tea"', "NA"), ("null", "1.50")]
ROWS = [{"text": text, "label": label} for text, label in WANTED]
CSV = 'text,label\n"Café, or tea?",007\n"""Tea""",NA\nnull,1.50\n'
JSONL = "".join(json.dumps(row) + "\n" for row in ROWS)


def parquet(table):
    pq.write_table(table, sink := io.BytesIO())
    return sink.getvalue()


def arrow(table, new_writer):
    with new_writer(sink := io.BytesIO(), table.schema) as writer:
        writer.write_table(table, max_chunksize=2)
    return sink.getvalue()


FILES = {
    "plain.csv": CSV,
    "excel.csv": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16.csv": CSV.encode("utf-16"),
    "windows.csv": CSV.encode("cp1252"),
    "titled.csv": "My texts,\n\n" + CSV.replace("text,label", " Text , LABEL") + ",\n",
    "joined.csv": CSV.replace("null", "text,label\nnull"),
    "semicolons.csv": 'text;label\nCafé, or tea?;007\n"""Tea""";NA\nnull;1.50\n',
    "bars.txt": 'text|label\nCafé, or tea?|007\n"""Tea"""|NA\nnull|1.50\n',
    "tabs.tsv": 'text\tlabel\nCafé, or tea?\t007\n"""Tea"""\tNA\nnull\t1.50\n',
    "plain-quotes.tsv": 'text\tlabel\tnote\nCafé, or tea?\t007\n"Tea"\tNA\nnull\t1.50\t"6 inches\n',
    "misnamed.json": CSV,
    "zero-in-another-column.csv": CSV.replace("label", "label,note").replace("NA", "NA,\0"),
    "rows.csv.gz": gzip.compress(CSV.encode()),
    "rows.csv.bz2": bz2.compress(CSV.encode()),
    "rows.jsonl.xz": lzma.compress(JSONL.encode()),
    "rows.jsonl.zst": pa.compress(JSONL.encode(), "zstd", asbytes=True),
    "rows.jsonl.lz4": pa.compress(JSONL.encode(), "lz4", asbytes=True),
    "rows.jsonl": JSONL,
    "jsonl-without-extension": JSONL,
    "lines.json": JSONL,
    "commas.jsonl": JSONL.replace("\n", ",\n"),
    "indented.jsonl": "\n".join(json.dumps(row, indent=1) for row in ROWS),
    "list.json": json.dumps(ROWS),
    "wrapped.json": json.dumps({"data": ROWS}, indent=2),
    "columns.json": json.dumps({name: {at: row[name] for at, row in enumerate(ROWS)} for name in ROWS[0]}),
    "lists.json": json.dumps({name: [row[name] for row in ROWS] for name in ROWS[0]}),
    "index.json": json.dumps(dict(enumerate(ROWS))),
    "split.json": json.dumps({"columns": ["text", "label"], "index": [0, 1, 2], "data": WANTED}),
    "wrapped-without-extension": json.dumps({"version": 1, "data": ROWS}),
    "rows.xlsx": workbook(Texts=[["text", "label"], *WANTED]),
    "rows.parquet": parquet(pa.Table.from_pylist(ROWS)),
    "stream.arrow": arrow(pa.Table.from_pylist(ROWS), pa.ipc.new_stream),
    "rows.feather": arrow(pa.Table.from_pylist(ROWS), pa.ipc.new_file),
}


def as_metadata(name):
    table = Metadata([FolderTable(local_file(name))], TableRequest("text", ["label"]), Path("scratch"))
    count, keys = table.unmatched(pa.array([], pa.int64()))
    rows = table.look_up(path_number(parse_name(key).parts) for key in keys)
    assert table.about.rows == count == len(rows)
    return [(row.key, row.problem or row.cells["label"]) for row in rows]


def as_text(name):
    settings = Data(source=name)
    stager = Stager(TextIndexer(settings, is_classifier=True), settings, settings.source, Path("scratch"))
    shard = stager.stage(Shard(local_file(name), 0))
    assert len(shard.usable) == shard.rows.num_rows
    examples = (read_example(shard, row) for row in shard.usable)
    return [(example["text"], *example["labels"]) for example in examples]


both_ways = pytest.mark.parametrize("read", [as_metadata, as_text])


@both_ways
@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_the_same_rows_by_both_ways_in(name, read):
    data.files(".", {name: FILES[name]})
    assert read(name) == WANTED


@both_ways
def test_a_format_that_is_added_once_serves_both_ways_in(read, monkeypatch):
    class Toy(Table):
        @classmethod
        def recognises(cls, file, options):
            return file.first_bytes.startswith(b"TOY\0")

        def __iter__(self):
            for number, row in enumerate(json.loads(self.file.path.read_bytes()[4:]), 1):
                yield number, row, None

    data.files(".", {"rows.toy": b"TOY\0" + json.dumps(ROWS).encode()})
    monkeypatch.setattr(table_reader, "BINARY_FORMATS", [*table_reader.BINARY_FORMATS, Toy])
    assert read("rows.toy") == WANTED


FAULTS = {
    "quote.csv": ('text,label\na,b\n"c,d\n', "line 3: a quote is not closed"),
    "cut.csv.gz": (gzip.compress(CSV.encode())[:-12], "cannot be read"),
    "cut.parquet": (FILES["rows.parquet"][:-20], "cannot be read"),
    "cut.arrow": (FILES["stream.arrow"][:-20], "cannot be read"),
    "broken.json": ('[\n{"text": "a", "label": "b"},\noops]', "line 3: this is not JSON"),
    "cut.xlsx": (FILES["rows.xlsx"][:-40], "cannot be read"),
    "old.xls": (b"\xd0\xcf\x11\xe0", "old .xls format"),
    "pointer.csv": ("version https://git-lfs.github.com/spec/v1\n", "holds no text data"),
    "page.jsonl": ("<!DOCTYPE html>\n<html>", "holds no text data"),
    "picture.csv": (data.picture(kind="PNG"), "holds no text data"),
    "columns.csv": ("words,stars\na,b\n", "words, stars"),
}


@both_ways
@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_names_the_file_the_cause_and_a_fix_by_both_ways_in(name, read):
    content, cause = FAULTS[name]
    data.files(".", {name: content})
    with pytest.raises(SpotfitError) as error:
        read(name)
    what, fix = str(error.value).splitlines()
    assert what.startswith(name)
    assert cause in what
    assert fix.endswith(".")


@both_ways
def test_a_word_where_a_tar_has_its_mark_does_not_make_a_table_a_tar(read):
    text = "é" * 122 + " mustard"
    data.files(".", {"rows.csv": f"text,label\n{text},a\n"})
    assert Path("rows.csv").read_bytes()[257:262] == b"ustar"
    assert read("rows.csv") == [(text, "a")]


def test_a_table_in_a_tar_is_refused_as_metadata():
    data.tar("rows.tar.gz", {"rows.csv": CSV}, "w:gz")
    with pytest.raises(SpotfitError, match=r"rows\.tar\.gz is a tar archive"):
        as_metadata("rows.tar.gz")


def test_metadata_keeps_numbers_as_they_are_stored_and_text_gets_the_classes_names():
    features = {"info": {"features": {"label": {"_type": "ClassLabel", "names": ["neg", "pos"]}}}}
    table = pa.table({"text": ["a"], "label": [1]}, metadata={"huggingface": json.dumps(features)})
    data.files(".", {"classes.parquet": parquet(table), "numbers.jsonl": '{"text": 1e3, "label": 1.50}'})
    assert as_metadata("classes.parquet") == [("a", "1")]
    data.files(".", {"classes.arrow": arrow(table, pa.ipc.new_stream)})
    assert as_text("classes.parquet") == as_text("classes.arrow") == [("a", "pos")]
    assert as_metadata("numbers.jsonl") == [("1e3", "1.50")]


def test_a_key_that_is_stored_as_a_fraction_is_refused():
    data.files(".", {"rows.parquet": parquet(pa.table({"text": [7.0], "label": ["a"]}))})
    with pytest.raises(SpotfitError, match="stores text as fractions"):
        as_metadata("rows.parquet")
