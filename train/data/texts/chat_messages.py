"""A chat's turns, in any of their spellings, as messages of one form: OpenAI's.

A message has a `role` and a `content`, which is text. A reply may also have `tool_calls`, a thought, and `weight: 0`.
"""

import math
import re
from typing import Any

from spotfit.errors import BadSample
from spotfit.inputs.remarks import Remark, Remarks
from train.data.formats.fields import as_text, folded
from train.data.texts.row_fields import EMPTY, parsed
from train.data.texts.tool_calls import calls_in, decoded, to_json

Message = dict[str, Any]
NO_TARGET = "no target"
THOUGHT_KEYS = ("reasoning_content", "thinking", "reasoning")
"""The names of a reply's reasoning. A message has the first."""
INLINE_THOUGHT = re.compile(r"\s*<think>(.*?)</think>\s*", re.DOTALL)
_PRINTED_TURNS = re.compile(r"\s*\[\{(?=.*?'(role|from)': ')(?=.*?'(content|value)': )", re.DOTALL)
_SAID = ("content", "value", "tool_calls", "function_call", "refusal")
_CALLERS = ("function_call", "tool_call")  # roles of turns that are the assistant's, and hold only its calls
_ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool")},
    **dict.fromkeys(("gpt", "chatgpt", "bot", "model", *_CALLERS), "assistant"),
    **dict.fromkeys(("observation", "function", "ipython", "function_response", "tool_response"), "tool"),
    "human": "user",
}
_SWITCHES = ("weight", "train", "training", "loss")  # each says whether a message is trained on
_PART_WEIGHT = Remark(
    "A message's weight other than 0 counts as 1", "message", "To weigh rows, make them a source with a `weight`."
)
_ONLY_REPLIES = Remark("Only the assistant's messages are trained on, though others ask to be", "message")


def is_chat(value: Any) -> bool:
    """Whether the value is a list of turns. `parsed` makes one of a cell that holds it as text."""
    return isinstance(value, list) and bool(value) and all(isinstance(each, dict) for each in value)


def turns_in(cell: Any) -> Any:
    """As `parsed`. It refuses turns as NumPy prints them into a CSV, which would otherwise be trained on as text."""
    if isinstance(value := parsed(cell), str) and _PRINTED_TURNS.match(value):
        raise BadSample("its messages are printed in a form that cannot be read: save the table as JSONL or Parquet")
    return value


def as_turns(cell: Any) -> list[Message]:
    """The turns that a cell holds, as objects or as text. Other JSON, such as `{"from": "Rome"}`, holds none."""
    value = turns_in(cell)
    turns = value if isinstance(value, list) else [decoded(value)]
    return turns if is_chat(turns) and all(map(_is_turn, turns)) else []


def _is_turn(value: dict[str, Any]) -> bool:
    names = {folded(str(name)) for name in value}
    return not (names.isdisjoint(("role", "from")) or names.isdisjoint(_SAID))


def is_trained(message: Message) -> bool:
    """Whether the loss covers this message: a reply of the assistant's that has no `weight: 0`."""
    has_reply = message["content"].strip() or message.get("tool_calls")
    return message["role"] == "assistant" and bool(has_reply) and message.get("weight") not in (0, "0")


def text_in(value: Any) -> str:
    """A value as text. A null is none, nor is the NaN that pandas writes for one."""
    return "" if isinstance(value, float) and math.isnan(value) else as_text(value) or ""


def split_thought(reply: str) -> tuple[str, str]:
    """The `<think>` block that a reply starts with, if any, and the rest."""
    found = INLINE_THOUGHT.match(reply)
    return (found[0], reply[found.end() :]) if found else ("", reply)


def to_message(turn: dict[str, Any], remarks: Remarks) -> Message:
    """One turn as a message. Fields that have no meaning here are kept, for the chat template."""
    own = {folded(str(name)): value for name, value in turn.items() if value not in EMPTY}
    named = folded(str(own.pop("role", None) or own.pop("from", None)))
    if not (role := _ROLES.get(named)):
        raise BadSample(f"a message has an unknown role: {named[:40]}")
    value = own.pop(next((name for name in ("content", "value", "refusal") if name in own), ""), None)
    content, thought = _text_and_thought(value, role)
    if not _wants_training(own, role, remarks) and role == "assistant":
        own["weight"] = 0
    if role != "assistant":
        return {"role": role, "content": content, **own}

    calls = [call for name in ("tool_calls", "function_call") for call in calls_in(own.pop(name, None), remarks)]
    if named in _CALLERS and not calls:
        content, written = split_thought(value) if isinstance(value, str) else ("", value)
        calls = calls_in(written, remarks)
    if calls:
        own["tool_calls"] = calls
    thoughts = [thought, *(text_in(own.pop(name, None)) for name in THOUGHT_KEYS)]
    if thought := joined(list(dict.fromkeys(each for each in thoughts if each.strip()))):
        own[THOUGHT_KEYS[0]] = thought
    return {"role": role, "content": content, **own}


def without_thought(message: Message) -> Message:
    if message["role"] != "assistant":
        return message
    kept = {name: value for name, value in message.items() if name not in THOUGHT_KEYS}
    return kept | {"content": split_thought(message["content"])[1]}


def joined(parts: list[str]) -> str:
    """The parts of a message as one text, with a line break wherever two would touch."""
    text = ""
    for part in filter(None, parts):
        text += f"\n{part}" if text and not (text[-1].isspace() or part[0].isspace()) else part
    return text


def _text_and_thought(content: Any, role: str) -> tuple[str, str]:
    """A turn's content may be a list of parts, such as `{"type": "text", "text": "Hello"}`."""
    if role == "tool" and isinstance(content, list):  # any other list is the tool's own data
        is_parts = all(_is_text_part(part) and part.get("type") == "text" for part in content)
        return joined([part["text"] for part in content]) if is_parts else to_json(content), ""
    if not isinstance(content, list) or not all(isinstance(part, dict | str) for part in content):
        return text_in(content), ""
    texts: list[str] = []
    thoughts: list[str] = []
    for part in content:
        kind = part.get("type") if isinstance(part, dict) else None
        if isinstance(part, str):
            texts.append(part)
        elif kind in THOUGHT_KEYS and role == "assistant":
            thoughts.append(_text_and_thought(part.get(kind) or part.get("text"), "user")[0])
        elif _is_text_part(part):
            texts.append(part["text"])
        else:
            raise BadSample("a message holds something other than text" + (f": {str(kind)[:40]}" if kind else ""))
    return joined(texts), joined(thoughts)


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)


def _wants_training(own: dict[str, Any], role: str, remarks: Remarks) -> bool:
    """Takes `weight`, `train` and their like out of a turn, and says whether none of them turns training off."""
    wants = True
    for name in _SWITCHES:
        if name not in own or (weight := _as_weight(own[name])) is None:
            continue
        del own[name]
        if weight <= 0:
            wants = False
        elif role != "assistant" and name != "weight":
            remarks.add(_ONLY_REPLIES)
        elif role == "assistant" and weight != 1:
            remarks.add(_PART_WEIGHT)
    return wants


def _as_weight(value: Any) -> float | None:
    text = text_in(value).strip().casefold()
    try:
        return float({"true": "1", "false": "0", "": "1"}.get(text, text))
    except ValueError:
        return None
