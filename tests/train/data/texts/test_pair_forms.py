import csv
import json
from pathlib import Path

import numpy as np
import pytest

from spotfit.errors import SpotfitError
from tests.support import runs
from tests.support.texts import LANGUAGE, chat, jsonl

ASKED = chat("Hi.", "Hello.", "Sky?")["messages"]
GOOD, BAD = ({"role": "assistant", "content": text} for text in ("Blue.", "Plaid."))
SHARED = [{"from": ("human", "gpt")[at % 2], "value": each["content"]} for at, each in enumerate(ASKED)]
REPLIES = {"chosen": "Blue.", "rejected": "Plaid."}
CHATS = [
    {"prompt": ASKED, "chosen": [GOOD], "rejected": [BAD]},
    {"prompt": ASKED, **REPLIES},
    {"chosen": [*ASKED, GOOD], "rejected": [*ASKED, BAD]},
    {"prompt": "Sky?", "chosen": [*ASKED, GOOD], "rejected": [*ASKED, BAD], "messages": [*ASKED, GOOD]},
    {
        "conversations": SHARED,
        "chosen": {"from": "gpt", "value": "Blue."},
        "rejected": {"from": "gpt", "value": "Plaid."},
    },
    {"input": {"messages": ASKED}, "preferred_output": [GOOD], "non_preferred_output": [BAD]},
    # As a CSV holds them.
    {"input": json.dumps({"messages": ASKED}), "chosen": json.dumps(GOOD), "rejected": str(BAD)},
    {"instruction": "Sky?", "history": [["Hi.", "Hello."]], **REPLIES},
    {"Question": "Sky?", "History": ASKED[:2], "Chosen_Response": "Blue.", "Rejected_Response": "Plaid."},
]


def inspected(*settings):
    """The findings, and for each pair its whole text and the part that is scored."""
    from train.language.tiny_text import byte_tokenizer

    found, decode = runs.inspected(*LANGUAGE, "task=preference", *settings), byte_tokenizer().decode
    seen = runs.lines("seen/samples.jsonl")
    scored = ([token for token, mark in zip(line["input_ids"], line["mask"], strict=True) if mark] for line in seen)
    return found, [(line["text"], decode(ids)) for line, ids in zip(seen, scored, strict=True)]


def test_every_form_of_a_chat_gives_the_same_pair_and_only_its_last_replies_are_scored():
    jsonl(CHATS)
    found, pairs = inspected()
    assert len(pairs) == len(CHATS)
    ((text, scored),) = set(pairs)
    assert text.count("<|start|>assistant\nHello.<|end|>\n<|start|>user\nSky?") == 2
    assert scored == "Blue.<|end|>\nPlaid.<|end|>\n"
    assert found.warnings == []


def test_texts_take_no_template_and_their_shared_start_is_the_prompt():
    jsonl(
        [
            {"prompt": "It is", "chosen": " blue", "rejected": " black"},
            {"chosen": "It is blue", "rejected": "It is black"},
        ]
    )
    assert inspected()[1] == [("It is blue<|end|>It is black<|end|>", " blue<|end|> black<|end|>")] * 2


def test_a_table_names_its_columns_and_holds_messages_as_text():
    with Path("rows.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=";").writerows(
            [("Ask", "A", "B", "note"), (json.dumps(ASKED), "Blue.", "Plaid.", "x")]
        )
    found, pairs = inspected("data.source=rows.csv", "data.prompt=ask", "data.chosen=a", "data.rejected=b")
    assert [scored for _, scored in pairs] == ["Blue.<|end|>\nPlaid.<|end|>\n"]
    assert "note is not used" in found.warnings[0]
    assert "data.chosen" in found.warnings[0]


