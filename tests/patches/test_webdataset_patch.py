"""Each case runs through the real loader twice: as `datasets` ships it, and patched."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import datasets
import pytest
from datasets.packaged_modules.webdataset import webdataset as patched
from webdataset import tariterators

from benchmarks.stock import stock_datasets
from tests.support import data
from tests.support.runs import ROOT

APPLY = str(ROOT / "patches/apply.py")
KEYS = [f"{number:04}" for number in range(20)]


def rows(path, streaming=True):
    loaded = datasets.load_dataset(
        "webdataset", data_files=str(path.absolute()), split="train", streaming=streaming, cache_dir="cache"
    )
    return list(loaded)


def usable(path, streaming=True):
    """The captions of the rows that have a picture too."""
    try:
        found = rows(path, streaming)
    except ValueError:
        return []
    return sorted(row["txt"] for row in found if row.get("txt") and any(hasattr(each, "size") for each in row.values()))


def named(names):
    members = {}
    for key, name in zip(KEYS, names, strict=True):
        kind = "PNG" if name.endswith("png") else "JPEG"
        members |= {name: data.picture(kind=kind), f"{name.rpartition('.')[0]}.txt": key}
    return members


CASES = {
    "png among the first five": named([f"{key}.{'png' if at == 2 else 'jpg'}" for at, key in enumerate(KEYS)]),
    "png only later": named([f"{key}.{'png' if at > 9 else 'jpg'}" for at, key in enumerate(KEYS)]),
    "capitals only later": named([f"{key}.{'JPG' if at > 9 else 'jpg'}" for at, key in enumerate(KEYS)]),
    "dots in names": named([f"img.v{at}.jpg" for at in range(20)]),
    "one dotted name, late": named([f"{key}{'.final' * (at == 15)}.jpg" for at, key in enumerate(KEYS)]),
    "all pictures, then all captions": dict(
        sorted(named([f"{key}.jpg" for key in KEYS]).items(), key=lambda item: item[0][-3:])
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_stock_loses_samples_that_the_patch_keeps(case):
    shard = data.tar("shard.tar", CASES[case])
    assert usable(shard) == usable(shard, streaming=False) == KEYS
    with stock_datasets():
        assert len(usable(shard)) < len(KEYS)


@pytest.mark.parametrize(
    "fields",
    [
        ("jpg", "txt"),
        ("jpg", "seg.png", "txt"),
        ("left.jpg", "right.jpg", "json"),
        ("jpg", "png", "cls"),
        ("txt", "en.txt", "meta.json"),
        ("input.png", "input.txt", "output.png", "output.txt"),
    ],
)
@pytest.mark.parametrize("count", [2, 20])
def test_where_stock_is_right_the_result_is_stocks(fields, count):
    def content(field, number):
        kind = {"jpg": "JPEG", "png": "PNG"}.get(field[-3:])
        return data.picture(number, kind=kind) if kind else f'{{"n": {number}}}' if "json" in field else str(number)

    shard = data.tar("shard.tar", {f"a/{n:04}.{field}": content(field, n) for n in range(count) for field in fields})
    ours = rows(shard)
    with stock_datasets():
        assert ours == rows(shard)
    assert len(ours) == count
    assert set(ours[0]) == {"__key__", "__url__", *fields}


def test_raw_mode_points_at_what_the_reference_reader_reads():
    shard = data.tar("shard.tar", data.pairs(KEYS))
    content = shard.read_bytes()
    ours = {
        key: {field: content[member.offset : member.offset + member.size] for field, member in members.items()}
        for key, members in patched.WebDataset.read_raw(str(shard)).samples
    }
    with shard.open("rb") as stream:
        samples = tariterators.group_by_keys(tariterators.tar_file_expander([{"url": "shard", "stream": stream}]))
        assert ours == {each["__key__"]: {"jpg": each["jpg"], "txt": each["txt"]} for each in samples}


def fresh_install(version="5.2.0"):
    """A stock `datasets` that comes first on the path."""
    shutil.copytree(Path(datasets.__file__).parent, "site/datasets", ignore=shutil.ignore_patterns("__pycache__"))
    loader = Path("site/datasets/packaged_modules/webdataset/webdataset.py")
    loader.with_suffix(".py.orig").replace(loader)
    loader.with_name("samples.py").unlink()
    data.files("site", {f"datasets-{version}.dist-info/METADATA": f"Name: datasets\nVersion: {version}\n"})
    return loader


def apply(*flags):
    environment = os.environ | {"PYTHONPATH": os.path.abspath("site")}
    return subprocess.run([sys.executable, APPLY, *flags], env=environment, capture_output=True, text=True)


def test_applying_is_checked_and_repeatable():
    loader = fresh_install()
    assert apply("--check").returncode
    assert "is now patched" in apply().stderr
    assert loader.read_bytes() == Path(patched.__file__).read_bytes()
    assert "was already patched" in apply().stderr
    assert not apply("--check").returncode


def test_another_version_is_refused_untouched():
    before = (loader := fresh_install("5.3.0")).read_bytes()
    done = apply()
    assert done.returncode
    assert "5.3.0 is installed" in done.stderr
    assert loader.read_bytes() == before


def test_a_loader_that_something_else_has_changed_is_refused():
    loader = fresh_install()
    loader.write_text(loader.read_text() + "# edited\n")
    assert "something else has changed it" in apply().stderr
