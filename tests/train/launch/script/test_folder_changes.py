import os
import subprocess
from pathlib import Path

import pytest

from tests.support import data
from train.launch.script.folder_changes import Changes


class Watched:
    """A folder under a clock that the test moves."""

    def __init__(self):
        self.now, self.holders = 0, []
        Path("out").mkdir()
        self.changes = Changes(Path("out"), os.getpid(), lambda: self.now)

    def after(self, seconds, files=None):
        """The names that are saved, if the files are written after that time."""
        self.now += seconds
        data.files("out", files or {})
        self.changes.look()
        if (due := self.changes.due()) is None:
            return None
        self.changes.were_saved(due)
        return sorted(due)

    def hold_open(self, name, mode="w"):
        with open(f"out/{name}", mode) as file:
            self.holders.append(subprocess.Popen(["sleep", "999"], stdout=file))


@pytest.fixture
def folder():
    yield (watched := Watched())
    for holder in watched.holders:
        holder.kill()
        holder.wait()


@pytest.mark.parametrize("name", ["state.pt", ".state", "state.txt", "state.jsonl", "state.csv", "state.partial"])
def test_any_state_is_saved_once_it_has_come_to_rest(folder, name):
    assert folder.after(0, {name: "1"}) is None
    assert folder.after(2) == [name]
    assert folder.after(99) is None


def test_logs_and_empty_folders_go_along_but_cause_no_save(folder):
    folder.hold_open("train.log")
    Path("out/step-1").mkdir()
    assert [folder.after(99), folder.after(99), folder.after(0, {"state": "1"})] == [None] * 3
    assert folder.after(2, {"train.log": "a"}) == ["state", "step-1", "train.log"]


def test_text_that_never_rests_is_saved_now_and_then(folder):
    saves = [folder.after(0.5, {"rows.csv": "a" * size}) for size in range(1, 240)]
    assert 5 < saves.count(["rows.csv"]) < 24


@pytest.mark.parametrize(("mode", "is_delayed"), [("a", False), ("w", True)])
def test_an_open_text_file_delays_a_save_only_while_it_may_be_being_rewritten(folder, mode, is_delayed):
    folder.hold_open("rows.csv", mode)
    saves = [folder.after(0, {"state": "1"}), folder.after(2), folder.after(5)]
    assert saves.index(["rows.csv", "state"]) == (2 if is_delayed else 1)


def test_a_text_file_that_is_rewritten_all_the_time_is_not_saved_while_it_is_open(folder):
    folder.hold_open("state.txt")
    assert [folder.after(2, {"state.txt": "a" * (number % 2)}) for number in range(8)] == [None] * 8


def test_a_hidden_draft_neither_delays_a_save_nor_is_in_it(folder):
    folder.hold_open(".state.pt")
    assert [folder.after(0, {"state.pt": "1"}), folder.after(2), folder.after(2)] == [None, ["state.pt"], None]


def test_a_file_that_holds_up_every_save_is_named_once(folder, caplog):
    folder.hold_open("study.db")
    assert [folder.after(40) for _ in range(5)] == [None] * 5
    assert caplog.text.count("still writing study.db") == 1
