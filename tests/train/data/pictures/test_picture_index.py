"""Shards and folders as people bring them, seen through `inspect`."""

import gzip
import json
import os
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spotfit.errors import SpotfitError
from tests.support import data
from tests.support.runs import captions_seen, inspected, pictures_seen, reasons

PICTURE = data.picture()


def expect(keys):
    return {key: f"picture {key}" for key in keys}


def test_a_picture_is_known_by_its_content():
    names = {"a.JPG": "JPEG", "b.jpg": "PNG", "c.png": "WEBP", "d.Tiff": "TIFF", "e.bin": "JPEG", "f.jfif": "JPEG"}
    members = {name: data.encoded(data.quartered(), kind) for name, kind in names.items()}
    data.tar("shards/a.tar", members | {f"{name[0]}.TXT": f"picture {name[0]}" for name in names})
    assert inspected().usable == 6
    assert captions_seen() == expect("abcdef")
    assert all(np.allclose(data.quarters_of(each), data.QUARTERS, atol=12) for each in pictures_seen().values())


@pytest.mark.parametrize("backwards", [False, True])
def test_names_may_hold_dots_and_come_in_any_order(backwards):
    keys = ["10.03", "10.04", "photo", "photo.v2", "dir.v1/x", "Mr. Smith", "é.ü"]
    data.tar("shards/a.tar", sorted(data.pairs(keys).items(), key=lambda item: item[0][-3:], reverse=backwards))
    inspected()
    assert captions_seen() == expect(keys)


def test_a_mask_is_not_the_picture():
    mask = data.picture(1, (64, 16), "PNG")
    data.tar(
        "shards/a.tar",
        {
            f"{key}.{kind}": body
            for key in "abc"
            for kind, body in {"seg.png": mask, "jpg": PICTURE, "txt": "t"}.items()
        },
    )
    assert inspected().buckets == {"32x32": 3}


@pytest.mark.parametrize("dialect", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("compression", ["", "gz", "bz2", "xz", "zstd", "lz4"])
def test_any_dialect_and_compression(dialect, compression):
    keys = ["a", f"{'long/' * 25}é"]
    is_arrows = compression in ("zstd", "lz4")
    shard = data.tar("shards/a.tar", data.pairs(keys), "w" if is_arrows else f"w:{compression}", format=dialect)
    if is_arrows:
        shard.write_bytes(pa.compress(shard.read_bytes(), compression, asbytes=True))
    assert not inspected().warnings
    assert captions_seen() == expect(keys)


def special(kind, target=""):
    info = tarfile.TarInfo()
    info.type, info.linkname = kind, target
    return info


def test_links_are_followed_inside_the_shard_and_litter_is_ignored():
    Path("secret.jpg").write_bytes(PICTURE)
    links = {
        "dir/hard.jpg": special(tarfile.LNKTYPE, "a.jpg"),
        "dir/soft.jpg": special(tarfile.SYMTYPE, "../a.jpg"),
        "out.jpg": special(tarfile.SYMTYPE, os.path.abspath("secret.jpg")),
        "loop.jpg": special(tarfile.SYMTYPE, "loop.jpg"),
    }
    litter = {"._a.jpg": "x", "__MACOSX/._a.txt": "x", ".DS_Store": "x", "dir/Thumbs.db": "x", "README.md": "x"}
    captions = {f"{name[:-4]}.txt": "linked" for name in links}
    others = {"dir": special(tarfile.DIRTYPE), "pipe.jpg": special(tarfile.FIFOTYPE)}
    data.tar("shards/a.tar", others | data.pairs(["./a"]) | links | litter | captions)
    assert set(reasons(inspected())) == {"out", "loop"}
    assert set(captions_seen()) == {"a", "dir/hard", "dir/soft"}


def test_a_sparse_member_is_read_whole():
    content = data.encoded(data.quartered(256, 256).point(lambda value: 0), "BMP")
    data.files("in", {"a.txt": "black"})
    with open("in/a.bmp", "wb") as file:
        file.write(content[:54])
        file.truncate(len(content))
    os.mkdir("shards")
    subprocess.run(["tar", "-cSf", "shards/a.tar", "-C", "in", "a.bmp", "a.txt"], check=True)
    inspected()
    assert not pictures_seen()["a"].any()


def test_no_members_name_becomes_a_path(tmp_path):
    data.tar("shards/a.tar", data.pairs([f"../../{tmp_path.name}/escaped", f"{tmp_path}/absolute"]))
    assert inspected().usable == 2
    assert not [*tmp_path.parent.glob("**/escaped*"), *tmp_path.glob("absolute*")]


def test_a_sample_is_a_shard_and_a_key():
    for name in "ab":
        data.tar(f"shards/{name}.tar", data.pairs("xyz"))
    joined = Path("shards/a.tar").read_bytes() * 2
    Path("shards/joined.tar").write_bytes(joined)
    assert inspected().usable == 12


@pytest.mark.parametrize("compress", [bytes, lambda content: gzip.compress(content, 0)])
def test_a_shard_that_is_cut_short_gives_its_whole_samples(compress):
    content = data.tar("shards/cut.tar", data.pairs("abc")).read_bytes()
    Path("shards/cut.tar").write_bytes(compress(content)[: content.index(b"c.jpg") + 700])
    warning = inspected().warnings[0]
    assert "cut.tar is cut short" in warning
    assert captions_seen() == expect("ab")


def test_bad_samples_are_counted_with_their_reasons():
    bad = {
        "junk.jpg": "<html>",
        "half.png": data.picture(size=(300, 300), kind="PNG")[:2000],
        "empty.jpg": "",
        "wordy.jpg": PICTURE,
    }
    captions = {f"{name.partition('.')[0]}.txt": "text" for name in (*bad, "lonely")}
    data.tar("shards/a.tar", data.pairs("a") | bad | captions | {"mute.jpg": PICTURE, "wordy.txt": "x" * 70_000})
    found = inspected()
    assert (found.samples, found.usable) == (7, 1)
    assert reasons(found) == {
        "junk": "not a picture in a known format",
        "empty": "not a picture in a known format",
        "half": "picture is damaged",
        "lonely": "no picture",
        "mute": "no caption",
        "wordy": "caption is too large: over 64 KiB",
    }
    assert "Training would stop" in found.warnings[0]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *(("café “naïve”", each) for each in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")),
        ("窓の外を見ている猫の写真です", "cp932"),
        ("窓の外を見ている猫の写真です", "utf-16"),
    ],
)
def test_captions_in_any_encoding(text, encoding):
    data.tar("shards/a.tar", {"a.jpg": PICTURE, "a.txt": f" {text}\r\n\r\n".encode(encoding)})
    inspected()
    assert captions_seen() == {"a": text}


