"""The forms that rows of text come in, such as Alpaca or ShareGPT. Each becomes one of four kinds of example:

- `text`: plain text.
- `prompt` and `completion`.
- `messages`: a chat, perhaps with `tools`, and with `first` if training starts at a later message than the first.
- `text` and `labels`, for a classifier.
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
# The usual names of columns.
_CHATS = ("messages", "conversations", "conversation")
_QUESTIONS = (("instruction", "output"), ("instruction", "response"), ("question", "answer"), ("input", "output"))
_PAIRS = (("prompt", "completion"), ("prompt", "response"))
_TEXTS = ("text", "sentence", "content", "review", "message", "body", "comment", "comment_text", "tweet", "document")
_LABELS = ("label", "labels", "class", "category", "categories", "target", "sentiment", "topic", "intent", "tags")
_ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool")},
    **dict.fromkeys(("gpt", "chatgpt", "bot", "model"), "assistant"),
    "human": "user",
    "observation": "tool",
}


class Fields:
    """A row's fields, whatever their case."""

    def __init__(self, file: str, pairs: Sequence[tuple[str, Any]]) -> None:
        self.file = file
        self.by_name: dict[str, list[tuple[str, Any]]] = {}
        for name, value in pairs:
            self.by_name.setdefault(folded(name), []).append((name, value))

    def __contains__(self, name: str) -> bool:
        return folded(name) in self.by_name

    def get(self, name: str, prefers_exact: bool = False) -> Any:
        """The field's value, or None. Two of that name are an error, unless `prefers_exact` settles it by case."""
        found = self.by_name.get(folded(name), [])
        if prefers_exact:
            found = [pair for pair in found if pair[0] == name] or found
        if len(found) > 1:
            names = " and ".join(name for name, _ in found)
            raise SpotfitError(f"{self.file} has the columns {names}, which is ambiguous.\nRename all but one.")
        return found[0][1] if found else None

    def has(self, name: str) -> bool:
        """Whether the field is there and not empty."""
        return self.get(name) not in (None, "", [])

    def one_of(self, key: str, named: str | None, usual: Sequence[str]) -> Any:
        """The value for the recipe's `data.<key>`.

        Its column is the one `named` there, else the one called `key`, else the only one with a `usual` name.
        """
        names = [name for name in ([named] if named else usual) if name in self]
        if not names:
            raise BadSample(NO_FIELDS)
        if len(names) > 1 and names[0] != key:
            raise SpotfitError(
                f"{self.file}: the {key} could be in {' or '.join(names)}, which is ambiguous.\nSet data.{key} to one."
            )
        return self.get(names[0], prefers_exact=bool(named))


class Forms:
    """Recognises a row's form by its columns, and makes its example."""

    def __init__(self, data: Data, is_classifier: bool) -> None:
        self.data = data
        self.is_classifier = is_classifier
        self.named = [name for name in (data.text, data.label, data.prompt, data.completion) if name]
        """The columns that the recipe names."""
        self.known = {*_TEXTS, *map(folded, self.named)}
        """Every name that marks a line as the header."""
        if is_classifier:
            self.known.update(_LABELS)
        else:
            self.known.update(_CHATS, *_QUESTIONS, *_PAIRS)

    def is_header(self, cells: Sequence[str]) -> bool:
        return not self.known.isdisjoint(map(folded, cells))

    def example(self, fields: Fields) -> Example:
        """The row as an example. It raises `BadSample` for a row that makes none."""
        return self._labelled(fields) if self.is_classifier else self._for_language_model(fields)

    def no_columns(self, file: str, columns: Sequence[str]) -> SpotfitError:
        """The error for a file with these columns, none of which fit a form."""
        there = set(map(folded, columns))
        missing = next((name for name in self.named if folded(name) not in there), None)
        problem = f"has no column {missing}.{did_you_mean(missing, columns)}" if missing else "lacks the usual columns."
        keys = "data.text and data.label" if self.is_classifier else "data.text, or data.prompt and data.completion"
        listed = first_few((column[:40] for column in columns), 12)
        return SpotfitError(f"{file} {problem} It has {listed}.\nName them in {keys}, under a header row.")

    def _labelled(self, fields: Fields) -> Example:
        """A classifier's example. The labels' cell may hold one label, a list, or a list written as text."""
        text = (as_text(fields.one_of("text", self.data.text, _TEXTS)) or "").strip()
        cell = fields.one_of("label", self.data.label, _LABELS)
        if isinstance(cell, str) and self.data.multi_label is True and not cell.lstrip().startswith("["):
            cell = re.split("[,;|]", cell)
        cell = _parsed(cell)
        words = (as_text(each) or "" for each in (cell if isinstance(cell, list) else [cell]))
        labels = sorted(set(map(_plain_label, words)) - {""})
        if not text:
            raise BadSample("no text")
        may_have_none = self.data.multi_label is True and isinstance(cell, list)
        if not labels and not may_have_none:
            raise BadSample("no label")
        if len(labels) > 1 and self.data.multi_label is False:
            raise BadSample("several labels, though data.multi_label is false")
        if self.data.labels and (unknown := [label for label in labels if label not in self.data.labels]):
            raise BadSample(f"a label that is not in data.labels: {unknown[0][:40]}")
        return {"text": text, "labels": labels}

    def _for_language_model(self, fields: Fields) -> Example:
        """A language model's example, from the columns that the recipe names or else the usual ones."""
        data = self.data
        if data.prompt:
            return _pair(fields.one_of("prompt", data.prompt, ()), fields.one_of("completion", data.completion, ()))
        if data.text:
            value = fields.one_of("text", data.text, ())
            turns = _parsed(value)
            return _chat(turns, fields) if _is_chat(turns) else _plain(value)
        # In a table of mixed forms every row has every column, so one that is filled comes first.
        for is_there in (fields.has, fields.__contains__):
            if name := next(filter(is_there, _CHATS), None):
                return _chat(_parsed(fields.get(name)), fields)
            for asked, answered in _QUESTIONS + _PAIRS:
                if answered in fields and is_there(asked):
                    question, answer = fields.get(asked), fields.get(answered)
                    if asked == "prompt":
                        return _pair(question, answer)
                    return _instruction(question, answer, fields, takes_input=asked == "instruction")
            if any(map(is_there, _TEXTS)):
                return _plain(fields.one_of("text", None, _TEXTS))
        raise BadSample(NO_FIELDS)


