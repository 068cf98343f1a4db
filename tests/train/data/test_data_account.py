"""What `inspect` and a first start say of each source."""

from spotfit.inputs.remarks import MOST_REMARKS, Remark, Remarks
from tests.support import data, runs


def test_ordinary_shards_get_a_line_and_no_warning():
    data.shards("shards", [2, 1])
    found = runs.inspected()
    assert found.warnings == []
    assert found.sources == ["shards: tar shards. Captions: caption files (3). No repeats."]


def test_each_source_has_its_layout_its_repeats_and_what_is_left_out(caplog):
    names = ["img/10_cat/a.png", "img/2_dog/a.png", "model/sample/a.png", "notes.csv"]
    data.files("project", dict.fromkeys(names, data.picture()))
    data.shards("shards", [2])
    found = runs.inspected("data.source=[{path: project, repeats: 3}, shards]", "data.validation=shards")
    assert found.sources[0].startswith("project: kohya's project folder.")
    assert found.sources[0].endswith("Repeats: 6 (1 sample), 30 (1 sample).")
    assert found.sources[0] in found.warnings
    for named in ("model/sample/a.png", "notes.csv", "data.validation shares 1 file"):
        assert any(named in warning for warning in found.warnings)
    assert all(warning in caplog.text for warning in found.warnings)


def test_the_table_that_the_recipe_names_is_not_called_unused():
    data.files("photos", {"a.png": data.picture(), "list.csv": "id,caption\na,a cat\n"})
    assert runs.inspected("data.source=photos", "data.metadata=photos/list.csv").warnings == []


def test_a_glance_says_that_it_read_only_a_part():
    data.shards("shards", [2, 2, 2])
    assert "1 of its 3" in runs.inspected(glance=True).sources[0]


def test_remarks_stay_small_and_printable():
    remarks = Remarks()
    for number in range(10 * MOST_REMARKS):
        remarks.add(Remark("Unused", "file"), f"\x1b[2J{number}" + "x" * 1000)
        remarks.add(Remark(f"Column {number}"))
    sentences = Remarks.from_json(remarks.to_json()).sentences()
    assert len(sentences) == MOST_REMARKS + 1
    assert sentences[0].startswith("Unused (2,000 files, such as \\x1b[2J0x")
    assert len(sentences[0]) < 700