def test_a_json_field_may_change_its_type():
    values = [1, "two", None, ["x", "y"], 2.5]
    members = {f"{at}.json": json.dumps({"about": {"Title": value}}) for at, value in enumerate(values)}
    data.tar("shards/a.tar", members | {f"{at}.jpg": PICTURE for at in range(5)})
    assert reasons(inspected("data.caption={about.title}")) == {"2": "no caption"}
    assert captions_seen() == {"0": "1", "1": "two", "3": "x, y", "4": "2.5"}


@pytest.mark.parametrize(
    ("content", "said"),
    [(b"PK\x03\x04" + b"x" * 600, "zip file"), (b"<!doctype html>" * 50, "web page"), (b"x" * 600, "not a tar")],
)
def test_a_file_that_is_no_shard_is_named(content, said):
    data.files("shards", {"a.tar": content})
    with pytest.raises(SpotfitError, match=f"a.tar is .*{said}"):
        inspected()


def test_a_shard_that_unpacks_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("train.data.formats.compression.MAX_UNPACKED_BYTES", 1 << 20)
    data.tar("shards/a.tar.gz", {"a.jpg": bytes(8 << 20)}, "w:gz")
    with pytest.raises(SpotfitError, match="unpacks to over"):
        inspected()


def test_a_plain_folder():
    members = data.pairs(["a", "sub/b.v2", "10_ohwx cat/c"]) | {"10_ohwx cat/d.PNG": PICTURE, ".git/x.jpg": PICTURE}
    data.files("shards", members | {"E.jpg": PICTURE, "e.TXT": "other case"})
    inspected()
    assert captions_seen() == expect(["a", "sub/b.v2", "10_ohwx cat/c"]) | {
        "10_ohwx cat/d": "ohwx cat",
        "E": "other case",
    }


@pytest.mark.parametrize("source", ["shards/*.tar", "shards/{000..002}.tar", "[shards/000.tar, 'shards/00[12].tar']"])
def test_globs_braces_and_lists(source):
    data.shards("shards", [1, 2, 3])
    assert inspected(f"data.source={source}").usable == 6


def test_a_missing_shard_of_a_range_is_named():
    data.shards("shards", [1, 2])
    with pytest.raises(SpotfitError, match=r"002\.tar does not exist"):
        inspected("data.source=shards/{000..002}.tar")


def test_parquet_as_datasets_writes_it():
    rows = [{"image": {"bytes": PICTURE, "path": None}, "text": f"row {at}"} for at in range(3)]
    pq.write_table(pa.Table.from_pylist([*rows, {"image": None, "text": "none"}]), "a.parquet")
    assert reasons(inspected("data.source=a.parquet")) == {"3": "no picture"}
    assert captions_seen() == {str(at): f"row {at}" for at in range(3)}
