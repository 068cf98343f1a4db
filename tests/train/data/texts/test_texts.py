import gzip
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spotfit.commands.inspection import describe
from spotfit.errors import SpotfitError
from tests.support import data, runs
from tests.support.texts import CLASSIFIER, LANGUAGE, chat, chats, jsonl, labelled

PAIRS = [{"prompt": "Café, or tea?", "completion": ' "Tea".\nThanks'}, {"prompt": "007", "completion": "NA"}]
TABLE = 'prompt,completion\n"Café, or tea?"," ""Tea"".\nThanks"\n007,NA\n'
LABELLED = [("good film", ["pos"]), ("très mauvais", ["neg"])]


def seen(*settings, field="text"):
    runs.inspected(*settings)
    return [line[field] for line in runs.lines("seen/samples.jsonl")]


def test_the_chat_forms_give_the_same_tokens_and_mask_and_a_chat_without_a_reply_is_counted():
    share_gpt = {"conversations": [{"from": "human", "value": "Two and two?"}, {"from": "gpt", "value": "Four."}]}
    alpaca = {"instruction": "Two and two?", "input": "", "output": "Four."}
    as_lists = {"prompt": chat("Two and two?")["messages"], "completion": "Four."}
    jsonl([chat("Two and two?", "Four."), share_gpt, alpaca, chat("No reply follows."), as_lists])
    found, rows = runs.inspected(*LANGUAGE), runs.lines("seen/samples.jsonl")
    assert len({(str(row["input_ids"]), str(row["mask"])) for row in rows}) == 1
    assert (found.usable, found.text.no_target, list(runs.reasons(found))) == (4, 1, ["line 4"])
    assert "[[Four.<|end|>]]" in describe(found)
    assert "<mark>Four.&lt;|end|&gt;</mark>" in Path("sheet.html").read_text()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", json.dumps(PAIRS)),
        ("a.json", json.dumps({"data": PAIRS}, indent=2)),
        ("a.json", "\n".join(map(json.dumps, PAIRS))),
        ("a.jsonl", "\n\n".join(json.dumps(row, indent=1) for row in PAIRS)),
        ("a.jsonl.gz", gzip.compress("\r\n\r\n".join(map(json.dumps, PAIRS)).encode("utf-8-sig"))),
        ("a.csv", TABLE),
        (
            "a.csv",
            ("My chats\n\n" + TABLE.replace("prompt,c", "Prompt,C") + ",\n").replace("\n", "\r\n").encode("utf-16"),
        ),
        ("a.csv", 'prompt;completion\nCafé, or tea?;" ""Tea"".\nThanks"\n007;NA\n'.encode("cp1252")),
        ("a.parquet", None),
        ("a.tar", None),
    ],
)
def test_every_format_gives_the_same_rows(name, content):
    if name == "a.parquet":
        pq.write_table(pa.Table.from_pylist(PAIRS), name)
    elif name == "a.tar":
        data.tar(name, {f"{at}.json": json.dumps(row) for at, row in enumerate(PAIRS)})
    else:
        data.files(".", {name: content})
    assert seen(*LANGUAGE, f"data.source={name}") == [f"{row['prompt']}{row['completion']}<|end|>" for row in PAIRS]


def test_a_long_json_list_is_read_in_pieces_and_a_fault_in_it_is_named_by_line(monkeypatch):
    monkeypatch.setattr("train.data.formats.json_stream.CHUNK_CHARACTERS", 50)
    Path("a.json").write_text(text := json.dumps(chats(20), indent=1))
    assert runs.inspected(*LANGUAGE, "data.source=a.json").usable == 20
    lines = text.splitlines()
    Path("b.json").write_text("\n".join([*lines[:100], "oops", *lines[100:]]))
    with pytest.raises(SpotfitError, match=r"b\.json, line 101: this is not JSON"):
        runs.inspected(*LANGUAGE, "data.source=b.json")


def test_bad_rows_are_named_by_file_and_line():
    rows = [json.dumps(chat("a", "b")), "", '{"messages": [', '{"other": 1}', '{"messages": [{"role": "cat"}]}', "7"]
    Path("rows.jsonl").write_text("\n".join(rows))
    found = runs.inspected(*LANGUAGE)
    assert {key: reason.partition(":")[0] for key, reason in runs.reasons(found).items()} == {
        "line 3": "not JSON",
        "line 4": "none of the expected fields",
        "line 5": "a message has an unknown role",
        "line 6": "not a JSON object",
    }
    assert "rows.jsonl, line 3" in describe(found)


