"""A sample that fails is counted once, in whichever epoch it first does."""

import os
import shutil
from pathlib import Path

import pytest

from spotfit.errors import SpotfitError
from tests.support import data, runs
from tests.support.runs import lines, train
from tests.support.texts import LANGUAGE, chat, chats, jsonl
from train.data.batch_loader import Loader

FOLDER = ("data.source=photos", "train.epochs=3")
LONG_ROWS = (*LANGUAGE, "data.max_length=64", "train.schedule=constant", "preview.steps=0")


def after_the_first_epoch(monkeypatch, change):
    """The loader runs ahead, so the change is made as it starts on the second epoch."""
    batches = Loader.batches

    def changing(self, start, epochs, on_window):
        yield from batches(self, start, 1, on_window)
        change()
        yield from batches(self, start._replace(epoch=1), epochs, on_window)

    monkeypatch.setattr(Loader, "batches", changing)


@pytest.mark.parametrize("cache", ["none", "disk"])
def test_pictures_that_fail_in_a_later_epoch_are_reported_once(cache, monkeypatch, caplog):
    data.files("photos", data.pairs("abcdefghij"))

    def change():
        Path("photos/a.jpg").write_bytes(data.picture(size=(200, 100)))
        Path("photos/b.jpg").write_bytes(data.picture(size=(2, 2)))
        Path("photos/c.jpg").write_bytes(bytes(Path("photos/c.jpg").stat().st_size))
        Path("photos/d.jpg").unlink()
        os.utime("photos/e.jpg")

    after_the_first_epoch(monkeypatch, change)
    run = train(*FOLDER, f"data.cache={cache}")
    assert sorted(line["key"] for line in lines(run / "skipped.jsonl")) == list("abcd")
    assert runs.status(run)["skipped"] == {
        "picture has changed since the run started": 2,
        "picture is damaged": 1,
        "picture cannot be read": 1,
    }
    assert [caplog.text.count(f"Skipping {key} in") for key in "abcde"] == [1, 1, 1, 1, 0]
    assert len(lines(run / "samples-seen.jsonl")) == 10 + 6 + 6


def test_later_faults_are_held_to_the_limit(monkeypatch):
    data.files("photos", data.pairs("abcdefghij"))
    after_the_first_epoch(monkeypatch, lambda: data.files("photos", {"a.jpg": "x", "b.jpg": "x"}))
    with pytest.raises(SpotfitError, match=r"2 of 10 samples cannot be used, more than data\.max_skipped"):
        train(*FOLDER, "data.max_skipped=0.1")
    assert runs.status("runs/run")["skipped"] == {"picture has changed since the run started": 2}


def lose_index_and_picture():
    shutil.rmtree(next(Path("scratch/spotfit-scratch/shards").iterdir()))
    Path("photos/a.jpg").unlink()


@pytest.mark.parametrize(
    ("source", "change"),
    [
        ("photos", lambda: shutil.rmtree("photos")),
        ("photos", lose_index_and_picture),
        ("a.tar", lambda: data.tar("a.tar", data.pairs("xyz"))),
    ],
)
def test_a_shard_that_changes_as_a_whole_stops_the_run_and_costs_no_step(source, change, monkeypatch):
    data.files("photos", data.pairs("abcd"))
    data.tar("a.tar", data.pairs("abcd"))
    after_the_first_epoch(monkeypatch, change)
    with pytest.raises(SpotfitError, match=f"{source} has changed since the run listed it"):
        train(f"data.source={source}", "train.epochs=2")
    assert list(Path("runs/run/checkpoints").glob("step-00000001-*"))


@pytest.mark.parametrize("is_from_earlier_release", [False, True])
def test_a_row_that_always_fails_is_counted_once_across_repeats_epochs_and_resumes(
    is_from_earlier_release, monkeypatch, caplog
):
    jsonl([*chats(5), chat("long " * 50, "lost")])
    settings = (*LONG_ROWS, "data.source=[{path: rows.jsonl, repeats: 2}]")
    unbroken = train(*settings, "train.epochs=3", "name=unbroken")
    assert caplog.text.count("Skipping line 6") == 1
    with monkeypatch.context() as patch:
        if is_from_earlier_release:  # its tally held no place
            patch.setattr("train.data.batch_loader._Ids.place_of", lambda ids, slot: f"unknown {ids[slot]}")
        train(*settings, "train.epochs=1")
    resumed = train(*settings, "train.epochs=3")
    runs.assert_same_run(resumed, unbroken)
    assert lines(resumed / "skipped.jsonl") == lines(unbroken / "skipped.jsonl")
    assert runs.status(resumed)["skipped"] == {"no target within data.max_length": 1}


def test_all_that_validation_leaves_out_is_warned_of(caplog):
    jsonl(chats(4))
    jsonl([*chats(2), chat("long " * 50, "lost"), chat("longer " * 50, "lost"), chat("no reply")], "held.jsonl")
    train(*LONG_ROWS, "data.validation=held.jsonl")
    assert "Not scoring 2 × no target within data.max_length" in caplog.text
    assert "Not scoring 1 × no target, such as line 5" in caplog.text
