"""Which of a table's rows each picture gets."""

import os
import unicodedata

import pytest

from spotfit.errors import SpotfitError
from tests.support import data
from tests.support.indexed_pictures import PICTURE, indexed, jsonl, write

NO_ROW = "<no row in the metadata table>"


def joined(keys, *overrides, **options):
    """The pictures joined to a table in which each row's caption is its number."""
    data.files(".", {"t.jsonl": jsonl(*({"file": key, "text": str(at)} for at, key in enumerate(keys)))})
    return indexed("data.metadata=t.jsonl", "data.key=file", *overrides, **options)


def test_a_key_matches_however_its_path_is_written():
    keys = {
        "a.png": "./a.png",
        "b.png": "photos/b.png",
        "c.png": os.path.abspath("photos/c.png"),
        "d.png": r"C:\Users\me\photos\d.png",
        "e f.png": "file:///old/photos/e%20f.png",
        unicodedata.normalize("NFD", "초록é.png"): "초록é.png",
        "G.PNG": "g.png",
        "sub/h.png": "sub\\h",
        "sub/i.v2.png": "../photos//sub/i.v2",
        "sub/j.png": "j.png",
        "k.jpeg": "k.jpg",
        "l.png.jpg": "l.png",
    }
    write(keys)
    found = joined(keys.values())
    assert found.captions == {os.path.splitext(name)[0]: str(at) for at, name in enumerate(keys)}
    assert not found.warnings


@pytest.mark.parametrize(
    ("pictures", "keys", "wanted"),
    [
        (["x/a.png", "y/a.png"], ["/old/y/a.png", "/old/x/a.png"], {"x/a": "1", "y/a": "0"}),
        (["a.png"], ["others/a.png", "photos/a.png", "more/a.png"], {"a": "1"}),
        (["a.png", "b.png"], ["others/a.png", "photos/b.png"], {"a": NO_ROW, "b": "1"}),
        (["a.png"], ["conditioning_images/a.png"], {"a": NO_ROW}),
        (["x/a.png"], ["y/a.png"], {"x/a": NO_ROW}),
        (["a.png", "x/a.png", "y/a.png"], ["a.png"], {"a": "0", "x/a": NO_ROW, "y/a": NO_ROW}),
        (["a.jpg", "a.png"], ["a.png"], {"a": NO_ROW, "a.png": "0"}),
        (["A.png", "a.png"], ["a.png", "A.png"], {"A": "1", "a": "0"}),
        (["a.png", "b.png"], ["a.png", "b.png", "./a.png"], {"a": "0|2", "b": "1"}),
    ],
)
def test_a_row_goes_to_the_picture_that_it_fits_best(pictures, keys, wanted):
    write(pictures)
    found = joined(keys)
    assert found.captions == wanted
    unmatched = len(keys) - sum(len(caption.split("|")) for caption in wanted.values() if caption != NO_ROW)
    assert [each.split()[2] for each in found.said("no sample matches")] == ([str(unmatched)] if unmatched else [])


def test_the_paths_in_other_columns_do_not_hide_a_key():
    data.tar("photos/0.tar", {f"{name}.png": PICTURE for name in "abcdef"})
    folders = {"image": "images", "mask": "m", "depth": "d", "control": "c"}
    rows = (
        {column: f"{folder}/{name}.png" for column, folder in folders.items()} | {"text": name} for name in "abcdef"
    )
    data.files(".", {"t.jsonl": jsonl(*rows)})
    assert indexed("data.metadata=t.jsonl").captions == {name: name for name in "abcdef"}


def test_a_row_of_another_split_is_not_taken():
    write(["a.png"], root="train")
    assert joined(["/data/val/a.png"], "data.source=train").captions == {"a": NO_ROW}


def test_a_folder_that_was_renamed_and_a_picture_that_was_converted_are_matched_with_a_warning():
    write(["a.png", "b.png"])
    found = joined([r"D:\old\a.png", "b.webp"])
    assert found.captions == {"a": "0", "b": "1"}
    assert found.said("name another folder") and found.said("another extension")


@pytest.mark.parametrize("pictures", [["x/a.png", "y/a.png"], ["a.jpg", "a.png"]])
@pytest.mark.parametrize("pictures_in_a_part", [1, 1000])
def test_two_pictures_that_one_key_could_mean_are_an_error(pictures, pictures_in_a_part, monkeypatch):
    monkeypatch.setattr("spotfit.inputs.shards.PICTURES_IN_A_PART", pictures_in_a_part)
    write(pictures)
    with pytest.raises(SpotfitError, match=f"key a could mean .*{pictures[0]} or .*{pictures[1]}"):
        joined(["a"])


def test_two_sources_or_shards_are_told_apart_by_their_names():
    write(["a.png"], root="cats")
    data.tar("dogs.tar", {"a.png": PICTURE, "b.png": PICTURE})
    with pytest.raises(SpotfitError, match=r"could mean a in .*cats or a in .*dogs\.tar"):
        joined(["a.png"], "data.source=[cats, dogs.tar]")
    found = joined(["cats/a.png", "dogs/a.png", "dogs/b.png"], "data.source=[cats, dogs.tar]")
    assert (found.captions, found.warnings) == ({"a": "1", "b": "2"}, [])


def test_a_stored_run_keeps_its_rows():
    write(["x/a.png", "y/a.png", "b.png", "c.png", "d.png"])
    found = joined(["a.png", "./b.png", "c", "c", "d"], as_first_read=True)
    differ = "<the table has several rows for it that differ>"
    assert found.captions == {"x/a": "0", "y/a": "0", "b": NO_ROW, "c": differ, "d": "4"}
    assert ["(4 pictures" in change for change in found.changes] == [True]