def test_plain_text_is_split_into_paragraphs_or_else_lines():
    data.files(".", {"book.txt": "One\nline.\n\n\nTwo, too.\n", "list.txt": "a, b\r\nc\r\n"})
    assert seen(*LANGUAGE, "data.source=book.txt") == ["One\nline.<|end|>", "Two, too.<|end|>"]
    assert seen(*LANGUAGE, "data.source=list.txt") == ["a, b<|end|>", "c<|end|>"]


def test_rows_are_masked_first_and_cut_after():
    jsonl([chat("q", "a" * 99), chat("q" * 99, "a"), chat("q", "a", "q" * 99)])
    found = runs.inspected(*LANGUAGE, "data.max_length=40")
    assert runs.reasons(found) == {"line 2": "no target within data.max_length"}
    assert (found.text.cut, found.text.no_target, found.text.first_cut) == (1, 1, ["rows.jsonl, line 1"])
    assert runs.lines("seen/samples.jsonl")[0]["mask"] == [0] * 20 + [1] * 20


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "__label__pos good film\n\ntrès mauvais __label__neg\n"),
        ("a.train", "__label__pos\tgood film\r\n__label__neg très mauvais".encode("cp1252")),
        ("a.csv", "Reviews\nID; Sentence; SENTIMENT\n1; good film; pos \n2; très mauvais; neg\n"),
        ("a.txt", "label\ttext\tcategory\npos\tgood film\tx\nneg\ttrès mauvais\ty\n"),
        ("a.parquet", None),
        ("a.tar", None),
    ],
)
def test_labelled_texts_are_read_from_every_format(name, content):
    if name == "a.parquet":
        from datasets import ClassLabel, Dataset

        table = Dataset.from_dict({"text": [text for text, _ in LABELLED], "label": [1, 0]})
        table.cast_column("label", ClassLabel(names=["neg", "pos"])).to_parquet(name)
    elif name == "a.tar":
        data.tar(name, {"0.txt": "good film", "0.cls": "pos", "1.txt": "très mauvais", "1.cls": "neg\n"})
    else:
        data.files(".", {name: content})
    runs.inspected(*CLASSIFIER, f"data.source={name}")
    assert [(row["text"][9:], row["labels"]) for row in runs.lines("seen/samples.jsonl")] == LABELLED


def test_a_cell_lists_several_labels_only_as_a_list_or_when_told():
    data.files(".", {"a.csv": "text,labels\nx,\"a, b\"\ny,a\nz,\"['b', 'c']\"\n"})
    assert "set data.multi_label" in runs.inspected(*CLASSIFIER, "data.source=a.csv").warnings[-1]
    labels = seen(*CLASSIFIER, "data.source=a.csv", "data.multi_label=true", field="labels")
    assert labels == [["a", "b"], ["a"], ["b", "c"]]


@pytest.mark.parametrize(
    ("content", "settings", "said"),
    [
        ("Text,TEXT,label\na,b,c", (), "columns Text and TEXT, which is ambiguous"),
        ("review,comment,label\na,b,c", (), r"(?s)review or comment.*Set data\.text"),
        ("words,stars\na,b", (), r"(?s)It has words, stars.*data\.text and data\.label"),
        ("words,stars\na,b", ("data.text=words", "data.label=star"), "no column star. Did you mean stars"),
        ('text,label\na,b\n"c,d\n', (), "line 3: a quote is not closed"),
        ("text,label\na,b", ("data.filter=score > 1",), "names score"),
    ],
)
def test_a_table_that_cannot_be_understood_says_why(content, settings, said):
    Path("a.csv").write_text(content)
    with pytest.raises(SpotfitError, match=said):
        runs.inspected(*CLASSIFIER, "data.source=a.csv", *settings)


def test_a_folder_of_splits_gives_the_one_that_is_meant():
    lines = "__label__a x\n__label__b y\n"
    data.files("corpus", {"train.txt": lines * 2, "dev.txt": lines * 3, "test.txt": lines, "README.txt": "Hello"})
    run = runs.train(*CLASSIFIER, "data.source=corpus", "data.validation=corpus")
    assert len(runs.lines(run / "samples-seen.jsonl")) == 4
    assert json.loads((run / "model/evaluation.json").read_text())["texts"] == 6


def test_held_out_rows_are_scored_and_never_trained_on_even_as_copies():
    jsonl(labelled(40) * 2)
    run = runs.train(*CLASSIFIER, "data.validation=0.25")
    trained = [int(line["key"][5:]) for line in runs.lines(run / "samples-seen.jsonl")]
    assert json.loads((run / "model/evaluation.json").read_text())["texts"] == 80 - len(trained) > 0
    assert sorted(line + 40 for line in trained if line <= 40) == sorted(line for line in trained if line > 40)
