"""What a row means. Every form that people use becomes one of four examples:

`text`; `prompt` and `completion`; `messages`, with `tools` and the `first` of them to train on; `text` and `labels`.
"""

import ast
import contextlib
import json
import re
from collections.abc import Sequence
from typing import Any

from spotfit.errors import BadSample, SpotfitError, did_you_mean, first_few
from spotfit.recipe.schema import Data
from train.data.formats.fields import as_text, folded

Example = dict[str, Any]
NO_TARGET = "no target"
NO_FIELDS = "none of the expected fields"
_CHATS = ("messages", "conversations", "conversation")
_QUESTIONS = (("instruction", "output"), ("instruction", "response"), ("question", "answer"), ("input", "output"))
_PAIRS = (("prompt", "completion"), ("prompt", "response"))
_TEXTS = ("text", "sentence", "content", "review", "message", "body", "comment", "comment_text", "tweet", "document")
_LABELS = ("label", "labels", "class", "category", "categories", "target", "sentiment", "topic", "intent", "tags")
_ROLES = {"human": "user", "gpt": "assistant", "chatgpt": "assistant", "bot": "assistant", "model": "assistant"}
_ROLES |= {"observation": "tool"} | {role: role for role in ("system", "developer", "user", "assistant", "tool")}


class Fields:
    """A row's fields, whatever their case."""

    def __init__(self, file: str, pairs: Sequence[tuple[str, Any]]) -> None:
        self.file, self.by_name = file, dict[str, list[tuple[str, Any]]]()
        for name, value in pairs:
            self.by_name.setdefault(folded(name), []).append((name, value))

    def __contains__(self, name: str) -> bool:
        return folded(name) in self.by_name

    def get(self, name: str, is_users_own: bool = False) -> Any:
        found = self.by_name.get(folded(name), [])
        found = [pair for pair in found if is_users_own and pair[0] == name] or found
        if len(found) > 1:
            names = " and ".join(name for name, _ in found)
            raise SpotfitError(f"{self.file} has the columns {names}, which is ambiguous.\nRename all but one.")
        return found[0][1] if found else None

    def has(self, name: str) -> bool:
        return self.get(name) not in (None, "", [])

    def one_of(self, key: str, named: str | None, usual: Sequence[str]) -> Any:
        """The recipe's column, else the one that `key` itself names, else the only one with a usual name."""
        names = [name for name in ([named] if named else usual) if name in self]
        if not names:
            raise BadSample(NO_FIELDS)
        if len(names) > 1 and names[0] != key:
            raise SpotfitError(
                f"{self.file}: the {key} could be in {' or '.join(names)}, which is ambiguous.\nSet data.{key} to one."
            )
        return self.get(names[0], is_users_own=bool(named))


class Forms:
    def __init__(self, data: Data, is_classifier: bool) -> None:
        self.data, self.is_classifier = data, is_classifier
        usual = (*_TEXTS, *_LABELS) if is_classifier else (*_TEXTS, *_CHATS, *sum(_QUESTIONS + _PAIRS, ()))
        self.named = [name for name in (data.text, data.label, data.prompt, data.completion) if name]
        self.known = {*usual, *map(folded, self.named)}

    def is_header(self, cells: Sequence[str]) -> bool:
        return not self.known.isdisjoint(map(folded, cells))

    def example(self, fields: Fields) -> Example:
        return self._labelled(fields) if self.is_classifier else self._for_language_model(fields)

    def no_columns(self, file: str, columns: Sequence[str]) -> SpotfitError:
        there = set(map(folded, columns))
        missing = next((name for name in self.named if folded(name) not in there), None)
        problem = f"has no column {missing}.{did_you_mean(missing, columns)}" if missing else "lacks the usual columns."
        keys = "data.text and data.label" if self.is_classifier else "data.text, or data.prompt and data.completion"
        listed = first_few((column[:40] for column in columns), 12)
        return SpotfitError(f"{file} {problem} It has {listed}.\nName them in {keys}, under a header row.")

    def _labelled(self, fields: Fields) -> Example:
        text = (as_text(fields.one_of("text", self.data.text, _TEXTS)) or "").strip()
        cell = fields.one_of("label", self.data.label, _LABELS)
        if isinstance(cell, str) and self.data.multi_label is True and not cell.lstrip().startswith("["):
            cell = re.split("[,;|]", cell)
        cell = _parsed(cell)
        words = (as_text(each) or "" for each in (cell if isinstance(cell, list) else [cell]))
        # pandas writes the class 1 as 1.0 once a column has a gap.
        labels = sorted(
            {re.sub(r"^(-?\d+)\.0$", r"\1", word.strip().removeprefix("__label__")) for word in words} - {""}
        )
        if not text:
            raise BadSample("no text")
        if not labels and not (self.data.multi_label is True and isinstance(cell, list)):
            raise BadSample("no label")
        if len(labels) > 1 and self.data.multi_label is False:
            raise BadSample("several labels, though data.multi_label is false")
        if self.data.labels and (unknown := [label for label in labels if label not in self.data.labels]):
            raise BadSample(f"a label that is not in data.labels: {unknown[0][:40]}")
        return {"text": text, "labels": labels}

    def _for_language_model(self, fields: Fields) -> Example:
        data = self.data
        if data.prompt:
            return _pair(fields.one_of("prompt", data.prompt, ()), fields.one_of("completion", data.completion, ()))
        if data.text:
            value = fields.one_of("text", data.text, ())
            return _chat(chat, fields) if _is_chat(chat := _parsed(value)) else _plain(value)
        # In a table of mixed forms every row has every column, so one that is filled comes first.
        for is_there in (fields.has, fields.__contains__):
            if name := next(filter(is_there, _CHATS), None):
                return _chat(_parsed(fields.get(name)), fields)
            for asked, answered in _QUESTIONS + _PAIRS:
                if answered in fields and is_there(asked):
                    pair = (fields.get(asked), fields.get(answered))
                    return _pair(*pair) if asked == "prompt" else _instruction(*pair, fields, asked == "instruction")
            if any(map(is_there, _TEXTS)):
                return _plain(fields.one_of("text", None, _TEXTS))
        raise BadSample(NO_FIELDS)


