import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spotfit.errors import BadSample, SpotfitError
from spotfit.recipe.schema import Data
from tests.support import runs
from tests.support.chat_templates import ENCODES
from tests.support.texts import LANGUAGE, chat, jsonl
from train.data.texts.forms import LanguageForms
from train.data.texts.row_fields import Fields

ARGUMENTS = {"city": "Zürich"}
CALL = {"name": "sky", "arguments": json.dumps(ARGUMENTS, ensure_ascii=False)}
SKY = {"name": "sky", "parameters": {"type": "object", "properties": {"city": {"type": "string"}}}}


def read(row, as_first_read=False, **settings):
    """The row's example, and what is said of it."""
    forms = LanguageForms(Data(source=[], **settings), as_first_read)
    _, example = forms.example(Fields("rows.jsonl", list(row.items())))
    return example, [remark.fact for remark in forms.remarks]


def texts(example):
    return [message["content"] for message in example["messages"]]


def exported():
    return [row["text"] for row in runs.lines("seen/samples.jsonl")]


@pytest.mark.parametrize(
    ("caller", "answerer", "tools"),
    [
        ({"tool_calls": [{"type": "function", "function": CALL}]}, "tool", {"tools": [{"function": SKY}]}),
        ({"tool_calls": [CALL | {"arguments": ARGUMENTS}]}, "ipython", {"tools": [SKY]}),
        ({"tool_calls": json.dumps([CALL])}, "tool", {"tools": [json.dumps(SKY)]}),
        ({"tool_calls": [CALL | {"arguments": json.dumps(json.dumps(ARGUMENTS))}]}, "tool", {"tools": SKY}),
        ({"function_call": CALL, "content": None}, "function", {"functions": [SKY]}),
        ({"role": "function_call", "value": json.dumps(CALL)}, "observation", {"tools": json.dumps([SKY])}),
    ],
)
def test_every_spelling_of_a_call_gives_openais(caller, answerer, tools):
    turns = [{"role": "assistant"} | caller, {"from": answerer, "value": [{"sky": "blue"}]}]
    assert read({"messages": turns} | tools)[0] == {
        "messages": [
            {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": CALL}]},
            {"role": "tool", "content": '[{"sky": "blue"}]'},
        ],
        "tools": [{"type": "function", "function": SKY}],
    }


@pytest.mark.parametrize("call", [{"name": "sky", "arguments": '{"city": '}, {"arguments": "{}"}, "sky()", 7])
def test_a_broken_call_is_a_bad_row(call):
    with pytest.raises(BadSample, match="a tool call"):
        read({"messages": [{"role": "assistant", "tool_calls": [call]}]})


def test_the_nulls_that_parquet_adds_reach_no_text():
    def row(name, arguments):
        caller = {"role": "assistant", "tool_calls": [{"function": {"name": name, "arguments": arguments}}]}
        schema = {"name": name, "parameters": {"properties": {key: {"type": "string"} for key in arguments}}}
        return {"messages": [{"role": "user", "content": "q"}, caller], "tools": [schema]}

    rows = [row("sky", ARGUMENTS), row("clock", {"zone": "UTC"})]
    pq.write_table(pa.Table.from_pylist(rows), "rows.parquet")
    Path("chat.jinja").write_text(ENCODES)
    jsonl(rows)
    assert runs.inspected(*LANGUAGE, "data.chat_template=chat.jinja").warnings == []
    from_jsonl = exported()
    (said,) = runs.inspected(*LANGUAGE, "data.chat_template=chat.jinja", "data.source=rows.parquet").warnings
    assert (exported(), len(from_jsonl)) == (from_jsonl, 2)
    assert "Nulls" in said


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ({"context": "C", "question": "Q", "answer": 0}, ["C\n\nQ", "0"]),
        ({"context": ["C", "D"], "input": "Q", "output": False}, ["C\n\nD\n\nQ", "false"]),
        ({"instruction": "Q", "input": "I", "context": "C", "output": "A"}, ["Q\n\nI\n\nC", "A"]),
        ({"question": "C" * 30 + " Q", "context": "C" * 30, "answer": "A"}, ["C" * 30 + " Q", "A"]),
        ({"system": "S", "question": "Q", "response": "A"}, ["S", "Q", "A"]),
        ({"system_prompt": "S", "query": "Q", "response": "A", "history": [["q", "a"]]}, ["S", "q", "a", "Q", "A"]),
        ({"User": "Q", "Assistant": "A"}, ["Q", "A"]),
        ({"system": "S", "context": "C", "prompt": "Q", "completion": "A"}, ["S", "C\n\nQ", "A"]),
        ({"system": "", "prompt": "Q", "completion": 0}, ["Q", "0"]),
        (chat([{"type": "text", "text": "One."}, {"type": "text", "text": "Two."}], 0), ["One.\nTwo.", "0"]),
    ],
)
def test_every_column_of_a_question_reaches_its_chat(row, said):
    assert texts(read(row)[0]) == said


