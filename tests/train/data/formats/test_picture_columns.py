"""Pictures in the columns of Parquet and Arrow files."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spotfit.errors import SpotfitError
from tests.support.layouts import A, B
from tests.support.staged_pictures import staged

SOURCE = "data.source=a.parquet"


def stored(content, path=None):
    return {"bytes": content, "path": path}


def write(*rows, features=None):
    table = pa.Table.from_pylist([{"text": "a row"} | row for row in rows])
    metadata = {"huggingface": json.dumps({"info": {"features": features or {}}})}
    pq.write_table(table.replace_schema_metadata(metadata), "a.parquet")


@pytest.mark.parametrize(
    ("row", "image", "named"),
    [
        ({"photo": stored(A)}, "null", ""),
        ({"images": [stored(A)]}, "null", ""),
        ({"conditioning_image": stored(B), "image": stored(A)}, "null", "pictures are left out (conditioning_image)"),
        ({"embedding": b"\1\2\3", "photo": A}, "null", "hold no pictures are left out (embedding)"),
        ({"source": B, "Target": A}, "target", "pictures are left out (source)"),
    ],
)
def test_the_column_of_pictures_is_found_and_the_others_are_named(row, image, named):
    write(row)
    found = staged(SOURCE, f"data.image={image}")
    assert found.samples == {"0": ("a row", 1, A)}
    assert named in found.said() if named else not found.said()


@pytest.mark.parametrize(
    ("row", "image", "said"),
    [
        ({"source": B, "target": A}, "null", "source, target.\nSet data.image"),
        ({"source": B, "target": A}, "traget", "Did you mean target"),
        ({"audio": stored(b"RIFF....WAVE")}, "null", "no column of pictures, only text, audio"),
        ({"image": stored(None, "a.jpg")}, "null", "only the paths"),
    ],
)
def test_columns_that_leave_a_doubt_are_refused(row, image, said):
    write(row)
    with pytest.raises(SpotfitError, match=said):
        staged(SOURCE, f"data.image={image}")


def test_a_row_without_exactly_one_picture_is_skipped_with_its_reason():
    write(*({"images": cell} for cell in ([stored(A)], [stored(A), stored(B)], [stored(None, "a.jpg")], [])))
    assert staged(SOURCE).skipped == {
        "1": "its row has a list of several pictures",
        "2": "its row has only the picture's path",
        "3": "no picture",
    }


def test_a_stored_run_keeps_its_column_and_is_told():
    write({"source": B, "target": A})
    found = staged(SOURCE, as_first_read=True)
    assert found.pictures == {"0": B}
    assert "goes on with the column source" in found.said("change")


def test_a_class_is_a_name_in_a_template_and_a_number_in_a_filter():
    classes = {"label": {"_type": "ClassLabel", "names": ["cat", "dog"]}}
    write({"image": A, "label": 0}, {"image": B, "label": 1}, features=classes)
    settings = (SOURCE, "data.caption=a {Label}", "data.filter=label == 1")
    assert staged(*settings).captions == {"1": "a dog"}
    assert "a class now has its name" in staged(*settings, as_first_read=True).said("change")


@pytest.mark.parametrize("writer", [pa.ipc.new_stream, pa.ipc.new_file])
def test_arrow_files_are_read_unless_cut_short(writer):
    table = pa.Table.from_pylist([{"image": stored(A), "id": "first", "text": "a row"}])
    with writer("a.arrow", table.schema) as file:
        file.write_table(table)
    assert staged("data.source=a.arrow").samples == {"first": ("a row", 1, A)}
    Path("b.arrow").write_bytes(Path("a.arrow").read_bytes()[:-400])
    with pytest.raises(SpotfitError, match=r"b\.arrow is a damaged Arrow file"):
        staged("data.source=b.arrow")
