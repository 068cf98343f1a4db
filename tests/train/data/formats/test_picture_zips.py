"""A zip gives what its folder gives, or a message that names its fault."""

import struct
import zipfile
import zlib

import pytest

from spotfit.errors import SpotfitError
from tests.support import data
from tests.support.layouts import LAYOUTS, A, B, captions_and_repeats
from tests.support.staged_pictures import staged

ZIP = "data.source=photos.zip"
FLAGS, METHOD, CRC, DISK = 8, 10, 16, 34  # their places in an entry of a zip's directory


def with_field(content, place, value):
    """The zip, with two bytes of its first entry changed."""
    at = content.index(b"PK\x01\x02") + place
    return content[:at] + struct.pack("<H", value) + content[at + 2 :]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_zip_gives_what_its_folder_gives(layout):
    files, settings, wanted = LAYOUTS[layout]
    data.files("photos", files)
    as_windows_or_macos = {f"photos/{name}".replace("/", "\\"): content for name, content in reversed(files.items())}
    data.zipped("photos.zip", as_windows_or_macos | {"photos/": "", "__MACOSX/photos/._a.jpg": "x"})
    folder, zipped = staged("data.source=photos", *settings), staged(ZIP, *settings)
    assert captions_and_repeats(zipped) == wanted
    assert (list(zipped.samples.items()), zipped.skipped) == (list(folder.samples.items()), folder.skipped)


@pytest.mark.parametrize(
    ("name", "inside", "source", "wanted"),
    [
        ("5_cat.zip", "a.jpg", "5_cat.zip", ("cat", 5)),
        ("x.zip", "5_cat/a.jpg", "x.zip", ("cat", 5)),
        ("5_cat.zip", "a.jpg", "[{path: 5_cat.zip, caption: mine}]", ("mine", 1)),
    ],
)
def test_a_zip_may_be_a_numbered_folder(name, inside, source, wanted):
    data.zipped(name, {inside: A})
    assert captions_and_repeats(staged(f"data.source={source}")) == {"a": wanted}


def test_what_a_zip_leaves_out_is_named():
    data.zipped("photos.zip", data.pairs("a") | {"b.psd": "x", "posts.csv": "id", "README.md": "x"})
    said = staged(ZIP).said()
    assert ("b.psd" in said, "posts.csv" in said, "README" in said) == (True, True, False)


@pytest.mark.parametrize(
    ("name", "written_as", "stated", "guess"),
    [("café", "utf-8", None, ""), ("café", "cp437", None, "cp437"), ("кот", "cp866", "cp866", "")],
)
def test_names_that_are_not_marked_as_unicode(name, written_as, stated, guess):
    stand_in = "x" * len(name.encode(written_as))
    path = data.zipped("photos.zip", {f"{stand_in}.jpg": A, f"{stand_in}.txt": "one"})
    path.write_bytes(path.read_bytes().replace(f"{stand_in}.".encode(), f"{name}.".encode(written_as)))
    found = staged(ZIP, f"data.encoding={stated or 'null'}")
    assert found.captions == {name: "one"}
    assert f"read as {guess}" in found.said() and "data.encoding" in found.said() if guess else not found.said()


def test_a_name_in_an_extra_field_needs_no_guess():
    entry, name = zipfile.ZipInfo("xxx.jpg"), "кот.jpg"
    entry.extra = struct.pack("<HHBI", 0x7075, 5 + len(name.encode()), 1, zlib.crc32(name.encode("cp866")))
    entry.extra += name.encode()
    path = data.zipped("photos.zip", {entry: A})
    path.write_bytes(path.read_bytes().replace(b"xxx.jpg", name.encode("cp866")))
    assert staged(ZIP, "data.trigger=ohwx").captions == {"кот": "ohwx"}


def test_a_file_that_fails_its_checksum_spoils_only_its_sample():
    path = data.zipped("photos.zip", data.pairs("ab"))
    path.write_bytes(with_field(path.read_bytes(), CRC, 0))
    found = staged(ZIP)
    assert (list(found.samples), found.skipped) == (["b"], {"a": "picture is damaged in the zip file"})


@pytest.mark.parametrize(
    ("members", "change", "said"),
    [
        ({"a.jpg": A}, lambda whole: with_field(whole, FLAGS, 1), "with a password"),
        ({"a.jpg": A}, lambda whole: with_field(whole, METHOD, 9), "Deflate64"),
        ({"a.jpg": A}, lambda whole: with_field(whole, DISK, 1), "several parts"),
        ({"a.jpg": A, "b.jpg": B}, lambda whole: whole[100:], "several parts"),
        ({"a.jpg": A}, lambda whole: whole[:-30], "cut short"),
        ({"a.jpg": A}, lambda whole: with_field(whole, 26, 0x7000), "unpacks to over"),
        ({"metadata.csv": "file_name", "a.jpg": A}, lambda whole: with_field(whole, CRC, 0), "damaged metadata.csv"),
        ({"0.tar": "x", "a.jpg": A}, bytes, "zip file of shards: 0.tar"),
        ({"README.md": "x", "banner.png": A, "data/train.parquet": "x"}, bytes, "zip file of shards"),
        ({"a.psd": "x"}, bytes, r"no pictures.\n.*a\.psd"),
        ({}, bytes, "no pictures"),
        ({}, lambda _: b"7z\xbc\xaf\x27\x1c" * 99, "7z archive.*\nUnpack it"),
        ({}, lambda _: b"Rar!\x1a\x07\0" * 99, "rar archive.*\nUnpack it"),
    ],
)
def test_a_zip_that_cannot_be_used_is_refused_with_its_cause(members, change, said):
    path = data.zipped("photos.zip", members)
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(SpotfitError, match=rf"photos\.zip .*{said}"):
        staged(ZIP)
