import json
import re
from functools import cache
from itertools import groupby

import pytest

from spotfit.errors import BadSample, SpotfitError
from spotfit.recipe.schema import Data
from tests.support import chat_templates as templates
from tests.support import runs
from tests.support.texts import LANGUAGE, chat, chats, jsonl
from train.data.texts.forms import LanguageForms
from train.data.texts.row_fields import Fields
from train.language.encoders import ReplyEncoder
from train.language.tiny_text import tiny_decoder

PARIS, ROME = '{"city": "Paris"}', '{"city": "Rome"}'
TOOLS = [{"type": "function", "function": {"name": "sky", "parameters": {"type": "object"}}}]
QUESTION = {"role": "user", "content": "Sky?"}


def reply(content=None, *arguments, **fields):
    calls = [{"id": f"call_{at}", "function": {"name": "sky", "arguments": each}} for at, each in enumerate(arguments)]
    return {"role": "assistant", "content": content, "tool_calls": calls, **fields}


def result(content, number=0):
    return {"role": "tool", "tool_call_id": f"call_{number}", "content": content}


CALLING = [QUESTION, reply(None, PARIS), result("blue"), reply("Blue.")]


@cache
def encoder_of(template, thinking="train"):
    data = Data(source=[], chat_template=template, new_tokens=templates.TOKENS, thinking=thinking)
    return ReplyEncoder(tiny_decoder(), data)


def encoded(template, messages, thinking="train", **columns):
    """The row's text, its trained stretches, and what is said of it."""
    encoder, said = encoder_of(template, thinking), []
    encoder.on_remark = lambda remark: said.append(remark.fact)
    forms = LanguageForms(Data(source=[], thinking=thinking), as_first_read=False)
    _, example = forms.example(Fields("rows", [("messages", messages), *columns.items()]))
    ids, targets, *_ = encoder(json.loads(json.dumps(example)))
    stretches = groupby(zip(ids.tolist(), targets, strict=True), lambda pair: pair[1])
    trained = [encoder.tokenizer.decode([token for token, _ in each]) for is_target, each in stretches if is_target]
    return encoder.tokenizer.decode(ids), trained, said


@pytest.mark.parametrize(
    ("name", "call", "answer"),
    [
        ("ENCODES", f"<call>sky {PARIS}</call><|end|>", "Blue.<|end|>"),
        ("ITERATES", "<call>sky city=Paris</call><|end|>", "Blue.<|end|>"),
        ("CONCATENATES", f"<call>sky {PARIS}</call><|end|>", "Blue.<|end|>"),
        ("PRINTS", f"<call>sky {PARIS}</call><|end|>", "Blue.<|end|>"),
        ("ONE_CALL", f'{{"name": "sky", "arguments": {PARIS}}}<|end|>', "Blue.<|end|>"),
        ("CHANNELS", f" asks sky:{PARIS}<|call|>", " says:Blue.<|last|>"),
        ("OPEN_ENDED", f"<call>sky {PARIS}</call><|result|>", "Blue.<|end|>"),
    ],
)
def test_a_call_is_written_once_and_trained_through_its_end_token(name, call, answer):
    template = getattr(templates, name)
    text, trained, said = encoded(template, CALLING, tools=TOOLS)
    assert (trained, text.count("Paris"), said) == ([call, answer], 1, [])
    assert "blue" in text
    assert encoded(template, CALLING[:2], tools=TOOLS)[1] == [call]
    assert encoded(template, [QUESTION, reply(None, PARIS, weight=0), *CALLING[2:]], tools=TOOLS)[:2] == (
        text,
        [answer],
    )


def test_a_model_stops_at_the_end_token_of_a_call_too():
    encoder = encoder_of(templates.CHANNELS)
    assert encoder.tokenizer.decode(encoder.end_tokens) == "<|last|><|end|><|call|>"


PARALLEL = [QUESTION, reply(None, PARIS, ROME), result("grey", 1), result("blue", 0), reply("Both.")]


def test_parallel_calls_are_one_reply_and_their_results_follow_in_the_same_order():
    text, trained, said = encoded(templates.ENCODES, [QUESTION, reply("Wait.", PARIS, ROME), *PARALLEL[2:]])
    assert re.findall("blue|grey", text) == ["blue", "grey"]
    assert (trained, said) == ([f"Wait.<call>sky {PARIS}</call><call>sky {ROME}</call><|end|>", "Both.<|end|>"], [])


@pytest.mark.parametrize("template", [templates.ONE_CALL, templates.CHANNELS], ids=["refuses", "drops"])
def test_where_one_call_is_the_most_each_of_several_is_followed_by_its_own_result(template):
    text, trained, (said,) = encoded(template, PARALLEL)
    assert re.findall("Paris|Rome|blue|grey", text) == ["Paris", "blue", "Rome", "grey"]
    assert [re.findall("Paris|Rome|blue|grey|Both", each) for each in trained] == [["Paris"], ["Rome"], ["Both"]]
    assert "one after another" in said


def test_ids_are_made_as_the_template_wants_them_and_still_pair_each_result_with_its_call():
    text, trained, _ = encoded(templates.SHORT_IDS, PARALLEL)
    paris, rome, blue, grey = re.findall("#([0-9a-f]{9})#", text)
    assert paris == blue != rome == grey
    assert trained == [f"<call>sky {PARIS} #{paris}#<call>sky {ROME} #{rome}#<|end|>", "Both.<|end|>"]


