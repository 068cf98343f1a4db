"""Packed shards give what their folder gives."""

import tarfile
from pathlib import Path

import pytest

from spotfit.cli import main
from spotfit.errors import SpotfitError
from spotfit.inputs.packed_samples import Conversion
from spotfit.inputs.packer import pack
from tests.support import data
from tests.support.layouts import LAYOUTS, A, captions_and_repeats
from tests.support.staged_pictures import staged

PHOTOS, SHARDS = Path("photos"), Path("shards")


@pytest.mark.parametrize("layout", ["kohya", "splits", "table over folder's caption", "blocked line"])
def test_packed_shards_give_what_their_folder_gives(layout):
    files, settings, wanted = LAYOUTS[layout]
    pack(data.files(PHOTOS, files), SHARDS, Conversion(encoding="png"))
    found = staged(*settings)
    assert captions_and_repeats(found) == wanted
    assert "10_name" not in found.said()


def test_a_plain_folder_gets_no_members_but_its_own():
    packed = pack(data.files(PHOTOS, {"a.jpg": A, "a.txt": " one  line\r\n"}), SHARDS)
    with tarfile.open(packed.shards[0]) as shard:
        assert {each.name: shard.extractfile(each).read() for each in shard} == {"a.jpg": A, "a.txt": b"one line"}
    assert not packed.warnings


def test_pack_tells_what_it_guessed_and_left_out_and_takes_an_encoding():
    data.files(PHOTOS, {"a.jpg": A, "a.txt": "кот".encode("cp1251"), "b.psd": "x"})
    left_out, guessed = pack(PHOTOS, Path("guessed")).warnings
    assert ("b.psd" in left_out, "Set --encoding" in guessed) == (True, True)
    main(["pack", "--source=photos", "--out=shards", "--encoding=windows-1251"])
    assert staged().captions == {"a": "кот"}


def test_tables_come_with_the_shards_or_not_at_all(monkeypatch):
    data.files(PHOTOS, LAYOUTS["splits"][0])
    replace = Path.replace
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Path, "replace", lambda path, to: 1 / 0 if path.suffix == ".partial" else replace(path, to))
        pack(PHOTOS, SHARDS)
    assert not SHARDS.exists()
    data.files(SHARDS, {"train/metadata.jsonl": "mine"})
    with pytest.raises(SpotfitError, match="not the table of these pictures"):
        pack(PHOTOS, SHARDS)
    assert Path(SHARDS, "train/metadata.jsonl").read_text() == "mine"


def test_a_datasets_banner_is_not_packed():
    data.files(PHOTOS, {"README.md": "x", "banner.jpg": A, "data/train.parquet": "x"})
    with pytest.raises(SpotfitError, match=r"Name it in data\.source"):
        pack(PHOTOS, SHARDS)
