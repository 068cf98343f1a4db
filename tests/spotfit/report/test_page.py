import json
import re
from pathlib import Path

from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.records import QUOTE, Quote
from tests.support import data, runs
from tests.support.pages import Page
from tests.support.texts import CLASSIFIER, LANGUAGE, chat, jsonl, labelled

HOSTILE = "</figcaption><script>alert(1)</script><img src=x>"


def test_the_report_is_one_file_with_previews_and_starts_and_captions_stay_text():
    data.shards("shards", [5, 3])
    settings = (
        "preview.steps=1",
        f"preview.prompts={HOSTILE}",
        "checkpoint.snapshot_every=2",
        "data.validation=shards",
    )
    runs.train(*settings, "train.steps=2")
    page = Page((run := runs.train(*settings, "train.steps=4", "preview.prompts=[a new one]")) / "report.html")
    assert "script" not in page.tags
    assert all(address.startswith(("data:image/jpeg", "#")) for address in page.addresses)
    assert list(page.pictures)[-2:] == [f"Step 2: {HOSTILE}", "Step 4: a new one"]
    for said in (HOSTILE, "validation", "waiting for data", "Finished at step 2", "Restarts0", "Bound by the CPU"):
        assert said in page.text
    assert "vict" not in page.text

    # The first release's claims do not tell how a start ended.
    claim = json.loads((run / "attempts/000002").read_text())
    (run / "attempts/000002").write_text(json.dumps({"id": claim["id"], "started": claim["started"]}))
    assert "Saved its model after step 2, and was trained for longer" in Page.of(run).text

    quote = Quote(machine="big", price_per_hour=1, on_demand=3, planned=(2, 4))
    (run / QUOTE).write_text(quote.model_dump_json())
    (folder := RunFolder(str(run))).write_status(folder.read_status().model_copy(update={"spend": 2.5}))
    text = Page(runs.invoke("report").stdout.strip()).text
    assert re.search(r"Spent\$2\.50.*\$2\.00 to \$4\.00.*on demand\$7\.50", text)


def test_it_is_written_while_the_run_goes_on(monkeypatch):
    from train.engine.saver import Saver

    def waiting(self, **arguments):
        real(self, **arguments)
        runs.wait_for(Path("runs/run/report.html").exists, seconds=20)
        pages.append(Page("runs/run/report.html").text)

    jsonl([chat(HOSTILE, "b")])
    real, pages = Saver.save_if_due, []
    monkeypatch.setattr("train.launch.watcher.FIRST_PAGE_SECONDS", 0)
    monkeypatch.setattr(Saver, "save_if_due", waiting)
    final = Page(runs.train(*LANGUAGE, "train.steps=2") / "report.html")
    assert "running" in pages[0]
    assert HOSTILE in final.text
    assert "script" not in final.tags


def test_runs_are_compared_with_the_settings_that_differ():
    jsonl(labelled())
    for name, rate in (("slow", 0.001), ("fast", 0.01)):
        runs.train(*CLASSIFIER, "data.validation=rows.jsonl", f"name={name}", f"train.lr={rate}")
    text = Page(runs.invoke("report", "--run", "slow", "--compare", "runs/fast").stdout.strip()).text
    assert "train.lr0.0010.01" in text
    assert "fast: accuracy" in text
    assert "taken for bees" in text
    assert "train.seed" not in text