def test_a_template_without_tools_is_refused_by_name_but_a_stored_run_goes_on():
    jsonl([{"messages": CALLING, "tools": TOOLS}])
    refusal = runs.inspected(*LANGUAGE, glance=True).refusal
    assert re.search(r"(?s)tool calls, which the chat template does not have.*line 1.*data\.chat_template", refusal)
    with pytest.raises(SpotfitError, match="tool calls, which the chat template does not have"):
        runs.train(*LANGUAGE)
    found = runs.inspected(*LANGUAGE, as_first_read=True)
    assert (found.usable, found.refusal) == (1, None)
    assert any("goes on without them" in warning for warning in found.warnings)


@pytest.mark.parametrize(
    "thinker",
    [
        reply("Blue.", reasoning_content="Look."),
        reply("Blue.", thinking="Look."),
        reply("Blue.", reasoning="Look."),
        reply([{"type": "reasoning", "text": "Look."}, {"type": "text", "text": "Blue."}]),
        reply([{"type": "thinking", "thinking": "Look.", "text": None}, {"type": "text", "text": "Blue."}]),
        reply("<think>\nLook.\n</think>\n\nBlue."),
    ],
)
@pytest.mark.parametrize(
    ("name", "thought", "answer"),
    [
        ("THINKS", "<think>Look.</think> ", "Blue.<|end|>"),
        ("CHANNELS", " thinks:Look.<|end|><|start|>assistant", " says:Blue.<|last|>"),
        ("ENCODES", "<think>\nLook.\n</think>\n\n", "Blue.<|end|>"),
    ],
)
def test_reasoning_of_any_spelling_is_trained_masked_or_dropped(thinker, name, thought, answer):
    trains, masks, drops = (
        encoded(getattr(templates, name), [QUESTION, thinker], thinking) for thinking in ("train", "mask", "drop")
    )
    assert (trains[1], masks[1], drops[1]) == ([thought + answer], [answer], [answer])
    assert masks[0] == trains[0]
    assert "Look" not in drops[0]


SYSTEM, DEVELOPER = ({"role": role, "content": "Be kind."} for role in ("system", "developer"))
THINKER = reply("Blue.", thinking="Look.")


@pytest.mark.parametrize(
    ("name", "messages", "kept", "said"),
    [
        ("THINKS", [QUESTION, THINKER, QUESTION, reply("Yes.")], "Blue.", "the reasoning of earlier replies"),
        ("FORGETS", [QUESTION, THINKER], "Blue.", "leaves out the replies' reasoning"),
        ("ENCODES", [QUESTION, THINKER], "Look.", "no place for reasoning"),
        ("ENCODES", [QUESTION | {"name": "Ann"}, reply("Blue.")], "Sky?", "the field `name`"),
        ("ENCODES", [DEVELOPER, QUESTION, reply("Blue.")], "system:Be kind.", None),
        ("SHORT_IDS", [SYSTEM, QUESTION, reply("Blue.")], "[Q]Be kind.\n\nSky?", "no system message"),
        ("ONE_CALL", [QUESTION, reply("Wait.", PARIS)], "Paris", "the text beside a tool call"),
    ],
)
def test_what_a_template_moves_or_leaves_out_is_named(name, messages, kept, said):
    text, _, remarks = encoded(getattr(templates, name), messages)
    assert kept in text
    assert [said in each for each in remarks] == ([True] if said else [])


def test_a_field_that_the_template_writes_is_not_named_and_a_role_that_it_skips_is():
    template = "{% for m in messages if m.role != 'tool' %}{{ m.name }}:{{ m.content }}<|end|>{% endfor %}"
    text, _, said = encoded(template, [QUESTION | {"name": "Ann"}, result("blue"), reply("Blue.")], tools=TOOLS)
    assert text == "Ann:Sky?<|end|>:Blue.<|end|>"
    assert [each.partition("leaves out ")[2] for each in said] == [
        "messages of the role `tool`",
        "the descriptions in `tools`",
    ]


def test_a_reply_is_found_whatever_it_holds():
    turns = chat("Sky?", " Sky? ", "Blue.", "Use </think> once.", "Sky?", "Sky?")["messages"]
    assert encoded(templates.ENCODES, turns)[1] == [" Sky? <|end|>", "Use </think> once.<|end|>", "Sky?<|end|>"]
    assert encoded(templates.FORGETS, turns)[1] == ["Sky?<|end|>", "once.<|end|>", "Sky?<|end|>"]


def test_a_turn_that_ends_with_two_tokens_is_trained_through_both():
    template = "{% for m in messages %}<|start|>{{ m.content }}<|last|><|end|>{% endfor %}"
    assert encoded(template, [QUESTION, reply("Blue.")])[1] == ["Blue.<|last|><|end|>"]


def test_inspect_and_train_both_name_what_is_left_out(caplog):
    jsonl([*chats(3), {"messages": [QUESTION | {"name": "Ann"}, reply("Blue.")]}])
    (warning,) = runs.inspected(*LANGUAGE, glance=True).warnings
    assert re.search("leaves out the field `name`.*1 row: line 4 in rows.jsonl", warning)
    caplog.clear()
    runs.train(*LANGUAGE, "train.epochs=2")
    assert caplog.text.count("leaves out the field `name`") == 1


@pytest.mark.parametrize("template", ["{% for m in messages %}", "{{ 1 / 0 }}", "{{ messages.a.b }}", "{{ 'hello' }}"])
def test_a_broken_template_is_refused(template):
    with pytest.raises(SpotfitError, match=r"(?s)cannot render a plain question.*data\.chat_template"):
        encoder_of(template)


def test_a_row_whose_call_the_template_loses_is_skipped():
    template = templates.ENCODES.replace("in m.tool_calls", "in m.tool_calls if not m.content")
    with pytest.raises(BadSample, match="refuses it"):
        encoded(template, [QUESTION, reply("Wait.", PARIS)])