def _plain_label(word: str) -> str:
    """A label without fastText's prefix, and without the `.0` that pandas adds to numbers in a column with a gap."""
    return re.sub(r"^(-?\d+)\.0$", r"\1", word.strip().removeprefix("__label__"))


def _parsed(value: Any) -> Any:
    """The list that a cell holds as text, in JSON or as pandas writes it. Any other value is returned as it is."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
                return parse(value.strip())
    return value


def _is_chat(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(each, dict) for each in value)


def _plain(value: Any) -> Example:
    text = as_text(value) or ""
    if not text.strip():
        raise BadSample(f"{NO_TARGET}: the text is empty")
    return {"text": text}


def _pair(prompt: Any, completion: Any) -> Example:
    """A prompt with its completion. If either is a list of messages, they make a chat."""
    before = _parsed(prompt)
    if _is_chat(before):
        after = _parsed(completion)
        if not _is_chat(after):
            after = [{"role": "assistant", "content": completion}]
        return _chat([*before, *after], Fields("", []), first=len(before))
    if _is_chat(completion):
        return _chat([{"role": "user", "content": prompt}, *completion], Fields("", []))
    reply = as_text(completion) or ""
    if not reply.strip():
        raise BadSample(f"{NO_TARGET}: the completion is empty")
    return {"prompt": as_text(prompt) or "", "completion": reply}


def _instruction(question: Any, answer: Any, fields: Fields, takes_input: bool) -> Example:
    """A question and its answer as a chat. With `takes_input`, Alpaca's `input` or `context` follows the question."""
    parts = [question]
    if takes_input:
        parts.append(fields.get("input") or fields.get("context"))
    texts = ((as_text(part) or "").strip() for part in parts)
    asked = "\n\n".join(text for text in texts if text)
    return _chat([{"role": "user", "content": asked}, {"role": "assistant", "content": answer}], fields)


def _chat(turns: Any, fields: Fields, first: int = 0) -> Example:
    """A chat, with the row's `system` and `tools`. Messages before `first` are not trained on."""
    if not _is_chat(turns):
        raise BadSample("its messages are not a list of objects")
    messages = list(map(_message, turns))
    system = as_text(fields.get("system")) or ""
    if system.strip() and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": system})
    if not any(is_trained(message) for message in messages[first:]):
        raise BadSample(f"{NO_TARGET}: the assistant never replies")
    example: Example = {"messages": messages}
    if first:
        example["first"] = first
    tools = _parsed(fields.get("tools"))
    if _is_chat(tools):  # a list of objects, as messages are
        example["tools"] = tools
    return example


def _message(turn: dict[str, Any]) -> dict[str, Any]:
    """One turn as `role` and `content`, which ShareGPT calls `from` and `value`. Its other fields are kept."""
    own = {folded(str(name)): value for name, value in turn.items() if value is not None}
    named = own.pop("role", None) or own.pop("from", None)
    content = own.pop("content", None) or own.pop("value", None)
    role = _ROLES.get(folded(str(named)))
    if not role:
        raise BadSample(f"a message has an unknown role: {str(named)[:40]}")
    if _is_chat(content):
        if not all(isinstance(part.get("text"), str) for part in content):
            raise BadSample("a message holds something other than text")
        content = "".join(part["text"] for part in content)
    return {"role": role, "content": as_text(content) or "", **own}


def is_trained(message: dict[str, Any]) -> bool:
    """Whether the loss covers this message: a reply of the assistant's that has no `weight: 0`."""
    has_reply = message["content"].strip() or message.get("tool_calls")
    return message["role"] == "assistant" and bool(has_reply) and message.get("weight") not in (0, "0")
