"""A real run on an image folder whose table gives each picture two captions."""

import shutil
from pathlib import Path

import pytest

from spotfit.errors import SpotfitError
from tests.support import data, runs

SETTINGS = ("data.source=photos", "train.steps=4", "checkpoint.every_steps=2")


@pytest.mark.slow
def test_it_resumes_exactly_after_a_move_but_not_with_another_table(monkeypatch):
    table = "file_name,text\n" + "".join(f"{at}.jpg,{word} {at}\n" for at in range(5) for word in ("red", "wall"))
    data.files("here/photos", {f"{at}.jpg": data.picture(at) for at in range(5)} | {"metadata.csv": table})
    top = Path.cwd()
    monkeypatch.chdir("here")
    runs.train(*SETTINGS, "name=unbroken")
    runs.train_until_evicted(2, *SETTINGS)

    shutil.copytree(top / "here", top / "changed")
    monkeypatch.chdir(top / "changed")
    Path("photos/metadata.csv").write_text(table.replace("red", "tan"))
    with pytest.raises(SpotfitError, match=r"metadata\.csv"):
        runs.train(*SETTINGS)

    monkeypatch.chdir((top / "here").rename(top / "there"))
    runs.assert_same_run(runs.train(*SETTINGS), Path("runs/unbroken"))