def test_a_prompts_own_replies_stay_untrained_after_a_system_message():
    example, _ = read({"system": "S", "prompt": chat("q", "a")["messages"], "completion": "A"})
    assert texts(example)[example["first"] :] == ["A"]


@pytest.mark.parametrize(
    ("thinking", "prompt", "completion"),
    [("train", "C\n\nQ", "<think>T</think> A"), ("mask", "C\n\nQ<think>T</think> ", "A"), ("drop", "C\n\nQ", "A")],
)
def test_a_completion_gets_its_context_and_obeys_data_thinking(thinking, prompt, completion):
    row = {"context": "C", "prompt": "Q", "completion": "<think>T</think> A"}
    assert read(row, thinking=thinking)[0] == {"prompt": prompt, "completion": completion}


@pytest.mark.parametrize(
    ("fields", "weight", "said"),
    [({"train": False}, 0, 0), ({"weight": "0.0"}, 0, 0), ({"weight": 1}, None, 0), ({"weight": 0.5}, None, 1)],
)
def test_a_reply_can_be_turned_off_and_a_part_weight_is_named(fields, weight, said):
    row = chat("q", "a", "Q", "A")
    row["messages"][1] |= fields
    example, remarks = read(row)
    assert (example["messages"][1].get("weight"), len(remarks)) == (weight, said)


def test_bad_answers_are_left_out_and_are_no_faults():
    jsonl(
        [{"prompt": "q", "completion": "bad", "label": False}] * 20
        + [{"prompt": "q", "completion": "a", "label": True}]
    )
    found = runs.inspected(*LANGUAGE)
    assert (exported(), found.refusal) == (["qa<|end|>"], None)
    assert found.warnings == ["20 of 21 samples will be skipped: 20 × a bad reply, since its label is false."]
    assert read({"text": "A review", "label": False})[0] == {"text": "A review"}


def test_preferences_are_refused_unless_a_column_is_named_or_copies_the_better_chat():
    better, worse = chat("q", "good")["messages"], chat("q", "bad")["messages"]
    row = chat("hi", "old turn", "q") | {"chosen": better, "rejected": worse}
    with pytest.raises(SpotfitError, match="task: preference"):
        read(row)
    assert texts(read(row, text="chosen")[0]) == texts(read(row | {"messages": better})[0]) == ["q", "good"]


@pytest.mark.parametrize(
    ("row", "example"),
    [
        ({"question": "Q", "answer": "A", "context": "C"}, chat("Q", "A")),
        ({"prompt": "Q", "completion": "A", "label": False}, {"prompt": "Q", "completion": "A"}),
        (chat("Q", "A") | {"chosen": "a", "rejected": "b"}, chat("Q", "A")),
        (chat("Q", [{"text": "A"}, {"text": "B"}]), chat("Q", "AB")),
    ],
)
def test_a_stored_run_keeps_its_examples_and_is_told(row, example):
    found, (said,) = read(row, as_first_read=True)
    assert json.dumps(found) == json.dumps(example)
    assert said.startswith("This run goes on")


TABLE = "Topic,Ask,Say,Why,House Rules\nsky,Colour?,Blue.,Look.,Be brief.\n"
MAPPED = ("data.source=a.csv", "data.chat.user={topic}: {ask}", "data.chat.assistant=say")


@pytest.mark.parametrize(
    ("system", "text"),
    [("house rules", "Be brief."), ("Be kind.", "Be kind."), ("{{On}} {topic}", "{On} sky"), ("请回答", "请回答")],
)
def test_columns_are_mapped_into_a_chat(system, text):
    Path("a.csv").write_text(TABLE)
    runs.inspected(*LANGUAGE, *MAPPED, f"data.chat.system={system}", "data.chat.thinking=why")
    turns = (f"system\n{text}", "user\nsky: Colour?", "assistant\n<think>\nLook.\n</think>\n\nBlue.")
    assert exported() == ["".join(f"<|start|>{turn}<|end|>\n" for turn in turns)]


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("user={topc}: {ask}", "data.chat.user names the column topc.*Did you mean Topic"),
        ("assistant=sayy", "data.chat.assistant names the column sayy.*Did you mean Say"),
        ("system=topik", "data.chat.system names the column topik"),
        ("system=House Rulez", "data.chat.system names the column House Rulez"),
        ("thinking=reason", "data.chat.thinking names the column reason"),
        ("user={ask", "data.chat.user has a lone {"),
    ],
)
def test_a_mistyped_column_is_an_error(setting, said):
    Path("a.csv").write_text(TABLE)
    with pytest.raises(SpotfitError, match=said):
        runs.inspected(*LANGUAGE, *MAPPED, f"data.chat.{setting}")


def test_a_mapped_column_may_be_nested_or_missing_from_some_rows():
    jsonl([{"a": {"q": "Q"}, "b": "A"}, {"a": {"q": "Q"}, "b": "A", "s": "S"}])
    runs.inspected(*LANGUAGE, "data.chat.user=a.q", "data.chat.assistant=b", "data.chat.system=Be {s}.")
    assert [text.partition("<|end|>")[0] for text in exported()] == ["<|start|>user\nQ", "<|start|>system\nBe S."]
