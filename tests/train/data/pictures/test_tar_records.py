"""Each member of a tar is used, is litter, or is named."""

import gzip

import pytest

from spotfit.errors import SpotfitError
from tests.support import data
from tests.support.indexed_pictures import indexed
from tests.support.layouts import LAYOUTS, A, B, captions_and_repeats
from tests.support.staged_pictures import staged

RAW = data.picture(kind="TIFF")
PAIRS = {f"{key}.{field}": content for key in "ab" for field, content in {"source.jpg": B, "target.jpg": A}.items()}


def test_short_texts_are_fields_whether_compressed_or_not():
    members = {"jpg": A, "cls": b"7\n", "tags": b"sky, sea", "prompt.txt": b"a wall", "json": b'{"by": "me"}'}
    plain = {f"a.{field}": content for field, content in members.items()}
    data.tar("shards/a.tar", plain | {f"b.{field}.gz": gzip.compress(content) for field, content in members.items()})
    found = staged("data.caption={prompt} {cls} by {by}, {tags}", "data.filter=cls == 7")
    assert found.samples == dict.fromkeys("ab", ("a wall 7 by me, sky, sea", 1, A))
    assert not found.said()


@pytest.mark.parametrize(
    ("extra", "named"),
    [
        ({"README.txt": "x", "dataset_info.json": "{}", "LICENSE": "x", "a.xmp": "x"}, ""),
        ({"a.npy": b"\x93NUMPY\1\0"}, "Other files are not used (1 file: a.npy)"),
        ({"a.seg.png": B}, "its others are left out (1 picture: a.seg.png)"),
        ({"a.JPG": A}, "its others are left out (1 picture"),
        ({"a_mask.png": B}, "Masks"),
        ({"b.nef": RAW, "a.dng": RAW}, "RAW files are left out (2 files: a.dng, b.nef)"),
        ({"b.psd": "x", "c.mp4": "x", "d.svg": "x", "e.pdf": "x"}, "(4 files: b.psd, c.mp4, d.svg, e.pdf)"),
        ({"posts.csv": "id", "captions.json": "{}"}, "archive are not used (2 files: posts.csv, captions.json)"),
    ],
)
def test_what_is_not_trained_is_named(extra, named):
    data.tar("shards/a.tar", {"a.jpg": A, "a.txt": "one"} | extra)
    found = staged("data.trigger=ohwx")
    assert (found.samples, found.skipped) == ({"a": ("ohwx, one", 1, A)}, {})
    assert named in found.said() if named else not found.said()


def test_a_tar_of_a_folder_keeps_its_splits_apart_and_uses_its_table():
    files, _, wanted = LAYOUTS["splits"]
    data.tar("shards/a.tar", files)
    assert captions_and_repeats(staged()) == wanted


def test_a_numbered_folder_in_a_tar_is_not_repeated_and_is_warned_of():
    data.tar("shards/a.tar", data.pairs(["10_cat/a", "100_FUJI/b"]))
    found = staged()
    assert [repeats for _, repeats, _ in found.samples.values()] == [1, 1]
    assert "neither repeats nor a caption (1 picture: 10_cat)" in found.said()


def test_data_image_chooses_among_a_samples_pictures():
    data.tar("shards/a.tar", PAIRS | {"c.jpg": A, "d.source.jpg": B})
    found = staged("data.image=target", "data.trigger=ohwx")
    assert (found.pictures, found.skipped) == (dict.fromkeys("abc", A), {"d": "no picture"})
    data.tar("shards/a.tar", PAIRS)
    with pytest.raises(SpotfitError, match="Did you mean target"):
        staged("data.image=targt")


def test_data_image_is_named_if_it_chooses_nothing():
    data.shards("shards", [1])
    (warning,) = indexed("data.source=shards", "data.image=target").warnings
    assert "data.image" in warning


def test_a_stored_run_keeps_its_samples_and_is_told_what_differs():
    pictures = {"a.jpg": A, "a_mask.png": B, "b.nef": RAW, "c.jpg": A[:-2], "d.jpg": A + b"trailer"}
    data.tar("shards/a.tar", pictures | {"metadata.csv": "file_name,text\na.jpg,one"})
    found = staged("data.trigger=ohwx", as_first_read=True)
    assert list(found.samples) == ["a", "a_mask", "b", "c", "d"]
    assert "a new run leaves out (2 pictures: a_mask.png, b.nef)" in found.said("change")
    assert "table in the tar (metadata.csv)" in found.said("change")
    assert "are now trained (1 picture: c)" in found.said("change")
