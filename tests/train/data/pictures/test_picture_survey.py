import json
from pathlib import Path

import pytest

from spotfit.commands.inspection import describe
from tests.support import data, runs
from tests.support.runs import inspected, pictures_seen


def test_buckets_crop_loss_and_scaling():
    data.tar("shards/a.tar", data.pairs("abc", sizes=((64, 64), (200, 100), (16, 20))))
    found = inspected("data.buckets=false")
    assert found.buckets == {"32x32": 3}
    assert (found.crop_loss, found.worst_crop_loss, found.scaled_up) == (pytest.approx(0.7 / 3, abs=1e-3), 0.5, 1)
    found = inspected()
    assert found.buckets == {"32x32": 2, "32x16": 1}
    assert pictures_seen()["b"].shape == (16, 32, 3)
    assert "32x16         1 #" in describe(found)


def test_captions_that_a_tokenizer_cuts_are_counted():
    captions = {"short.txt": "a red circle", "long.txt": "red " * 30, "longer.txt": "red " * 80}
    data.tar("shards/a.tar", captions | {name.replace("txt", "jpg"): data.picture() for name in captions})
    cuts = inspected("sd3.t5_length=20").captions_cut
    assert {name: (cut.captions, cut.first_keys) for name, cut in cuts.items()} == {
        "CLIP": (1, ["longer"]),
        "T5": (2, ["long", "longer"]),
    }


def test_a_model_that_is_out_of_reach_does_not_stop_it(web, caplog):
    data.shards("shards", [2])
    found = inspected("model=me/private")
    assert (found.usable, found.captions_cut) == (2, None)
    assert "not measured" in caplog.text


def test_the_sheet_shows_users_text_as_text():
    data.tar("shards/a.tar", {"<b>.jpg": data.picture(), "<b>.txt": "<script>alert(1)</script>", "<i>.txt": "x"})
    inspected()
    sheet = Path("sheet.html").read_text()
    assert sheet.count("data:image/jpeg") == 1
    assert "&lt;script&gt;" in sheet
    assert not any(tag in sheet for tag in ("<script", "<b>", "<i>"))


def test_the_command_prints_one_json_document_and_leaves_no_run():
    runs.write_recipe()
    data.shards("shards", [3, 4])
    found = json.loads(runs.invoke("inspect", "--json", "--speed", "--on", "native").stdout)
    assert (found["samples"], found["usable"], found["skipped"]) == (7, 7, [])
    assert found["samples_per_second"] > 0
    assert Path(found["sheet"]).exists()
    assert not Path("runs/run").exists()


def test_an_ascii_locale_is_no_obstacle(monkeypatch):
    for name, value in (("LC_ALL", "C"), ("PYTHONUTF8", "0"), ("PYTHONCOERCECLOCALE", "0")):
        monkeypatch.setenv(name, value)
    runs.write_recipe()
    Path("spotfit.yaml").write_text(Path("spotfit.yaml").read_text().replace("data:", "data:\n  filter: key != 'é'"))
    data.tar("shards/a.tar", data.pairs("é1"))
    assert "left out by data.filter: \\xe9" in runs.invoke("inspect", "--set", "sd3.t5=false", cold=True).stdout
