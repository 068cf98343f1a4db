import json

import pytest

from spotfit.errors import SpotfitError
from tests.support.tables import rows_and_warnings
from train.data.formats import json_objects, json_stream
from train.data.formats.table_format import ReadOptions

A, B = {"name": "a.png", "caption": "red"}, {"name": "b.png", "caption": "green"}
IMAGES = [{"id": 7, "file_name": "a.png", "width": 64}, {"id": 8, "file_name": "b.png"}]
COCO_A = {"name": "a.png", "file_name": "a.png", "image_id": "7"}
COCO_B = {"name": "b.png", "file_name": "b.png", "image_id": "8"}
CAPTIONS = [{"id": 1, "image_id": at, "caption": text} for at, text in [(8, "green"), (7, "red"), (8, "lime")]]
SHAPES = {
    "bare": ({"a.png": "red", "b.png": "green"}, [A, B], ""),
    "stems": ({"0007": "red", "b": None}, [A | {"name": "0007"}, {"name": "b", "caption": None}], ""),
    "alternatives": ({"a.png": ["red", "ruby"]}, [A | {"caption": ["red", "ruby"]}], ""),
    "objects for one name": ({"a.png": [{"caption": "red"}] * 2}, [A, A], ""),
    "kohya": ({"img/a": {"caption": "red", "tags": "x"}}, [A | {"name": "img/a", "tags": "x"}], ""),
    "a field like the key": ({"a.png": {"name": "Ann", "caption": "red"}}, [A], ""),
    "listed entries": ([{"a.png": "red"}, {"b.png": "green"}], [A, B], ""),
    "wrapped entries": ({"version": 2, "captions": {"a.png": "red", "b.png": "green"}}, [A, B], ""),
    "columns by picture": ({"tags": {"a.png": "x"}, "caption": {"a.png": "red"}}, [A | {"tags": "x"}], ""),
    "one row": (A, [A], ""),
    "a row with no key": ({"file": "a.png", "caption": "red"}, [{"file": "a.png", "caption": "red"}], ""),
    "named wrapper": ({"name": "my set", "total": 12345.678, "data": [A, B]}, [A, B], "name in table"),
    "splits": ({"test": [A], "train": [B]}, [B], "test in table"),
    "coco": (
        {"info": {"year": 2017}, "annotations": CAPTIONS, "licenses": [{"name": "x"}], "images": IMAGES},
        [COCO_B | B, COCO_A | A, COCO_B | {"caption": "lime"}],
        "",
    ),
    "coco, cut": ({"images": IMAGES[:1], "annotations": CAPTIONS}, [COCO_A | A], "2 captions, such as 8"),
    "coco's boxes": ({"images": IMAGES, "annotations": [{"image_id": 7, "bbox": []}]}, [COCO_A, COCO_B], "no caption"),
    "karpathy": ({"images": [{"name": "a.png", "sentences": [{"raw": "red"}]}]}, [A | {"caption": ["red"]}], ""),
}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_gives_its_rows_and_names_what_is_lost(shape, indent, monkeypatch):
    monkeypatch.setattr(json_stream, "CHUNK_CHARACTERS", 3)
    document, wanted, warning = SHAPES[shape]
    rows, warnings = rows_and_warnings(json.dumps(document, indent=indent))
    assert rows == wanted
    assert warning in warnings if warning else not warnings


def test_an_object_with_more_names_than_are_outlined_is_read_to_its_end():
    names = [str(number) for number in range(json_objects.MOST_PARTS + 5)]
    rows, _ = rows_and_warnings(json.dumps(dict.fromkeys(names, "red")))
    assert [row["name"] for row in rows] == names


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{\n"a.png": "red",\nb.png: "green"}', "line 3: this is not JSON"),
        ('{"a.png": "red"', "line 1: this is not JSON"),
        (json.dumps({"cats": [A], "dogs": [B]}), "several lists of rows: cats, dogs"),
        (json.dumps({"name": {0: "a", 1: "b", 2: "c"}, "caption": {0: "a", 2: "c", 1: "b"}}), "different orders"),
    ],
)
def test_a_damaged_or_ambiguous_object_is_refused(content, cause):
    with pytest.raises(SpotfitError, match=cause):
        rows_and_warnings(content)


@pytest.mark.parametrize(
    ("name", "row", "is_named"),
    [("cat", {"id": 5}, True), ("0", {"id": "cat"}, False), ("f3a9", {"id": "cat.png"}, False)],
)
def test_an_entry_s_name_is_its_key_unless_a_field_names_the_picture(name, row, is_named):
    options = ReadOptions(lambda cells: "id" in cells, key_column="entry")
    assert json_objects.named_rows(name, row, options) == [row | {"entry": name} if is_named else row]
