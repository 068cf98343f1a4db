"""The examples that the first release made of a language model's rows.

A run that began with it must keep its rows. Which rows are usable, and which are held out, follows from the exact
bytes of their examples, so nothing here may change.
"""

from typing import Any

from spotfit.errors import BadSample
from spotfit.recipe.schema import Data
from train.data.formats.fields import as_text, folded
from train.data.texts.chat_messages import NO_TARGET, Message, is_chat, is_trained
from train.data.texts.form_columns import (
    ALPACA,
    ANSWERS,
    CHAT_COLUMNS,
    CHATS,
    COMPLETIONS,
    PAIRS,
    PLAIN,
    SHAREGPT,
    TEXTS,
)
from train.data.texts.row_fields import NO_FIELDS, Fields, parsed

_ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool")},
    **dict.fromkeys(("gpt", "chatgpt", "bot", "model"), "assistant"),
    "human": "user",
    "observation": "tool",
}


def first_example(data: Data, fields: Fields) -> tuple[str, dict[str, Any]]:
    """The row's form and its example."""
    if data.prompt:
        return _pair(fields.one_of("prompt", data.prompt, ()), fields.one_of("completion", data.completion, ()))
    if data.text:
        value = fields.one_of("text", data.text, ())
        return _conversation(turns, fields) if is_chat(turns := parsed(value)) else _plain(value)
    for is_there in (fields.has, fields.__contains__):
        if name := next(filter(is_there, CHAT_COLUMNS), None):
            return _conversation(parsed(fields.take(name)), fields)
        for asked, answered in PAIRS:
            if answered in fields and is_there(asked):
                if asked == "prompt":
                    return _pair(fields.take(asked), fields.take(answered))
                return _instruction(fields, asked, answered)
        if any(map(is_there, TEXTS)):
            return _plain(fields.one_of("text", None, TEXTS))
    raise BadSample(NO_FIELDS)


def _instruction(fields: Fields, asked: str, answered: str) -> tuple[str, dict[str, Any]]:
    parts = [fields.take(asked)]
    if asked == "instruction":
        parts.append(fields.take("input") or fields.take("context"))
    question = "\n\n".join(filter(None, ((as_text(part) or "").strip() for part in parts)))
    turns = [{"role": "user", "content": question}, {"role": "assistant", "content": fields.take(answered)}]
    return ALPACA if asked == "instruction" else ANSWERS, _chat(turns, fields)


def _plain(value: Any) -> tuple[str, dict[str, Any]]:
    if not (text := as_text(value) or "").strip():
        raise BadSample(f"{NO_TARGET}: the text is empty")
    return PLAIN, {"text": text}


def _pair(prompt: Any, completion: Any) -> tuple[str, dict[str, Any]]:
    if is_chat(before := parsed(prompt)):
        if not is_chat(after := parsed(completion)):
            after = [{"role": "assistant", "content": completion}]
        return CHATS, _chat([*before, *after], Fields("", []), first=len(before))
    if is_chat(completion):
        return CHATS, _chat([{"role": "user", "content": prompt}, *completion], Fields("", []))
    if not (reply := as_text(completion) or "").strip():
        raise BadSample(f"{NO_TARGET}: the completion is empty")
    return COMPLETIONS, {"prompt": as_text(prompt) or "", "completion": reply}


def _conversation(turns: Any, fields: Fields) -> tuple[str, dict[str, Any]]:
    example = _chat(turns, fields)
    return SHAREGPT if "from" in turns[0] else CHATS, example


def _chat(turns: Any, fields: Fields, first: int = 0) -> dict[str, Any]:
    if not is_chat(turns):
        raise BadSample("its messages are not a list of objects")
    messages = list(map(_message, turns))
    system = as_text(fields.get("system")) or ""
    if system.strip() and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": system})
    if system and (not system.strip() or messages[0]["content"] == system):
        fields.take("system")
    if not any(map(is_trained, messages[first:])):
        raise BadSample(f"{NO_TARGET}: the assistant never replies")
    example: dict[str, Any] = {"messages": messages}
    if first:
        example["first"] = first
    if is_chat(tools := parsed(fields.get("tools"))):  # a list of objects, as messages are
        fields.take("tools")
        example["tools"] = tools
    return example


def _message(turn: dict[str, Any]) -> Message:
    own = {folded(str(name)): value for name, value in turn.items() if value is not None}
    named = own.pop("role", None) or own.pop("from", None)
    content = own.pop("content", None) or own.pop("value", None)
    if not (role := _ROLES.get(folded(str(named)))):
        raise BadSample(f"a message has an unknown role: {str(named)[:40]}")
    if is_chat(content):
        if not all(isinstance(part.get("text"), str) for part in content):
            raise BadSample("a message holds something other than text")
        content = "".join(part["text"] for part in content)
    return {"role": role, "content": as_text(content) or "", **own}