def _parsed(value: Any) -> Any:
    """A list that a table holds as text, in JSON or as pandas writes it."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
                return parse(value.strip())
    return value


def _is_chat(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(each, dict) for each in value)


def _plain(value: Any) -> Example:
    if not (text := as_text(value) or "").strip():
        raise BadSample(f"{NO_TARGET}: the text is empty")
    return {"text": text}


def _pair(prompt: Any, completion: Any) -> Example:
    if _is_chat(before := _parsed(prompt)):
        after = replies if _is_chat(replies := _parsed(completion)) else [{"role": "assistant", "content": completion}]
        return _chat([*before, *after], Fields("", []), first=len(before))
    if _is_chat(completion):
        return _chat([{"role": "user", "content": prompt}, *completion], Fields("", []))
    if not (reply := as_text(completion) or "").strip():
        raise BadSample(f"{NO_TARGET}: the completion is empty")
    return {"prompt": as_text(prompt) or "", "completion": reply}


def _instruction(question: Any, answer: Any, fields: Fields, takes_input: bool) -> Example:
    given = fields.get("input") or fields.get("context") if takes_input else None
    asked = "\n\n".join(part for each in (question, given) if (part := (as_text(each) or "").strip()))
    return _chat([{"role": "user", "content": asked}, {"role": "assistant", "content": answer}], fields)


def _chat(turns: Any, fields: Fields, first: int = 0) -> Example:
    if not _is_chat(turns):
        raise BadSample("its messages are not a list of objects")
    messages = list(map(_message, turns))
    if (system := as_text(fields.get("system"))) and system.strip() and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": system})
    if not any(is_trained(message) for message in messages[first:]):
        raise BadSample(f"{NO_TARGET}: the assistant never replies")
    tools = _parsed(fields.get("tools"))
    return {"messages": messages} | ({"first": first} if first else {}) | ({"tools": tools} if _is_chat(tools) else {})


def _message(turn: dict[str, Any]) -> dict[str, Any]:
    own = {folded(str(name)): value for name, value in turn.items() if value is not None}
    named, content = own.pop("role", None) or own.pop("from", None), own.pop("content", None) or own.pop("value", None)
    if not (role := _ROLES.get(folded(str(named)))):
        raise BadSample(f"a message has an unknown role: {str(named)[:40]}")
    if _is_chat(content):
        if not all(isinstance(part.get("text"), str) for part in content):
            raise BadSample("a message holds something other than text")
        content = "".join(part["text"] for part in content)
    return {"role": role, "content": as_text(content) or "", **own}


def is_trained(message: dict[str, Any]) -> bool:
    has_reply = message["content"].strip() or message.get("tool_calls")
    return message["role"] == "assistant" and bool(has_reply) and message.get("weight") not in (0, "0")
