import gzip
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spotfit.errors import SpotfitError
from spotfit.recipe.schema import Data
from spotfit.storage.files import local_file
from tests.support import data
from tests.support.runs import captions_seen, inspected, reasons
from train.data.pictures.picture_index import PictureIndexer

CLEAN = "id,title,score\n0007,null,10\n0008,NA,12.5\n0009,café,3\n0011,spare,99\n"
ROWS = [dict(zip(("id", "title", "score"), line.split(","), strict=True)) for line in CLEAN.splitlines()[1:]]
CAPTIONS = {"0007": "null", "0008": "NA", "0009": "café"}


def parquet():
    pq.write_table(
        pa.Table.from_pylist([row | {"score": float(row["score"])} for row in ROWS]), sink := pa.BufferOutputStream()
    )
    return sink.getvalue().to_pybytes()


SAVED = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "excel's utf-8": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "excel's unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": CLEAN.encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "title and blank rows": "Export of posts,,\n\n" + CLEAN.replace("\n0009", "\n,,\n\n0009"),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "header's case": CLEAN.replace("id,title,score", " ID , Title,SCORE"),
    "file names": CLEAN.replace("7,", "7.jpg,").replace("8,", "8.jpg,"),
    "full-width digits": CLEAN.replace("12.5", "\uff11\uff12\uff0e\uff15"),
    "terminal colours": CLEAN.replace("NA", "\x1b[32mNA\x1b[0m"),
    "repeated row": CLEAN + "0007,null,10\n",
    "jsonl": "\n".join(map(json.dumps, ROWS)) + "\n\n",
    "parquet": parquet(),
}


def joined(table, *overrides):
    data.tar("shards/a.tar", {f"{key:04}.jpg": data.picture() for key in range(7, 11)})
    data.files(".", {"table": table})
    return inspected("data.metadata=table", "data.caption={title}", *overrides)


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it_gives_the_clean_result(form):
    assert reasons(joined(SAVED[form])) == {"0010": "no row in the metadata table"}
    assert captions_seen() == CAPTIONS
    inspected("data.metadata=table", "data.caption={title}", "data.filter=score >= 10")
    assert list(captions_seen()) == ["0007", "0008"]


def test_unmatched_rows_are_reported_on_both_sides():
    table = joined(CLEAN).table
    assert (table.samples_without_row, table.rows_without_sample, table.first_rows_without_sample) == (1, 1, ["0011"])


def test_keys_are_text():
    found = joined(CLEAN.replace("000", ""))
    assert found.usable == 0
    assert "7 is not 0007" in found.refusal


@pytest.mark.parametrize(
    ("table", "override", "said"),
    [
        (CLEAN, "data.key=ids", "no column ids. Did you mean id?"),
        (CLEAN, "data.caption={titel}", "Did you mean title?"),
        (CLEAN, "data.filter=scor > 1", "data.filter names scor"),
        (CLEAN.replace("score", "title"), "data.key=id", "2 columns named title"),
        (CLEAN.replace("NA", '"NA'), "data.key=id", "line 3: a quote is not closed"),
        ("", "data.key=id", "It is empty"),
        ('{"id": "0007", "title": "x"}\n{"id": ', "data.key=id", "line 2"),
        (b"PK\x03\x04", "data.key=id", "as .xlsx or CSV"),
    ],
)
def test_a_table_that_cannot_be_joined_says_why(table, override, said):
    with pytest.raises(SpotfitError) as error:
        joined(table, override)
    assert said in str(error.value)


def test_doubtful_rows_are_skipped_and_never_guessed_at():
    table = "id;title;score\n0007;a;1\n0007;b;3\n0008;x;1;stray\n0009;y;1,234\n0010;z;5\n"
    found = reasons(joined(table, "data.filter=score > 2"))
    assert "more cells" in found["0008"]
    assert "may mean 1234 or 1.234" in found["0009"]
    assert captions_seen() == {"0007": "b", "0010": "z"}


def test_blocklist_and_minimum_size():
    members = {"0007.jpg": data.picture(), "0008.jpg": data.picture(), "0009.jpg": data.picture(size=(64, 20))}
    data.tar("shards/a.tar", members)
    data.files(".", {"t.csv": "id,tags\n0007,long_hair hat\n0008,Red_Hat sky\n0009,sky\n"})
    found = inspected("data.metadata=t.csv", "data.caption={tags}", "data.blocklist=[red hat]", "data.min_size=32")
    assert reasons(found) == {"0008": "has a blocked tag", "0009": "smaller than data.min_size"}
    assert captions_seen() == {"0007": "long hair, hat"}
    assert found.warnings == ["2 of 3 samples will be skipped: 1 × has a blocked tag, 1 × smaller than data.min_size."]


def test_keys_that_are_counted_in_shares_count_once_each(monkeypatch):
    monkeypatch.setattr("train.data.pictures.metadata_loading.KEYS_AT_ONCE", 4)
    rows = "".join(f"{number % 10},caption {number}\n" for number in range(30))
    path = data.files(".", {"t.csv": f"id,caption\n{rows}"}) / "t.csv"
    indexer = PictureIndexer(Data(source="a"), local_file(str(path)), Path("scratch").absolute())
    assert "has 7 keys that no sample matches" in indexer.unused_rows_note(matched_rows=3)
