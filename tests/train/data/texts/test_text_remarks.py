import bz2
import gzip
import json

import pytest

from spotfit.errors import SpotfitError
from tests.support import data, runs
from tests.support.tables import workbook
from tests.support.texts import CLASSIFIER, LANGUAGE, chat, jsonl, zipped

ALPACA = {"instruction": "q", "input": "", "output": "a"}
TABLE = "text,label\ngood,pos\nbad,neg\n"
RUSSIAN = "Дождь"


def exported(field):
    return [row[field] for row in runs.lines("seen/samples.jsonl")]


@pytest.mark.parametrize(
    ("row", "settings", "origin", "said"),
    [
        (ALPACA | {"id": 1, "Unnamed: 0": 1, "history": []}, [], "Alpaca rows (instruction, input, output)", None),
        (ALPACA | {"score": 3}, ["data.filter=score > 1"], "Alpaca rows", None),
        (ALPACA | {"history": "of Rome"}, [], "Alpaca rows", "The column history is not used"),
        (chat("q", "a") | {"system": "s"}, [], "chats (messages, system)", None),
        ({"question": "q", "answer": "a", "hint": "c"}, [], "questions and answers", "column hint is not"),
        ({"prompt": "q", "completion": "a", "label": 0}, [], "prompts and", "trained as a good one"),
        ({"prompt": "q", "completion": "a", "system": "s"}, [], "chats (prompt, completion, system)", None),
        ({"text": "a"}, ["data.chat.system=Be kind."], "plain text", "data.chat.system has no effect"),
        ({"text": "a"} | dict.fromkeys("bcdefgh", 0), [], "plain text (text)", "columns b, c, d, e, f, g, h are not"),
        ({"text": "é"}, ["data.encoding=gbk"], "plain text", "data.encoding has no effect"),
        ({"text": "a\ud83d"}, [], "plain text", "Halves of characters"),
        ({"text": "a"}, ["data.chat_template='{{ messages[-1].content }}'"], "plain text", "no row is a chat"),
    ],
)
def test_the_form_is_said_and_every_column_is_used_or_named(row, settings, origin, said):
    jsonl([row])
    found = runs.inspected(*LANGUAGE, *settings)
    assert origin in found.sources[0]
    assert [said in warning for warning in found.warnings] == ([True] if said else [])


@pytest.mark.parametrize("history", [[["q0", "a0"]], '[["q0", "a0"]]', chat("q0", "a0")["messages"]])
def test_alpacas_history_is_trained_as_earlier_turns(history):
    jsonl([ALPACA | {"history": history, "system": "s"}, chat("q0", "a0", "q", "a") | {"system": "s"}])
    runs.inspected(*LANGUAGE)
    assert exported("text")[0] == exported("text")[1]
    assert exported("mask")[0] == exported("mask")[1]
    found = runs.inspected(*LANGUAGE, as_first_read=True)
    assert "q0" not in exported("text")[0]
    assert any("goes on without `history`" in warning for warning in found.warnings)


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"a.txt": "one\ntwo\n"}, "a row for each line"),
        ({"a.txt": "one\n\ntwo\n"}, "a row for each paragraph"),
        ({"a.jsonl": '{"text": "a"}', "b.jsonl": json.dumps(ALPACA)}, "plain text in a.jsonl; Alpaca rows in b.jsonl"),
        ({"a.csv": "text\nun café noir\n".encode("cp1252")}, "data.encoding"),
    ],
)
def test_guesses_are_said(files, said):
    data.files("rows", files)
    (warning,) = runs.inspected(*LANGUAGE, "data.source=rows").warnings
    assert said in warning


@pytest.mark.parametrize("name", ["a.csv", "a.tar"])
def test_a_stated_encoding_is_used(name):
    data.files(".", {"a.csv": f"text\n{RUSSIAN}\n".encode("cp1251")})
    data.tar("a.tar", {"0.txt": RUSSIAN.encode("cp1251")})
    found = runs.inspected(*LANGUAGE, f"data.source={name}", "data.encoding=cp1251")
    assert (exported("text"), found.warnings) == ([f"{RUSSIAN}<|end|>"], [])


