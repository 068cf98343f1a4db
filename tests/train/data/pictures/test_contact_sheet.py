import html
import re
from pathlib import Path

from spotfit.commands.inspection import describe
from spotfit.runfolder.findings import Findings
from tests.support import data, runs
from tests.support.runs import inspected
from tests.support.texts import CLASSIFIER
from train.data.data_inspection import _write_sheet


def figures():
    """The words under each picture on the sheet, by its key."""
    words = {}
    for figure in re.findall(r"<figcaption>(.*?)</figcaption>", Path("sheet.html").read_text(), re.DOTALL):
        key = re.search(r"<small title[^>]*>\s*(\S+)", figure)[1]
        words[key] = " ".join(re.sub(r"<[^>]*>", " ", figure).split())
    return words


def test_the_sheet_marks_scaled_up_pictures_and_shows_repeats():
    data.files("photos", {"3_cat/small.jpg": data.picture(size=(20, 18)), "large.jpg": data.picture(size=(64, 64))})
    data.tar("once.tar", data.pairs("a"))
    found = inspected("data.source=[{path: photos, repeats: 2}, once.tar]", "data.trigger=ohwx")
    assert figures() == {
        "3_cat/small": "ohwx, cat 3_cat/small · 32×32 · 6 repeats scaled up from 20×18",
        "large": "ohwx large · 32×32 · 2 repeats",
        "a": "ohwx, picture a a · 32×32",
    }
    exported = runs.lines("seen/samples.jsonl")
    assert {line["key"]: line["repeats"] for line in exported} == {"3_cat/small": 6, "large": 2, "a": 1}
    assert list(exported[0]) == ["shard", "key", "caption", "image", "repeats"]
    assert [html.unescape(Path("sheet.html").read_text()).count(source) for source in found.sources] == [1, 1]


def test_the_sheet_says_when_a_caption_is_one_of_several():
    data.files("photos", {"a.jpg": data.picture(), "a.txt": "x\ny\nz", "b.jpg": data.picture(), "b.txt": "w"})
    inspected("data.source=photos", "data.caption_lines=alternatives")
    assert figures() == {"a": f"{runs.captions_seen()['a']} one of 3 captions a · 32×32", "b": "w b · 32×32"}


def test_errors_come_before_filtered_rows_however_many_those_are():
    small = data.picture(size=(8, 8))
    members = {f"small-{number}.jpg": small for number in range(150)}
    data.tar("shards/a.tar", members | data.pairs("ab") | {"last.jpg": b"junk"})
    found = inspected("data.min_size=16", "data.trigger=ohwx")
    table = Path("sheet.html").read_text().partition("<h2>Skipped</h2>")[2]
    for shown in (table, describe(found)):
        assert shown.index("last") < shown.index("small-0")
    assert "150 × smaller than data.min_size" in table
    assert table.count("small-") == 100


def test_no_warning_is_left_off_and_a_refusal_comes_first():
    warnings = [f"Remark {number}." for number in range(25)]
    found = Findings(warnings=[*warnings, "Training would stop. Too few."], refusal="Too few.")
    _write_sheet(Path("sheet.html"), name="run", found=found, pictures=[])
    sheet = Path("sheet.html").read_text()
    assert re.findall(r'<p class="warning[^>]*>(.*?)</p>', sheet) == ["Training would stop. Too few.", *warnings]
    assert "More warnings: 5" in sheet


def test_the_export_of_text_gives_repeats_too():
    data.files(".", {"a.csv": "text,label\nx,a\n", "b.csv": "text,label\ny,b\n"})
    inspected(*CLASSIFIER, "data.source=[{path: a.csv, repeats: 3}, b.csv]")
    assert [line["repeats"] for line in runs.lines("seen/samples.jsonl")] == [3, 1]
