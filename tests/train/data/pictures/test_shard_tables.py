"""Tables that lie among the pictures, as in a Hugging Face image folder."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import data
from tests.support.indexed_pictures import PICTURE, indexed, jsonl, write
from tests.support.runs import inspected, lines

ROWS = [
    {"id": 1, "file_name": "a.png", "text": "a red wall"},
    {"id": 0, "file_name": "sub/b.png", "text": "a green wall"},
]
CAPTIONS = {"a": "a red wall", "sub/b": "a green wall"}


def test_each_table_describes_its_own_folder():
    tables = {"x/metadata.jsonl": jsonl(*ROWS), "y/metadata.csv": "text,image_file_name\na sky,a.png\n"}
    write(["x/a.png", "x/sub/b.png", "y/a.png", "y/sub/b.png", "z/a.png", "a.png"], tables | {"a.txt": "its own"})
    pq.write_table(pa.Table.from_pylist([{"file_name": "a.png", "text": ["one", "two"]}]), "photos/z/metadata.parquet")
    found = indexed("data.trigger=t")
    assert found.captions == {
        "x/a": "t, a red wall",
        "x/sub/b": "t, a green wall",
        "y/a": "t, a sky",
        "y/sub/b": "t",
        "z/a": "t, one|t, two",
        "a": "t, its own",
    }
    assert found.said("no row in x/metadata.jsonl and 2 other tables (2 pictures")
    assert found.said("no caption but the trigger (1 picture: y/sub/b)")


def test_a_table_beside_tars_describes_their_members():
    data.tar("photos/train/0.tar", {"a.png": PICTURE})
    data.tar("photos/train/1.tar", {"sub/b.png": PICTURE})
    write([], {"train/metadata.jsonl": jsonl(*ROWS)})
    assert indexed().captions == CAPTIONS


def test_data_metadata_takes_their_place():
    write(["a.png", "sub/b.png"], {"metadata.jsonl": jsonl(*ROWS), "t.csv": "id,text\na,one\nb,two\n"})
    found = indexed("data.metadata=photos/t.csv")
    assert found.captions == {"a": "one", "sub/b": "two"}
    assert found.said("Tables are not used (1 file: metadata.jsonl)")
    found = indexed("data.metadata=photos/metadata.jsonl", "data.key=file_name")
    assert found.captions == CAPTIONS
    assert found.said("Tables are not used (1 file: t.csv)")


def test_pictures_that_another_column_names_are_not_photos():
    row = {"file_name": "x/a.png", "edges_file_name": "y/a.png", "other_file_names": ["b.png"], "text": "a wall"}
    write(["x/a.png", "y/a.png", "b.png"], {"metadata.jsonl": jsonl(row)})
    found = indexed("data.trigger=t")
    assert found.captions == {
        "x/a": "t, a wall",
        "y/a": "<not a photo: the table names it in edges_file_name>",
        "b": "<not a photo: the table names it in other_file_names>",
    }
    assert found.said("the column edges_file_name names are not photos (1 picture: y/a)")


def test_controlnets_table_names_the_photos_in_target():
    row = {"source": "source/0.png", "target": "target/0.png", "prompt": "a wall"}
    write(["source/0.png", "target/0.png"], {"prompt.json": jsonl(row)})
    found = indexed("data.metadata=photos/prompt.json")
    assert [caption for caption in found.captions.values() if "not a photo" not in caption] == ["a wall"]
    assert found.captions["target/0"] == "a wall"


def test_a_table_that_names_no_pictures_is_named():
    write(["a.png"], {"metadata.csv": "camera,lens\nX100,23\n"})
    found = indexed("data.trigger=t")
    assert found.captions == {"a": "t"}
    assert found.said("no column that names the pictures") and found.said("no caption but the trigger")


def test_what_is_said_of_a_table_is_said_once_for_all_shards(monkeypatch):
    monkeypatch.setattr("spotfit.inputs.shards.PICTURES_IN_A_PART", 1)
    write(["a.png", "b.png"], {"metadata.csv": "file_name,text\na.png,un café\nb.png,un thé\n".encode("cp1252")})
    assert indexed().said("which is a guess (1 file")
    found = indexed("data.encoding=cp1252")
    assert (found.captions, found.said("guess") + found.said("no effect")) == ({"a": "un café", "b": "un thé"}, [])


@pytest.mark.parametrize("named", [[], ["data.metadata=photos/metadata.csv"]])
def test_inspect_counts_all_of_a_pictures_rows_as_matched(named):
    write(["a.png", "b.png"], {"metadata.csv": "file_name,text\na.png,one\ngone.png,x\na.png,two\ngone.png,y\n"})
    table = inspected("data.source=photos", "data.trigger=t", *named).table
    assert table.model_dump() == {
        "rows": 4,
        "samples_without_row": 1,
        "rows_without_sample": 2,
        "first_rows_without_sample": ["gone.png"],
    }
    assert lines("seen/samples.jsonl")[0]["alternatives"] == ["t, one", "t, two"]


@pytest.mark.parametrize(("archive", "name"), [(data.tar, "set.tar"), (data.zipped, "set.zip")])
def test_a_table_inside_an_archive_describes_its_members(archive, name):
    table = jsonl(*ROWS, {"file_name": "gone.png", "text": "a sky"})
    archive(name, {"set/a.png": PICTURE, "set/sub/b.png": PICTURE, "set/metadata.jsonl": table})
    found = indexed(f"data.source={name}")
    assert list(found.captions.values()) == list(CAPTIONS.values())
    assert found.said("match no picture (1 row: gone.png in ")