def test_the_system_text_reaches_both_sides():
    jsonl([{"system": "Be brief.", "question": "Sky?", **REPLIES}])
    ((text, _),) = inspected()[1]
    assert text.count("<|start|>system\nBe brief.") == 2


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ({"prompt": "Sky?", "chosen": "Blue.", "rejected": "Blue."}, "replies are the same"),
        ({"prompt": "Sky?", "chosen": "Blue.", "rejected": ""}, "no target"),
        ({"prompt": "Sky?", "chosen": "Blue.", "rejected": float("nan")}, "no target"),
        ({"prompt": "", **REPLIES}, "it has no prompt"),
        ({"prompt": "Sky?", "chosen": "Blue.", "rejected": ["Plaid.", "Red."]}, "other than messages"),
        ({"prompt": str(np.array(ASKED)), **REPLIES}, "printed in a form that cannot be read"),
        (
            {"chosen": chat("Sky?", "Blue.")["messages"], "rejected": chat("Sea?", "Plaid.")["messages"]},
            "differ before the assistant replies",
        ),
    ],
)
def test_a_row_that_states_no_preference_is_skipped_with_its_cause(row, reason):
    jsonl([row, *CHATS])
    (told,) = runs.reasons(inspected()[0]).values()
    assert reason in told


def test_what_is_only_seen_is_not_scored_for_being_longer_on_one_side():
    question, result = ASKED[-1], {"role": "tool", "content": "Clear"}
    short, long = "<think>Hm.</think>", "<think>Let me see.</think>"
    jsonl(
        [
            {"prompt": "Sky?", "chosen": f"{short}Blue.", "rejected": f"{long}Plaid."},
            {"prompt": ASKED, "chosen": [GOOD], "rejected": [BAD | {"reasoning": "Let me see."}]},
            {"prompt": ASKED, "chosen": [BAD | {"weight": 0}, question, GOOD], "rejected": [BAD]},
            {"prompt": ASKED, "chosen": [GOOD, question], "rejected": [BAD, result]},
            {"prompt": ASKED, "chosen": [GOOD, result | {"content": "Clear" * 50}, GOOD], "rejected": [BAD]},
        ]
    )
    pairs = inspected("data.thinking=mask", "data.max_length=200")[1]
    assert [scored.replace("\n", "") for _, scored in pairs] == ["Blue.<|end|>Plaid.<|end|>"] * 5


def test_a_greeting_or_a_result_that_both_sides_start_with_belongs_to_the_prompt():
    result = {"role": "tool", "content": "Clear"}
    jsonl(
        [
            {"chosen": [*ASKED[1:], GOOD], "rejected": [*ASKED[1:], BAD]},
            {"prompt": ASKED, "chosen": [result, GOOD], "rejected": [result, BAD]},
        ]
    )
    for text, scored in inspected()[1]:
        assert text.count("Hello.") == 2
        assert scored == "Blue.<|end|>\nPlaid.<|end|>\n"


def test_a_reply_in_json_stays_text():
    jsonl([{"prompt": "Trip?", "chosen": '{"from": "Rome"}', "rejected": '[{"role": "pilot"}]'}])
    assert inspected()[1][0][1] == '{"from": "Rome"}<|end|>[{"role": "pilot"}]<|end|>'


def test_pairs_under_any_names_point_a_supervised_run_to_their_task():
    jsonl([CHATS[5]])
    with pytest.raises(SpotfitError, match="task: preference"):
        runs.inspected(*LANGUAGE)


def test_the_better_replies_alone_can_be_trained_on_as_the_refusal_advises():
    jsonl([CHATS[4]])
    found = runs.inspected(*LANGUAGE, "data.prompt=conversations", "data.completion=chosen")
    assert [piece for piece, is_target in found.text.example if is_target] == ["Blue.<|end|>"]


def test_validation_rows_of_another_form_and_an_empty_holdout_are_refused_by_a_glance():
    jsonl(CHATS[:2])
    with pytest.raises(SpotfitError, match=r"scored\.jsonl lacks the usual columns"):
        inspected(f"data.validation={jsonl([chat('Sky?', 'Blue.')], 'scored.jsonl')}")
    assert "leaves no row to score" in inspected("data.holdout=0.0001")[0].refusal


def test_the_pairs_of_one_prompt_are_held_out_together():
    jsonl(
        [
            {"prompt": f"Is {n} so?", "chosen": " Yes.", "rejected": " No" + "!" * each}
            for n in range(30)
            for each in range(7)
        ]
    )
    held_out = inspected("data.holdout=0.3")[0].text.held_out
    assert held_out % 7 == 0
    assert 0 < held_out < 7 * 30