def test_a_tars_members_may_be_compressed_and_the_others_are_named():
    members = {"0.txt.gz": gzip.compress(b"good"), "0.cls": "1", "0.png": "x", "1.txt.bz2": bz2.compress(b"bad")}
    members |= {"1.cls.gz": gzip.compress(b"0"), "2.txt.gz": gzip.compress(b"cut")[:-9], "2.cls": "1"}
    data.tar("a.tar", members | {"3.txt.gz": gzip.compress(b" " * (17 << 20), 1), "3.cls": "1"})
    found = runs.inspected(*CLASSIFIER, "data.source=a.tar", "data.label=cls")
    assert (exported("text"), exported("labels")) == (["<|start|>good", "<|start|>bad"], [["1"], ["0"]])
    reasons = {key: reason.partition(":")[0] for key, reason in runs.reasons(found).items()}
    assert reasons == {"2": "a compressed member is damaged", "3": "over 16 MiB"}
    assert "not used: .png" in found.warnings[0]


def test_workbooks_and_saved_datasets_are_read():
    from datasets import ClassLabel, Dataset, DatasetDict

    rows = Dataset.from_dict({"text": ["good", "bad"], "label": [1, 0]})
    rows = rows.cast_column("label", ClassLabel(names=["neg", "pos"]))
    DatasetDict(train=rows, test=rows.select([0])).save_to_disk("saved")
    data.files("book", {"a.xlsx": workbook(Sheet=[line.split(",") for line in TABLE.split()])})
    for source in ("saved", "book"):
        runs.inspected(*CLASSIFIER, f"data.source={source}")
        assert exported("labels") == [["pos"], ["neg"]]


@pytest.mark.parametrize(
    ("members", "keys", "said"),
    [
        ({"x/train.csv": TABLE, "x/test.csv": "text\nz", "__MACOSX/._a": ""}, "train.csv, line ", "test.csv"),
        (
            {"train.csv.zip": zipped({"train.csv": TABLE}), "test.csv.zip": zipped({"test.csv": "text\nz"})},
            "train.csv.zip, train.csv, line ",
            "test.csv.zip",
        ),
        (
            {"train/pos/1.txt": "good", "train/neg/1.txt": "bad", "train/unsup/1.txt": "z", "test/pos/2.txt": "z"},
            "train/",
            "train/unsup/1.txt",
        ),
    ],
)
def test_a_zip_is_read_as_its_folder(members, keys, said):
    data.files(".", {"a.zip": zipped(members)})
    found = runs.inspected(*CLASSIFIER, "data.source=a.zip")
    rows = sorted(zip(exported("text"), exported("labels"), strict=True))
    assert rows == [("<|start|>bad", ["neg"]), ("<|start|>good", ["pos"])]
    assert all(key.startswith(keys) for key in exported("key"))
    assert any(said in warning for warning in found.warnings)


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"a.zip": zipped({"a.csv": TABLE})[:-30]}, "a.zip is a zip file that is cut short"),
        ({"a.zip": zipped({"a.csv": TABLE}).replace(b"a.csv", b"b.csv", 1)}, "a.zip is damaged at a.csv"),
        ({"a.zip": zipped({"a.png": "x"})}, "holds no tables or text files, only a.png"),
        ({"a.zip": zipped({"b.zip": zipped({"c.zip": zipped({"d.csv": TABLE})})})}, "a zip within two others"),
        ({"pos/1.txt": "good", "neg/1.txt": "bad"}, "If each folder is a class"),
    ],
)
def test_what_cannot_be_read_says_why(files, said):
    data.files("rows", files)
    with pytest.raises(SpotfitError, match=said):
        runs.inspected(*CLASSIFIER, "data.source=rows")


def test_a_zip_that_unpacks_too_far_is_refused(monkeypatch):
    monkeypatch.setattr("train.data.formats.compression.MAX_UNPACKED_BYTES", 1000)
    data.files(".", {"a.zip": zipped({"a.txt": " " * 600, "b.txt": " " * 600})})
    with pytest.raises(SpotfitError, match="unpacks to over"):
        runs.inspected(*LANGUAGE, "data.source=a.zip")
